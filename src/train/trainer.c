/* Making a trainer from its options. */
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <lehr/dist.h>

#include "base/integers.h"
#include "base/utf8.h"
#include "optim/optimizer.h"
#include "runtime/context.h"
#include "train/metrics.h"

#define MAX_STEPS 1e15

static bool is_time(lehr_time time) {
    const bool is_counted = time.unit != LEHR_SECONDS && time.unit != LEHR_DURATION;
    return time.unit >= LEHR_EPOCHS && time.unit <= LEHR_DURATION && time.amount >= 0 && isfinite(time.amount) &&
           (!is_counted || time.amount == floor(time.amount));
}

static bool is_limit(double batches) { return batches >= 0 && (batches < 1 || batches == floor(batches)); }

static const char *fault_of_metrics(const lehr_trainer_options *o) {
    for (int i = 0; i < o->metric_count; i++) {
        if (!o->metrics || !o->metrics[i].name || (!o->metrics[i].score && !lehr_find_metric(o->metrics[i].name)))
            return "give each metric a name and a score, unless lehr knows it by that name";
        if (strlen(o->metrics[i].name) > LEHR_MAX_VALUE_NAME || !lehr_is_utf8(o->metrics[i].name))
            return "give each metric a name of at most 100 bytes, in UTF-8";
        for (int j = 0; j <= i; j++)
            if (strcmp(o->metrics[i].name, j < i ? o->metrics[j].name : "loss") == 0)
                return "give each metric a name of its own, other than loss";
    }
    return NULL;
}

static const char *fault_of(const lehr_trainer_options *o) {
    if (!o || !o->model || !o->optimizer || !o->train_data)
        return "set model, optimizer and train_data";
    if (o->batch_size < 1)
        return "set batch_size to 1 or more";
    if (o->microbatch_size < LEHR_AUTO_MICROBATCH)
        return "microbatch_size may not be negative";
    if (o->optimizer->exchange.rank_invariant && o->microbatch_size < 1)
        return "rank_invariant needs microbatches of a fixed size; set microbatch_size to a number";
    if (o->optimizer->exchange.rank_invariant && o->sync_batchnorm)
        return "sync_batchnorm's statistics depend on the number of ranks; leave it out, or rank_invariant";
    if (!is_time(o->max_duration) || o->max_duration.amount == 0 || o->max_duration.unit == LEHR_DURATION)
        return "set max_duration to some seconds, or to a whole number of epochs, batches, samples or tokens";
    if (!is_time(o->eval_interval))
        return "set eval_interval to a time that is not negative, and whole if it is counted";
    if (!is_limit(o->limit_train_batches) || !is_limit(o->limit_eval_batches))
        return "set a limit of batches to a whole number, or to a share below 1";
    if (o->metric_count < 0 || o->callback_count < 0 || o->sanity_batches < 0)
        return "no count may be negative";
    for (int i = 0; i < o->callback_count; i++)
        if (!o->callbacks || !o->callbacks[i])
            return "no callback may be NULL";
    return fault_of_metrics(o);
}

static bool copy_options(lehr_trainer *t, const lehr_trainer_options *options) {
    lehr_context *context = t->state.context;
    const char *fault = fault_of(options);
    if (fault) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the trainer's options are wrong: %s", fault);
        return false;
    }
    lehr_trainer_options *o = &t->options;
    *o = *options;
    o->loss = o->loss ? o->loss : lehr_score_cross_entropy;
    o->eval_interval = o->eval_interval.amount > 0 ? o->eval_interval : (lehr_time){1, LEHR_EPOCHS};
    lehr_metric *metrics = LEHR_NEW(&context->arena, lehr_metric, o->metric_count);
    for (int i = 0; metrics && i < o->metric_count; i++)
        metrics[i] = (lehr_metric){lehr_arena_string(&context->arena, o->metrics[i].name), o->metrics[i].score,
                                   o->metrics[i].higher_is_better};
    o->metrics = metrics;
    o->callbacks = lehr_arena_copy(&context->arena, o->callbacks, (size_t)o->callback_count * sizeof(lehr_callback *));
    return !lehr_failed(context);
}

/* How many samples a pass over the data takes. */
static int64_t pass_size(const lehr_trainer *t, const lehr_dataset *data, bool training) {
    const lehr_trainer_options *o = &t->options;
    const double limit = training ? o->limit_train_batches : o->limit_eval_batches;
    const int64_t all =
        training && o->drop_last ? data->count / o->batch_size : lehr_ceil_div(data->count, o->batch_size);
    const double wanted = limit == 0 ? (double)all : limit < 1 ? limit * (double)all : limit;
    const int64_t batches = (int64_t)fmin(wanted, (double)all);
    if (data->count > 0 && all == 0)
        lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT,
                  "drop_last leaves nothing of the %" PRId64 " samples, as batch_size is %" PRId64 "; lower it",
                  data->count, o->batch_size);
    else if (data->count > 0 && batches == 0)
        lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT,
                  "limit_%s_batches is %g, which leaves none of %" PRId64 "; raise it", training ? "train" : "eval",
                  limit, all);
    return lehr_min(batches * o->batch_size, data->count);
}

static bool start_loader(lehr_trainer *t, lehr_loader *loader, const lehr_dataset *data) {
    const lehr_trainer_options *o = &t->options;
    lehr_context *context = t->state.context;
    const bool training = loader == &t->train;
    *loader = (lehr_loader){.context = context,
                            .data = data,
                            .batch_size = o->batch_size,
                            .epoch_size = pass_size(t, data, training),
                            .rank = lehr_rank(context),
                            .rank_count = lehr_rank_count(context),
                            .training = training,
                            .shuffle = training && o->shuffle,
                            .deals_in_turn = o->optimizer->exchange.rank_invariant,
                            .seed = o->seed};
    return lehr_loader_start(loader);
}

static double steps_within(const lehr_trainer *t, lehr_time time) {
    const double epoch_size = (double)t->train.epoch_size, steps_per_epoch = (double)t->state.steps_per_epoch;
    if (time.unit == LEHR_SAMPLES)
        return floor(time.amount / epoch_size) * steps_per_epoch +
               ceil(fmod(time.amount, epoch_size) / (double)t->options.batch_size);
    return time.unit == LEHR_EPOCHS ? time.amount * steps_per_epoch : time.unit == LEHR_BATCHES ? time.amount : 0;
}

static bool plan_duration(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    s->steps_per_epoch = lehr_ceil_div(t->train.epoch_size, t->options.batch_size);
    const double steps = steps_within(t, t->options.max_duration);
    if (steps > MAX_STEPS)
        return lehr_fail(s->context, LEHR_ERROR_ARGUMENT, "max_duration comes to %g steps; use at most %g", steps,
                         MAX_STEPS);
    s->max_steps = (int64_t)steps;
    /* A time that this run cannot measure fails now. */
    lehr_elapsed(s, t->options.max_duration);
    lehr_elapsed(s, t->options.eval_interval);
    return !lehr_failed(s->context);
}

static bool ready_model(lehr_trainer *t) {
    if (!lehr_fire(t, LEHR_EVENT_INIT))
        return false;
    if (t->options.sync_batchnorm)
        lehr_sync_batch_norm(t->options.model);
    return lehr_plan_microbatches(t);
}

/* A trainer is returned even with an error pending, so that lehr_fit can find the context and return the error. */
lehr_trainer *lehr_trainer_create(lehr_context *context, const lehr_trainer_options *options) {
    lehr_trainer *t = context ? LEHR_NEW(&context->arena, lehr_trainer, 1) : NULL;
    if (!t)
        return NULL;
    t->state = (lehr_train_state){.context = context, .options = &t->options};
    t->rank_states = LEHR_NEW(&context->arena, lehr_rank_state, lehr_rank_count(context));
    t->loss = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    t->token_count = lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR);
    t->usable = copy_options(t, options) && start_loader(t, &t->train, options->train_data) &&
                (!options->eval_data || start_loader(t, &t->eval, options->eval_data)) && plan_duration(t) &&
                ready_model(t);
    return t;
}

const lehr_train_state *lehr_trainer_state(const lehr_trainer *t) { return t ? &t->state : NULL; }
