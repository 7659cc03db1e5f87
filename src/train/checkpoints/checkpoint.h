/* One checkpoint. docs/results.md describes the format, which every later release must read.
 *
 * Rank 0 alone touches the file. Saving and loading are collective, and a failure fails them on all ranks. */
#ifndef LEHR_TRAIN_CHECKPOINTS_CHECKPOINT_H
#define LEHR_TRAIN_CHECKPOINTS_CHECKPOINT_H

#include "base/text.h"
#include "train/trainer.h"

/* Raise it only for a change that an older release would misread, and go on reading every lower one. */
enum { LEHR_CHECKPOINT_VERSION = 1 };

#define LEHR_CHECKSUM_KEY "crc32"
#define LEHR_HEADER_CHECKSUM_KEY "header_crc32"
#define LEHR_OPTIMIZER_KEY "optimizer"
#define LEHR_NAMES_KEY "names_crc32"

#define LEHR_CHECKPOINT_FILE "file/"
#define LEHR_CHECKPOINT_PENDING "pending/"
#define LEHR_CHECKPOINT_POSITION "position/"
#define LEHR_CHECKPOINT_SETTING "setting/"
#define LEHR_CHECKPOINT_OPTIMIZER "optimizer/"
#define LEHR_CHECKPOINT_CALLBACK "callback/"

/* `part` is one of the prefixes, and `name` starts with it. It must leave no error pending. */
typedef void lehr_checkpoint_visitor(void *user, const char *part, const char *name, lehr_tensor *tensor);
/* Visits every tensor of a checkpoint, and keeps what the visitor writes into any but a setting. Collective. */
bool lehr_visit_checkpoint(lehr_trainer *t, lehr_checkpoint_visitor *visit, void *user);

/* header.c: the values of the metadata. */
const char *lehr_header_checksum(lehr_arena *arena, const lehr_stored_tensor *tensors, int tensor_count,
                                 const lehr_metadata *metadata, int metadata_count);
/* Of the names of the columns and the classes, in their order. */
const char *lehr_names_checksum(lehr_arena *arena, const lehr_dataset *data);
const char *lehr_optimizer_name(const lehr_trainer *t);

bool lehr_write_checkpoint(lehr_trainer *t, const char *path);

typedef enum { LEHR_CHECKPOINT_SOUND, LEHR_CHECKPOINT_DAMAGED, LEHR_CHECKPOINT_UNREADABLE } lehr_checkpoint_health;

/* Reads the whole file, on this rank alone. Unless it is sound, an error is pending. */
lehr_checkpoint_health lehr_check_checkpoint(lehr_context *context, const char *path);
/* Of one that rank 0 has found sound. */
bool lehr_read_checkpoint(lehr_trainer *t, const char *path);

#endif
