/* A run's folder of checkpoints, as rank 0 sees it. Failures are left pending, and paths are in the arena. */
#ifndef LEHR_TRAIN_CHECKPOINTS_FOLDER_H
#define LEHR_TRAIN_CHECKPOINTS_FOLDER_H

#include "base/arena.h"

#define LEHR_CHECKPOINTS_FOLDER "checkpoints"

typedef struct {
    lehr_context *context;
    lehr_arena *arena;
    const char *path;
} lehr_checkpoint_folder;

const char *lehr_checkpoint_path(lehr_checkpoint_folder folder, int64_t step);
/* The latest sound checkpoint; NULL if there are none. Damaged ones after it are renamed, with a warning. It is an
 * error if all are damaged. */
const char *lehr_latest_checkpoint(lehr_checkpoint_folder folder);
/* The checkpoints' paths, the latest first, whether they are sound or not. It ends with NULL. */
const char *const *lehr_checkpoint_paths(lehr_checkpoint_folder folder);
/* Removes the checkpoints and the link, and then the folder if nothing else is in it. */
bool lehr_remove_checkpoints(lehr_checkpoint_folder folder);
/* Points best.safetensors at the checkpoint of `best_step`, which is 0 for none. Then removes all others but the `keep`
 * latest, unless that is negative. */
bool lehr_prune_checkpoints(lehr_checkpoint_folder folder, int keep, int64_t best_step);

#endif
