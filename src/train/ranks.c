/* Keeps the ranks of a run consistent: they agree on the options at the start, and then on errors and on stopping. */
#include <stdatomic.h>

#include <lehr/dist.h>

#include "base/clock.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/trainer.h"

/* Requests are counted, so that one stops every run that is under way, on whichever thread. */
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a signal handler may touch only an atomic that takes no lock");
static atomic_uint stop_requests, served_requests;

void lehr_request_stop(void) { atomic_fetch_add(&stop_requests, 1); }
void lehr_await_stop_request(lehr_trainer *t) { t->served_requests = atomic_load(&served_requests); }
void lehr_forget_stop_request(void) { atomic_store(&served_requests, atomic_load(&stop_requests)); }

bool lehr_is_stop_requested(const lehr_trainer *t) {
    for (int rank = 0; rank < lehr_rank_count(t->state.context); rank++)
        if (t->rank_states[rank].is_interrupted)
            return true;
    return false;
}

/* How many ranks have failed; -1 if the ranks cannot reach each other. */
static int exchange_rank_states(lehr_trainer *t, bool has_failed) {
    lehr_context *context = t->state.context;
    const lehr_rank_state mine = {.tokens = t->tokens,
                                  .microbatch_size = t->train.microbatch_size,
                                  .seconds = lehr_seconds() - t->clock_at_zero,
                                  .tally_count = t->values.own.count,
                                  .has_failed = has_failed,
                                  .stops = t->state.stop,
                                  .is_interrupted = atomic_load(&stop_requests) != t->served_requests};
    if (!lehr_check(context, lehr_gather_bytes(context, &mine, t->rank_states, sizeof mine)))
        return -1;
    int failures = 0;
    for (int rank = 0; rank < lehr_rank_count(context); rank++) {
        t->state.stop |= t->rank_states[rank].stops;
        failures += t->rank_states[rank].has_failed;
    }
    return failures;
}

/* If all ranks have failed, each keeps its own error, without a rank's number. */
bool lehr_sync_ranks(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    if (t->has_stopped_syncing)
        return false;
    const lehr_error own = context->error;
    const int failures = exchange_rank_states(t, lehr_take_status(context) != LEHR_OK);
    if (own.status != LEHR_OK)
        context->error = own;
    if (failures > 0 && failures < lehr_rank_count(context))
        lehr_check(context, lehr_share_status(context));
    t->failed_together = failures > 0;
    t->has_stopped_syncing = failures != 0;
    return !t->has_stopped_syncing;
}

bool lehr_stop_syncing_if_out_of_memory(lehr_trainer *t) {
    t->has_stopped_syncing |= t->state.context->error.status == LEHR_ERROR_MEMORY;
    return false;
}

typedef struct {
    const char *name;
    double value;
} term;

static bool check_terms(lehr_context *context, const term *terms, int count) {
    lehr_arena scratch = {.error = &context->error};
    const int values = count * lehr_rank_count(context);
    double *mine = LEHR_NEW(&scratch, double, count);
    double *all = LEHR_NEW(&scratch, double, values);
    for (int i = 0; mine && i < count; i++)
        mine[i] = terms[i].value;
    bool ok = mine && all && lehr_check(context, lehr_gather_bytes(context, mine, all, count * (int64_t)sizeof *mine));
    for (int at = count; ok && at < values; at++)
        if (all[at] != all[at % count])
            ok = lehr_fail(context, LEHR_ERROR_ARGUMENT,
                           "%s is %.15g on rank 0, but %.15g on rank %d; give every rank the same",
                           terms[at % count].name, all[at % count], all[at], at / count);
    lehr_arena_release(&scratch);
    return ok;
}

bool lehr_check_agreement(lehr_trainer *t) {
    const lehr_trainer_options *o = &t->options;
    const lehr_position *at = &t->state.position;
    const term terms[] = {
        {"batch_size", (double)o->batch_size},
        {"microbatch_size", (double)t->train.microbatch_size},
        {"the count of training samples", (double)o->train_data->count},
        {"the count of samples in an epoch", (double)t->train.epoch_size},
        {"the count of samples in an evaluation", (double)t->eval.epoch_size},
        {"max_duration", o->max_duration.amount},
        {"max_duration's unit", o->max_duration.unit},
        {"eval_interval", o->eval_interval.amount},
        {"eval_interval's unit", o->eval_interval.unit},
        {"sanity_batches", (double)o->sanity_batches},
        {"shuffle", o->shuffle},
        {"sync_batchnorm", o->sync_batchnorm},
        {"the seed's upper half", (double)(o->seed >> 32)},
        {"the seed", (double)(o->seed & UINT32_MAX)},
        {"the step to go on from", (double)at->step},
        {"the epoch to go on from", (double)at->epoch},
        {"the sample to go on from", (double)at->sample_in_epoch},
    };
    return check_terms(t->state.context, terms, LEHR_LENGTH(terms)) || lehr_stop_syncing_if_out_of_memory(t);
}
