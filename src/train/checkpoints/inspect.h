/* What can be read from a checkpoint before there is a trainer, on this rank alone. */
#ifndef LEHR_TRAIN_CHECKPOINTS_INSPECT_H
#define LEHR_TRAIN_CHECKPOINTS_INSPECT_H

#include <lehr/run_folder.h>

#include "base/arena.h"

typedef struct {
    bool is_checkpoint;
    bool has_header_checksum; /* false only for checkpoints of release 0.1 */
    lehr_position position;
    int64_t sample_count; /* of the training data */
} lehr_checkpoint_summary;

/* It checks no checksum. A file that cannot be read is no checkpoint, and no error. */
lehr_checkpoint_summary lehr_summarize_checkpoint(lehr_context *context, const char *path);
/* Loads the bytes of each of the run's files that the checkpoint holds a copy of, into the context's arena. */
bool lehr_read_attachments(lehr_context *context, const char *path, lehr_run_file *files, int count);

#endif
