/* Writes a run's checkpoint to disk, on a background thread if the draft is a copy in memory. Only rank 0 uses it. */
#ifndef LEHR_TRAIN_CHECKPOINTS_SAVER_H
#define LEHR_TRAIN_CHECKPOINTS_SAVER_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/files.h"
#include "train/checkpoints/checkpoint.h"
#include "train/logs/logs.h"

/* The logs are synced first, so that they never end before a checkpoint. Older checkpoints are removed last. */
typedef struct {
    lehr_checkpoint_draft *draft;
    lehr_log_file logs[2];
    char folder[PATH_MAX];
    int keep; /* as for lehr_prune_checkpoints */
    int64_t best_step;
} lehr_save;

/* Starts zeroed. It has one save at a time. */
typedef struct {
    lehr_save save;
    lehr_context *context; /* the thread's own, for errors and warnings; NULL while there is no thread */
    pthread_t thread;
    atomic_bool has_ended;
    char warning[LEHR_MESSAGE_BYTES];
} lehr_saver;

/* The bytes that a copy of a checkpoint may take. */
double lehr_room_for_checkpoint(const lehr_context *context);
/* The logs must stay open until the save has been waited for. */
void lehr_start_saving(lehr_saver *saver, lehr_context *context, const lehr_save *save);
/* Waits for the save, if there is one, and leaves its error in the context. */
bool lehr_wait_for_saver(lehr_saver *saver, lehr_context *context);

#endif
