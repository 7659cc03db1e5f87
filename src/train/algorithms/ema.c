/* An exponential moving average of the weights and buffers. Each has a twin, and the two trade their storage: the model
 * holds the averages for evaluating and saving, and the trained values for a step. */
#include <math.h>
#include <string.h>

#include <lehr/train.h>

#include "data/support.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

#define DEFAULT_HALF_LIFE ((lehr_time){1000, LEHR_BATCHES})

typedef struct {
    lehr_tensor *in_model, *twin;
} pair;

typedef enum { NOT_STARTED, AVERAGES_IN_TWINS, AVERAGES_IN_MODEL } phase;

typedef struct {
    lehr_ema_options options;
    lehr_train_state *state;
    LEHR_LIST(pair) pairs;
    lehr_tensor *phase;
} ema;

static phase phase_of(const ema *self) { return (phase)lehr_tensor_get(self->phase, 0); }

static bool add_twin(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    ema *self = user;
    lehr_context *context = self->state->context;
    if (is_parameter && lehr_is_frozen(tensor))
        return true;
    LEHR_EACH (known, self->pairs)
        if (known->in_model == tensor)
            return true;
    const pair both = {tensor, lehr_tensor_create(context, lehr_tensor_dtype(tensor), lehr_tensor_shape(tensor))};
    lehr_keep_tensor(self->state, lehr_format(&context->arena, "ema.twin.%s", name), both.twin);
    return !lehr_failed(context) && LEHR_PUSH(&context->arena, self->pairs, both);
}

static void set_up(ema *self, lehr_train_state *state) {
    self->state = state;
    self->pairs.count = 0;
    self->phase = lehr_tensor_create(state->context, LEHR_I64, LEHR_SCALAR);
    lehr_keep_tensor(state, "ema.phase", self->phase);
    lehr_visit_state(state->options->model, add_twin, self);
}

static void move_averages(const ema *self, phase to) {
    if (phase_of(self) == NOT_STARTED || phase_of(self) == to)
        return;
    LEHR_EACH (p, self->pairs) {
        const lehr_memory memory = p->in_model->memory;
        p->in_model->memory = p->twin->memory;
        p->twin->memory = memory;
    }
    lehr_tensor_set(self->phase, 0, to);
}

/* In this form, a value that never changes stays its own average to the bit. */
#define MOVE_TOWARD(type, pair, rate)                                                                                  \
    do {                                                                                                               \
        type *restrict average = lehr_tensor_data((pair)->twin);                                                       \
        const type *restrict now = lehr_tensor_data((pair)->in_model);                                                 \
        for (int64_t i = 0, count = lehr_tensor_count((pair)->twin); i < count; i++)                                   \
            average[i] += (type)(rate) * (now[i] - average[i]);                                                        \
    } while (0)

/* Integers, such as BatchNorm's count of batches, are copied. */
static void update(const ema *self, double smoothing) {
    LEHR_EACH (p, self->pairs) {
        const lehr_dtype dtype = lehr_tensor_dtype(p->twin);
        if (smoothing > 0 && dtype == LEHR_F32)
            MOVE_TOWARD(float, p, 1 - smoothing);
        else if (smoothing > 0 && dtype == LEHR_F64)
            MOVE_TOWARD(double, p, 1 - smoothing);
        else if (lehr_tensor_count(p->twin) > 0)
            memcpy(lehr_tensor_data(p->twin), lehr_tensor_data(p->in_model), lehr_tensor_bytes(p->twin));
    }
}

/* The quotient is update_interval / half_life, whatever their units. */
static double smoothing_now(const ema *self) {
    const lehr_ema_options *o = &self->options;
    if (o->smoothing > 0)
        return o->smoothing;
    const double updates = fmin(lehr_elapsed(self->state, o->update_interval), (double)self->state->position.step);
    return exp2(-lehr_elapsed(self->state, o->half_life) / updates);
}

static void end_step(const ema *self) {
    const lehr_ema_options *o = &self->options;
    if (!lehr_interval_passed(self->state, o->update_interval) || lehr_elapsed(self->state, o->start) < 1)
        return;
    update(self, phase_of(self) == NOT_STARTED ? 0 : smoothing_now(self));
    lehr_tensor_set(self->phase, 0, AVERAGES_IN_TWINS);
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    ema *self = data;
    if (event == LEHR_EVENT_INIT)
        set_up(self, state);
    else if (event == LEHR_EVENT_EPOCH_START || event == LEHR_EVENT_BATCH_START)
        move_averages(self, AVERAGES_IN_TWINS);
    else if (event == LEHR_EVENT_BATCH_END)
        end_step(self);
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
