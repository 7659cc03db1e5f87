/* The definition of lehr_trainer, and the functions that its files share. */
#ifndef LEHR_TRAIN_TRAINER_H
#define LEHR_TRAIN_TRAINER_H

#include <lehr/train.h>

#include "base/map.h"
#include "data/formats/safetensors.h"
#include "data/loader.h"
#include "train/buffer_backup.h"
#include "train/outcomes.h"

enum { LEHR_MAX_VALUE_NAME = 100 };

/* The weighted sum of what was logged under one name. It holds no pointer, so that it can be sent between ranks. */
typedef struct {
    double sum, weight;
    char name[LEHR_MAX_VALUE_NAME + 1];
} lehr_tally;

typedef LEHR_LIST(lehr_tally) lehr_tallies;
typedef LEHR_LIST(lehr_result) lehr_results;

/* The output tensors that receive a score from the graph. */
typedef struct {
    const char *name;
    lehr_tensor *sum, *weight;
} lehr_score_output;

typedef struct {
    LEHR_LIST(lehr_score_output) outputs;
    int outputs_in_use;         /* by the current microbatch */
    lehr_tallies own, gathered; /* this rank's, and a buffer for those of all ranks */
    lehr_tallies totals;
    lehr_results results, logged;
    lehr_map names;
} lehr_values;

/* What each rank contributes to lehr_sync_ranks. */
typedef struct {
    int64_t tokens; /* of the current step */
    int64_t microbatch_size;
    double seconds;
    int32_t tally_count;
    bool has_failed, stops, is_interrupted;
} lehr_rank_state;

struct lehr_trainer {
    lehr_train_state state; /* first, so that a callback's state can be cast to its trainer */
    lehr_trainer_options options;
    bool usable, is_evaluating;
    lehr_loader train, eval;
    lehr_position previous; /* before the latest step */
    double clock_at_zero;   /* what the clock would have read when the run began, had it never paused */
    lehr_tensor *loss, *token_count;
    int64_t tokens; /* of this rank, in the current step */
    lehr_buffer_backup backup;
    lehr_values values;
    lehr_outcomes outcomes;
    LEHR_LIST(lehr_kept_tensor) kept;
    LEHR_LIST(lehr_named_tensor) attachments; /* the bytes of files, which a checkpoint holds and never loads */

    int64_t first_step;    /* the position's step when lehr_fit began to train */
    bool is_within_update; /* the weights have been updated, but the position does not yet count that step */
    bool owes_evaluation;  /* an evaluation is due at the latest step, and has not finished */

    lehr_rank_state *rank_states; /* of each rank, from the latest sync */
    bool has_stopped_syncing;     /* after a failure, lehr_sync_ranks does nothing more */
    bool failed_together;         /* all ranks learned of that failure in the same sync */
    unsigned served_requests;     /* how many stop requests had been handled before this run */
    double budget;                /* the memory, in MiB, that an automatic microbatch_size stays within */
};

static inline lehr_trainer *lehr_trainer_of(const lehr_train_state *state) { return (lehr_trainer *)state; }

/* events.c. No callback is called while an error is pending. */
bool lehr_fire(lehr_trainer *t, lehr_event event);
/* For FAILURE and CLOSE. Every callback is called, with no error pending; the first error is pending afterwards. */
void lehr_fire_despite_errors(lehr_trainer *t, lehr_event event);

/* ranks.c. A rank that fails alone must not leave the others waiting. So the ranks *sync*, in one small all-gather,
 * before every other collective. A rank that fails syncs once more on its way out, and that call pairs with whichever
 * sync the others reach next. A sync spreads errors and the state's `stop`, and fills `rank_states`. */
bool lehr_sync_ranks(lehr_trainer *t);
/* For a rank that runs out of memory between a sync and the transfers that follow it. The others are inside those
 * transfers, and would mistake its next sync for one of them. So it stops syncing, and they fail when it exits. Always
 * returns false. */
bool lehr_stop_syncing_if_out_of_memory(lehr_trainer *t);
/* Fails on all ranks unless they have the same options and position. Call it after a sync. */
bool lehr_check_agreement(lehr_trainer *t);
/* Whether any rank had been asked to stop at the latest sync. */
bool lehr_is_stop_requested(const lehr_trainer *t);
/* A run obeys every stop request that was not yet forgotten when it called lehr_await_stop_request. */
void lehr_await_stop_request(lehr_trainer *t);
void lehr_forget_stop_request(void);

/* fit.c. The first sync of a public call. */
bool lehr_are_all_ready(lehr_trainer *t);

/* step.c. */
bool lehr_train_step(lehr_trainer *t);
/* Loads and records a microbatch of the next step. It either updates the weights, or accumulates gradients. */
bool lehr_record_training(lehr_trainer *t, int64_t microbatch, bool updates);

/* microbatch_size.c. */
/* Gives the loaders the options' size, or the one that this rank's memory allows, and readies the optimizer. */
bool lehr_plan_microbatches(lehr_trainer *t);
/* For a recipe: fails if the recorded step's input tensors alone exceed a rank's memory. */
bool lehr_check_room(lehr_trainer *t);
/* If the size is automatic, all ranks take the smallest. Call it after a sync. */
bool lehr_settle_microbatches(lehr_trainer *t);

/* evaluate.c. */
bool lehr_run_evaluation(lehr_trainer *t);
bool lehr_run_sanity_check(lehr_trainer *t);
/* Loads and records its first microbatch. */
bool lehr_record_evaluation(lehr_trainer *t);

/* microbatch.c: what training and evaluation share. */
bool lehr_load_microbatch(lehr_trainer *t, lehr_loader *loader, int64_t start, int64_t microbatch);
/* Starts the recording, with the state's inputs and targets. */
bool lehr_record_inputs(lehr_trainer *t, const lehr_loader *loader);
bool lehr_record_model(lehr_trainer *t, const lehr_loader *loader);
/* Runs the recording, and tallies its scores. Adds the programs that it built to `graphs`. */
bool lehr_run_microbatch(lehr_trainer *t, int64_t *graphs);
/* Prefixes the pending error's message with where it happened. Always returns false. */
bool lehr_locate_error(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

/* values.c. */
/* lehr_log_score, for the trainer's own names too. */
void lehr_output_score(lehr_trainer *t, const char *name, lehr_score score);
/* lehr_log_value with a weight of 1, likewise. */
void lehr_tally_value(lehr_trainer *t, const char *name, double value);
bool lehr_tally_scores(lehr_trainer *t);
/* Syncs the ranks, and stores the totals over all ranks as the state's results. */
bool lehr_publish_results(lehr_trainer *t);
/* Syncs the ranks, fires LOG with the given values and the totals over all ranks, and resets the tallies. */
bool lehr_publish_log(lehr_trainer *t, const char *phase);
/* Adds a value to the next LOG event, under its full name. It must be equal on all ranks. */
void lehr_add_logged(lehr_trainer *t, const char *name, double value);
void lehr_forget_values(lehr_trainer *t);

/* time.c. */
/* What one step adds to lehr_elapsed(state, time), if that is known; else 0. */
double lehr_step_share(const lehr_train_state *state, lehr_time time);

#endif
