/* An exponential moving average of the weights and buffers. Each has a shadow tensor, and the two swap their storage:
 * the model holds the averages for evaluating and saving, and the trained values for a step. */
#include <math.h>

#include <lehr/train.h>

#include "runtime/context.h"
#include "runtime/sharding.h"

#define DEFAULT_HALF_LIFE ((lehr_time){1000, LEHR_BATCHES})

typedef struct {
    lehr_tensor *in_model, *shadow;
} pair;

typedef enum { NOT_STARTED, AVERAGES_IN_SHADOWS, AVERAGES_IN_MODEL } phase;

typedef struct {
    lehr_ema_options options;
    lehr_train_state *state;
    LEHR_LIST(pair) pairs;
    lehr_tensor *phase;
} ema;

static phase phase_of(const ema *self) { return (phase)lehr_tensor_get(self->phase, 0); }

static bool add_shadow(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    ema *self = user;
    lehr_context *context = self->state->context;
    if (is_parameter && lehr_is_frozen(tensor))
        return true;
    LEHR_EACH (known, self->pairs)
        if (known->in_model == tensor)
            return true;
    const pair both = {tensor, lehr_state_like(tensor)};
    /* The name is part of the checkpoint format. */
    lehr_keep_tensor(self->state, lehr_format(&context->arena, "ema.twin.%s", name), both.shadow);
    return !lehr_failed(context) && LEHR_PUSH(&context->arena, self->pairs, both);
}

static void set_up(ema *self, lehr_train_state *state) {
    self->state = state;
    self->pairs.count = 0;
    self->phase = lehr_tensor_create(state->context, LEHR_I64, LEHR_SCALAR);
    lehr_keep_tensor(state, "ema.phase", self->phase);
    lehr_visit_state(state->options->model, add_shadow, self);
}

static void move_averages(const ema *self, phase to) {
    if (phase_of(self) == NOT_STARTED || phase_of(self) == to)
        return;
    LEHR_EACH (p, self->pairs)
        lehr_swap_storage(p->in_model, p->shadow);
    lehr_tensor_set(self->phase, 0, to);
}

/* A value that never changes stays its own average to the bit, even if it is infinite. */
static lehr_value move_toward(lehr_graph *g, lehr_value average, lehr_value now, lehr_value rate) {
    const lehr_value moved = lehr_add(g, average, lehr_mul(g, rate, lehr_sub(g, now, average)));
    return lehr_where(g, lehr_eq(g, now, average), average, moved);
}

/* One compiled step, so that the weights stay on their device. Integers, such as BatchNorm's count of batches, are
 * copied. */
static lehr_status update(const ema *self, double smoothing) {
    lehr_graph *g = lehr_begin(self->state->context);
    lehr_rewind_random_keys(self->state->context);
    const lehr_value rate = lehr_number(g, 1 - smoothing);
    LEHR_EACH (p, self->pairs) {
        const lehr_value now = lehr_local_input(g, p->in_model), average = lehr_local_input(g, p->shadow);
        lehr_local_assign(g, p->shadow, lehr_is_float(p->shadow->dtype) ? move_toward(g, average, now, rate) : now);
    }
    return lehr_run(g);
}

/* The quotient is update_interval / half_life, whatever their units. */
static double smoothing_now(const ema *self) {
    const lehr_ema_options *o = &self->options;
    if (o->smoothing > 0)
        return o->smoothing;
    const double updates = fmin(lehr_elapsed(self->state, o->update_interval), (double)self->state->position.step);
    return exp2(-lehr_elapsed(self->state, o->half_life) / updates);
}

/* The averages start as zeros, which the first update replaces. */
static lehr_status end_step(const ema *self) {
    const lehr_ema_options *o = &self->options;
    if (!lehr_interval_passed(self->state, o->update_interval) || lehr_elapsed(self->state, o->start) < 1)
        return LEHR_OK;
    const lehr_status status = update(self, phase_of(self) == NOT_STARTED ? 0 : smoothing_now(self));
    if (status == LEHR_OK)
        lehr_tensor_set(self->phase, 0, AVERAGES_IN_SHADOWS);
    return status;
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    ema *self = data;
    if (event == LEHR_EVENT_INIT)
        set_up(self, state);
    else if (event == LEHR_EVENT_EPOCH_START || event == LEHR_EVENT_BATCH_START)
        move_averages(self, AVERAGES_IN_SHADOWS);
    else if (event == LEHR_EVENT_BATCH_END)
        return end_step(self);
    else if (event == LEHR_EVENT_EVAL_START || event == LEHR_EVENT_CHECKPOINT || event == LEHR_EVENT_FAILURE)
        move_averages(self, AVERAGES_IN_MODEL);
    return LEHR_OK;
}

lehr_callback *lehr_ema(lehr_context *context, const lehr_ema_options *options) {
    ema self = {0};
    if (options)
        self.options = *options;
    lehr_ema_options *o = &self.options;
    if (!(o->smoothing >= 0 && o->smoothing < 1))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "ema: smoothing is %g; use a number below 1, such as 0.999",
                  o->smoothing);
    if (o->smoothing > 0 && o->half_life.amount != 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "ema has both smoothing and half_life; keep one");
    o->half_life = o->half_life.amount != 0 ? o->half_life : DEFAULT_HALF_LIFE;
    if (o->update_interval.amount == 0)
        o->update_interval = (lehr_time){1, o->half_life.unit == LEHR_EPOCHS ? LEHR_EPOCHS : LEHR_BATCHES};
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
