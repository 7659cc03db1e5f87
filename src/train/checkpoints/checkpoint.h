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

typedef struct {
    const char *part, *name; /* `part` is one of the prefixes above, and `name` starts with it */
    lehr_tensor *tensor;     /* which may be sharded */
} lehr_checkpoint_entry;

/* Writing into an entry's tensor changes the run, except for the settings and owes_evaluation, which are copies. */
typedef struct {
    lehr_arena arena;
    LEHR_LIST(lehr_checkpoint_entry) entries;
    LEHR_LIST(lehr_tensor *) numbers; /* the tensors that were made for the list */
    int64_t owes_evaluation;
} lehr_checkpoint_contents;

/* Ends with a sync, after which tensors can be moved between ranks. Release the contents even after a failure. */
bool lehr_list_checkpoint(lehr_trainer *t, lehr_checkpoint_contents *contents);
void lehr_release_checkpoint_contents(lehr_checkpoint_contents *contents);

/* header.c: the values of the metadata. */
const char *lehr_header_checksum(lehr_arena *arena, const lehr_stored_tensor *tensors, int tensor_count,
                                 const lehr_metadata *metadata, int metadata_count);
/* Of the names of the columns and the classes, in their order. */
const char *lehr_names_checksum(lehr_arena *arena, const lehr_dataset *data);
const char *lehr_optimizer_name(const lehr_trainer *t);

bool lehr_write_checkpoint(lehr_trainer *t, const char *path);

/* lehr_write_checkpoint in two halves. A draft is independent of the run, but does not yet have its final name on
 * disk. */
typedef struct lehr_checkpoint_draft lehr_checkpoint_draft;
/* The draft is a copy in memory if that takes at most `room` bytes, and else a temporary file. Only rank 0 gets one. */
bool lehr_draft_checkpoint(lehr_trainer *t, const char *path, double room, lehr_checkpoint_draft **draft);
bool lehr_is_copy_in_memory(const lehr_checkpoint_draft *draft);
/* May run on any thread. It commits and frees the draft, or discards it if `error` is already set. */
bool lehr_finish_checkpoint(lehr_checkpoint_draft *draft, lehr_error *error);

typedef enum { LEHR_CHECKPOINT_SOUND, LEHR_CHECKPOINT_DAMAGED, LEHR_CHECKPOINT_UNREADABLE } lehr_checkpoint_health;

/* Reads the whole file, on this rank alone. Unless it is sound, an error is pending. */
lehr_checkpoint_health lehr_check_checkpoint(lehr_context *context, const char *path);
/* Loads a checkpoint that rank 0 has found sound. */
bool lehr_read_checkpoint(lehr_trainer *t, const char *path);

#endif
