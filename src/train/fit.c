/* The training loop, and the other public calls that run a trainer. */
#include <lehr/dist.h>

#include "base/clock.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/trainer.h"

static bool is_finished(const lehr_trainer *t) { return lehr_elapsed(&t->state, t->options.max_duration) >= 1; }

/* Call it right after a sync, so that all ranks decide the same. */
static bool ends_here(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    s->interrupted = lehr_is_stop_requested(t) && !is_finished(t);
    return s->stop || s->interrupted || is_finished(t);
}

/* An interrupted run does only the evaluations that an uninterrupted run would. */
static bool is_evaluation_due(lehr_trainer *t) {
    return t->options.eval_data && (t->owes_evaluation || (ends_here(t) && !t->state.interrupted));
}

/* Sets `ends` identically on all ranks. The state's `stop` cannot serve for that, as a callback may set it on one
 * rank. */
static bool end_step(lehr_trainer *t, bool *ends) {
    t->owes_evaluation = is_evaluation_due(t);
    if (t->owes_evaluation && !(lehr_run_evaluation(t) && lehr_sync_ranks(t)))
        return false;
    t->state.stop = *ends = ends_here(t);
    return lehr_fire(t, LEHR_EVENT_CHECKPOINT);
}

/* A run that failed in an evaluation resumes with that evaluation. */
static bool train(lehr_trainer *t) {
    bool ends = ends_here(t);
    if (t->owes_evaluation && !end_step(t, &ends))
        return false;
    for (bool starts_epoch = true; !ends; starts_epoch = t->state.position.sample_in_epoch == 0)
        if ((starts_epoch && !lehr_fire(t, LEHR_EVENT_EPOCH_START)) || !lehr_train_step(t) || !lehr_sync_ranks(t) ||
            !end_step(t, &ends))
            return false;
    return true;
}

/* After a failure, lets the callbacks save the latest step, unless a rank is gone or is within the next update. The
 * ranks sync again for that, and the first error is still the one that is reported. */
static void save_after_failure(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    if (!t->failed_together || t->state.position.step <= t->first_step)
        return;
    const lehr_error first = context->error;
    (void)lehr_take_status(context);
    t->has_stopped_syncing = false;
    if (t->is_within_update)
        context->error = first;
    if (lehr_sync_ranks(t))
        lehr_fire_despite_errors(t, LEHR_EVENT_FAILURE);
    lehr_sync_ranks(t);
    t->has_stopped_syncing = true;
    context->error = first;
}

static bool adopt_position(lehr_trainer *t) {
    lehr_position *at = &t->state.position;
    if (at->step < 0 || at->epoch < 0 || at->sample_in_epoch < 0 || at->samples < 0 || at->tokens < 0 ||
        !(at->seconds >= 0))
        return lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT,
                         "the position to go on from is negative; check the callback that set it");
    if (at->sample_in_epoch >= t->train.epoch_size) { /* epochs have been made shorter since */
        at->sample_in_epoch = 0;
        at->epoch++;
    }
    t->previous = *at;
    t->first_step = at->step;
    t->clock_at_zero = lehr_seconds() - at->seconds;
    return true;
}

static bool start(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    lehr_set_training(t->options.model, true);
    return lehr_check_agreement(t) && lehr_check(s->context, lehr_share_state(t->options.model)) &&
           lehr_fire(t, LEHR_EVENT_LOAD) && lehr_sync_ranks(t) && lehr_fire(t, LEHR_EVENT_FIT_START) &&
           lehr_sync_ranks(t) && lehr_check_agreement(t) && adopt_position(t) && lehr_run_sanity_check(t) &&
           lehr_sync_ranks(t);
}

static bool is_ready(const lehr_trainer *t) {
    if (!t->usable)
        lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "lehr_trainer_create failed for this trainer; make another");
    return !lehr_failed(t->state.context);
}

static bool has_eval_data(const lehr_trainer *t) {
    return t->options.eval_data ||
           lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "the trainer has nothing to evaluate; set eval_data");
}

bool lehr_are_all_ready(lehr_trainer *t) {
    is_ready(t);
    t->state.graph = NULL;
    t->has_stopped_syncing = !t->rank_states;
    t->failed_together = false;
    lehr_forget_values(t);
    return lehr_sync_ranks(t) && lehr_settle_microbatches(t);
}

/* Stops the loaders' workers, so that none is inside the caller's datasets once a public call returns. */
static void stop_loaders(lehr_trainer *t) {
    lehr_loader_pause(&t->train);
    lehr_loader_pause(&t->eval);
}

lehr_status lehr_fit(lehr_trainer *t) {
    if (!t)
        return LEHR_ERROR_MEMORY;
    t->state.stop = t->state.interrupted = false;
    t->first_step = INT64_MAX;
    lehr_await_stop_request(t);
    if (lehr_are_all_ready(t)) {
        if (start(t) && train(t) && lehr_sync_ranks(t))
            lehr_fire(t, LEHR_EVENT_FIT_END);
        stop_loaders(t);
        if (!lehr_sync_ranks(t))
            save_after_failure(t);
        lehr_fire_despite_errors(t, LEHR_EVENT_CLOSE);
    }
    if (t->state.interrupted)
        lehr_forget_stop_request();
    return lehr_take_status(t->state.context);
}

lehr_status lehr_evaluate(lehr_trainer *t) {
    if (!t)
        return LEHR_ERROR_MEMORY;
    if (lehr_are_all_ready(t) && has_eval_data(t) && lehr_check_agreement(t))
        lehr_run_evaluation(t);
    stop_loaders(t);
    lehr_sync_ranks(t);
    return lehr_take_status(t->state.context);
}

lehr_graph *lehr_record_step(lehr_trainer *t, bool training) {
    if (!t || !is_ready(t))
        return NULL;
    const bool was_training = lehr_is_training(t->options.model);
    lehr_set_training(t->options.model, training);
    const int64_t last = lehr_microbatch_count(&t->train, t->state.position.sample_in_epoch) - 1;
    const bool ok = training ? lehr_record_training(t, last, true) && lehr_check_room(t)
                             : has_eval_data(t) && lehr_record_evaluation(t);
    lehr_set_training(t->options.model, was_training);
    stop_loaders(t);
    return ok ? t->state.graph : NULL;
}
