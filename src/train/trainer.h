/* The trainer's parts. */
#ifndef LEHR_TRAIN_TRAINER_H
#define LEHR_TRAIN_TRAINER_H

#include <lehr/train.h>

#include "base/map.h"
#include "data/formats/safetensors.h"
#include "data/loader.h"
#include "train/buffer_backup.h"
#include "train/outcomes.h"

enum { LEHR_MAX_VALUE_NAME = 100 };

/* What has been logged under one name. It travels between ranks as it is. */
typedef struct {
    double sum, weight;
    char name[LEHR_MAX_VALUE_NAME + 1];
} lehr_tally;

typedef LEHR_LIST(lehr_tally) lehr_tallies;
typedef LEHR_LIST(lehr_result) lehr_results;

/* A score's way out of the graph. */
typedef struct {
    const char *name;
    lehr_tensor *sum, *weight;
} lehr_score_outlet;

typedef struct {
    LEHR_LIST(lehr_score_outlet) outlets;
    int outlets_in_use;         /* by the microbatch at hand */
    lehr_tallies own, gathered; /* this rank's, and room for those of all */
    lehr_tallies totals;
    lehr_results results, logged;
    lehr_map names;
} lehr_values;

/* What a rank tells the others whenever they meet. */
typedef struct {
    int64_t tokens; /* of the step at hand */
    int64_t microbatch_size;
    double seconds;
    int32_t tally_count;
    bool has_failed, stops, is_interrupted;
} lehr_standing;

struct lehr_trainer {
    lehr_train_state state; /* first, so that a callback's state leads here */
    lehr_trainer_options options;
    bool usable, is_evaluating;
    lehr_loader train, eval;
    lehr_position previous; /* before the latest step */
    double clock_at_zero;   /* what the clock would have read when the run began, had it never paused */
    lehr_tensor *loss, *token_count;
    int64_t tokens; /* of this rank, in the step at hand */
    lehr_buffer_backup backup;
    lehr_values values;
    lehr_outcomes outcomes;
    LEHR_LIST(lehr_kept_tensor) kept;
    LEHR_LIST(lehr_named_tensor) attachments; /* the bytes of files, which a checkpoint holds and never loads */

    int64_t first_step;    /* the position's when lehr_fit began to train */
    bool is_within_update; /* the weights are those of a step that the position does not yet count */
    bool owes_evaluation;  /* one is due at the latest step, and has not ended */

    lehr_standing *standings; /* of each rank, at the latest meeting */
    bool has_parted;          /* after a failure, so that there is no more meeting */
    bool failed_together;     /* all ranks learned of that failure at one meeting */
    unsigned served_requests; /* to stop, before this run */
    double budget;            /* in MiB, that an automatic microbatch_size keeps to */
};

static inline lehr_trainer *lehr_trainer_of(const lehr_train_state *state) { return (lehr_trainer *)state; }

/* events.c. No callback hears an event while an error is pending. */
bool lehr_fire(lehr_trainer *t, lehr_event event);
/* For FAILURE and CLOSE. Every callback hears it, with no error pending; the first error is pending afterwards. */
void lehr_fire_despite_errors(lehr_trainer *t, lehr_event event);

/* ranks.c. A rank that fails alone must leave no other waiting. So the ranks meet before everything else that is
 * collective, and a rank that fails goes to one more meeting on its way out, which is whichever the others come to
 * next. A meeting spreads an error and the state's `stop`, and fills `standings`. */
bool lehr_meet(lehr_trainer *t);
/* For a rank that runs out of memory between a meeting and the transfers that follow it. The others are in those, and
 * would take its next meeting for one of them. So it goes to none, and they fail when it has left. Always false. */
bool lehr_part_if_memory_is_short(lehr_trainer *t);
/* Fails on all ranks unless they have the same options and position. Follows a meeting. */
bool lehr_check_agreement(lehr_trainer *t);
/* Whether any rank had been asked to stop by the latest meeting. */
bool lehr_is_stop_requested(const lehr_trainer *t);
/* A run heeds each request that had not been forgotten when it began to wait. */
void lehr_await_stop_request(lehr_trainer *t);
void lehr_forget_stop_request(void);

/* fit.c. The first meeting of a public call. */
bool lehr_are_all_ready(lehr_trainer *t);

/* step.c. */
bool lehr_train_step(lehr_trainer *t);
/* Loads and records a microbatch of the next step, with the update or for a later one. */
bool lehr_record_training(lehr_trainer *t, int64_t microbatch, bool updates);

/* microbatch_size.c. */
/* Gives the loaders the options' size, or the one that this rank's memory allows, and readies the optimizer. */
bool lehr_plan_microbatches(lehr_trainer *t);
/* For a recipe: fails if the tensors of the recorded step alone are more than a rank has room for. */
bool lehr_check_room(lehr_trainer *t);
/* If the size is automatic, all ranks take the smallest. Follows a meeting. */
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
/* Puts the place before the pending error's message. Always false. */
bool lehr_locate_error(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

/* values.c. */
/* lehr_log_score, for the trainer's own names too. */
void lehr_output_score(lehr_trainer *t, const char *name, lehr_score score);
/* lehr_log_value with a weight of 1, likewise. */
void lehr_tally_value(lehr_trainer *t, const char *name, double value);
bool lehr_tally_scores(lehr_trainer *t);
/* Meets, and makes the totals over all ranks the state's results. */
bool lehr_publish_results(lehr_trainer *t);
/* Meets, fires LOG with the given values and the totals over all ranks, and starts the tallies anew. */
bool lehr_publish_log(lehr_trainer *t, const char *phase);
/* For the coming LOG event: a value that all ranks have alike, under its whole name. */
void lehr_add_logged(lehr_trainer *t, const char *name, double value);
void lehr_forget_values(lehr_trainer *t);

/* time.c. */
/* What one step adds to lehr_elapsed(state, time), if that is known; else 0. */
double lehr_step_share(const lehr_train_state *state, lehr_time time);

#endif
