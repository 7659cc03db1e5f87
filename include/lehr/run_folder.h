/* A run's output: logs, checkpoints and weights. Part of liblehr_train. docs/results.md has the formats. */
#ifndef LEHR_RUN_FOLDER_H
#define LEHR_RUN_FOLDER_H

#include "train.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A file that is needed to use the weights, such as a tokenizer. It is written when the run starts, and each checkpoint
 * holds a copy. An entry without bytes is not written, but an earlier run's file of that name counts as that run's. */
typedef struct {
    const char *name; /* a path within the folder */
    const void *bytes;
    size_t size;
    bool is_saved_with_weights; /* it has no bytes, and save_weights writes it */
} lehr_run_file;

typedef struct {
    lehr_time save_interval; /* between checkpoints; default 1 epoch. The last step has one too */
    bool no_checkpoints;     /* except when a run is interrupted or fails */
    int keep_checkpoints;    /* how many of the latest; default 2, and all if it is negative */
    const char *best_metric; /* the checkpoint of its best value is kept too; default "loss/eval", and "" for none */
    bool higher_is_better;

    bool resume;             /* resume from the folder's latest checkpoint, if it has one */
    const char *resume_from; /* or else from this checkpoint, if it is not NULL */
    bool overwrite;          /* remove what an earlier run wrote, which otherwise moves to earlier/N */

    const char *recipe; /* the run's settings as YAML, for resolved.yaml and the report; may be NULL */
    const lehr_run_file *files;
    int file_count;
    /* Writes model.safetensors into the folder when the run ends, in place of lehr_save_state; may be NULL. */
    lehr_status (*save_weights)(void *user, lehr_module *model, const char *folder);
    void *user;
} lehr_run_folder_options;

/* Writes the logs, the checkpoints, the report and model.safetensors into `folder`. List it after the algorithms. Every
 * rank needs the callback, but only rank 0's options count, and only that rank touches the disk. `options` is copied,
 * and may be NULL. */
lehr_callback *lehr_run_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options);

/* A checkpoint at a path of your choice: the position, the model, the optimizer and the callbacks' kept tensors. A
 * failure leaves `path` as it was. Call it at LEHR_EVENT_CHECKPOINT, or outside lehr_fit. Collective. */
lehr_status lehr_save_checkpoint(const lehr_train_state *state, const char *path);
/* Before lehr_fit, which then goes on from there. A damaged file, or one that does not fit, changes nothing.
 * Collective. */
lehr_status lehr_load_checkpoint(lehr_trainer *trainer, const char *path);

#ifdef __cplusplus
}
#endif
#endif
