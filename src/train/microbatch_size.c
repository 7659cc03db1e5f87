/* The size of a microbatch: as given, or chosen from the step's memory plan, without running anything. */
#include <inttypes.h>

#include <lehr/dist.h>
#include <lehr/explain.h>

#include "base/integers.h"
#include "base/machine.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/sharding.h"
#include "train/messages.h"
#include "train/trainer.h"

#define MIB 1048576.0

static int64_t largest_share(const lehr_trainer *t) {
    return lehr_ceil_div(lehr_batch_length(&t->train, 0), t->train.rank_count);
}

typedef struct {
    lehr_graph *g;
    lehr_value sum;
} total;

static bool add_parameter(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    total *all = user;
    if (is_parameter)
        all->sum = lehr_add(all->g, all->sum, lehr_sum(all->g, lehr_input(all->g, tensor), LEHR_ALL_AXES, false));
    return true;
}

/* The optimizer allocates gradient buffers when it first records a microbatch, and that changes its update program.
 * Doing so now gives every step the same program, and so the same bits, even if a run resumes with a batch that is not
 * split. */
static bool expect_accumulation(lehr_trainer *t) {
    lehr_graph *g = lehr_begin(t->state.context);
    total all = {g, lehr_constant(g, 0)};
    lehr_visit_state(t->options.model, add_parameter, &all);
    lehr_accumulate(g, t->options.optimizer, (lehr_score){all.sum, lehr_constant(g, 1)});
    return !lehr_failed(t->state.context);
}

static bool use_size(lehr_trainer *t, int64_t size) {
    t->train.microbatch_size = t->eval.microbatch_size = size;
    return lehr_microbatch_count(&t->train, 0) == 1 || expect_accumulation(t);
}

/* The position at which inputs that grow during training have their full size. */
static lehr_position end_of_run(const lehr_trainer *t) {
    const lehr_time end = t->options.max_duration;
    return (lehr_position){.step = t->state.max_steps,
                           .epoch = t->state.max_steps / t->state.steps_per_epoch,
                           .samples = end.unit == LEHR_SAMPLES ? (int64_t)end.amount : 0,
                           .tokens = end.unit == LEHR_TOKENS ? (int64_t)end.amount : 0,
                           .seconds = end.unit == LEHR_SECONDS ? end.amount : 0};
}

/* In MiB, with the weights and the optimizer's state; 0 on failure. */
static double peak_with(lehr_trainer *t, int64_t size) {
    const lehr_report *report = NULL;
    if (use_size(t, size) && lehr_record_training(t, 0, true))
        lehr_check(t->state.context, lehr_explain(t->state.graph, NULL, &report));
    return report ? (double)report->peak_bytes / MIB : 0;
}

/* A GPU keeps some room for evaluation, for compiled code and for the next batch. */
#define SHARE_OF_DEVICE 0.85

static double budget_of(lehr_context *context) {
    const lehr_memory_ops *memory = context->device->ops->memory;
    if (context->memory_budget)
        return (double)context->memory_budget / MIB;
    if (memory)
        return SHARE_OF_DEVICE * (double)memory->available_bytes(context->device) / MIB;
    const int sharers = context->local_rank_count > 0 ? context->local_rank_count : lehr_rank_count(context);
    return lehr_machine_bytes() / 2 / sharers / MIB;
}

/* 0 if none fits. */
static int64_t largest_size_within(lehr_trainer *t, double limit) {
    int64_t fits = 0, too_large = largest_share(t);
    if (peak_with(t, too_large) <= limit)
        return too_large;
    while (too_large - fits > 1 && !lehr_failed(t->state.context)) {
        const int64_t size = (fits + too_large) / 2;
        *(peak_with(t, size) <= limit ? &fits : &too_large) = size;
    }
    return fits;
}

/* Smaller microbatches cost less time than recomputation, so that is used only if a single sample does not fit. */
static int64_t size_within_budget(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    const int64_t budget = context->memory_budget;
    context->memory_budget = 0;
    const int64_t size = largest_size_within(t, t->budget);
    context->memory_budget = budget;
    const double peak = size ? 0 : peak_with(t, 1);
    if (peak > t->budget && !budget && context->device->ops->memory)
        lehr_fail(
            context, LEHR_ERROR_MEMORY,
            "one sample at a time takes %.4g MiB, and the GPU has room for %.4g MiB; free some, set memory_budget "
            "to compute activations twice, %s",
            peak, t->budget, lehr_sharding_remedy(context));
    else if (peak > t->budget)
        lehr_fail(context, LEHR_ERROR_MEMORY,
                  "one sample at a time takes %.4g MiB, and memory_budget is %.4g MiB; raise it, %s", peak, t->budget,
                  lehr_sharding_remedy(context));
    return lehr_max(size, 1);
}

/* Keeps the number of microbatches that the largest fitting size gives, but makes them equal in size. */
static int64_t automatic_size(lehr_trainer *t) {
    const lehr_trainer_options *o = &t->options;
    t->budget = budget_of(t->state.context);
    const bool was_training = lehr_is_training(o->model);
    lehr_set_training(o->model, true);
    t->state.position = end_of_run(t);
    const int64_t count = lehr_ceil_div(largest_share(t), size_within_budget(t));
    t->state.position = (lehr_position){0};
    lehr_set_training(o->model, was_training);
    return lehr_ceil_div(largest_share(t), count);
}

bool lehr_plan_microbatches(lehr_trainer *t) {
    const int64_t size = t->options.microbatch_size;
    return use_size(t, size == LEHR_AUTO_MICROBATCH ? automatic_size(t) : size) && !lehr_failed(t->state.context);
}

bool lehr_check_room(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    const lehr_memory_ops *memory = context->device->ops->memory;
    if (context->room_for_parameters == 0)
        return true;
    double bytes = 0;
    LEHR_EACH (input, context->recording.inputs)
        bytes += input->tensor ? (double)lehr_bytes_in(input->tensor) : 0;
    const double room = memory ? (double)memory->available_bytes(context->device) : context->room_for_parameters;
    return bytes <= room ||
           lehr_fail(context, LEHR_ERROR_MEMORY,
                     "the weights and the optimizer's state take %.3g GiB, and %s has room for %.3g GiB; %s",
                     bytes / MIB / 1024, memory ? "the GPU" : "a rank", room / MIB / 1024,
                     lehr_sharding_remedy(context));
}

bool lehr_settle_microbatches(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    if (t->options.microbatch_size != LEHR_AUTO_MICROBATCH)
        return true;
    int64_t size = t->train.microbatch_size;
    for (int rank = 0; rank < lehr_rank_count(context); rank++)
        size = lehr_min(size, lehr_or_one(t->rank_states[rank].microbatch_size));
    t->options.microbatch_size = size;
    lehr_say(context, "microbatch_size is %" PRId64 ", to stay within %.5g MiB a rank", size, t->budget);
    return use_size(t, size);
}
