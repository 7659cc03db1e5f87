/* MixUp: x = (1 - m) x + m partner, with one m of at most 1/2 for the microbatch, and the targets likewise. */
#include <math.h>

#include "ir/dtype.h"
#include "train/algorithms/mixing.h"

typedef struct {
    lehr_mixing mixing;
    lehr_mixup_options options;
} mixup;

static lehr_status mix_inputs(mixup *self, lehr_train_state *state) {
    const lehr_dtype dtype = lehr_dtype_of(state->graph, state->inputs);
    if (!lehr_is_float(dtype))
        lehr_fail(state->context, LEHR_ERROR_SHAPE, "mixup takes floats, but the inputs are %s; leave mixup out",
                  lehr_dtype_name(dtype));
    if (state->options->per_token)
        lehr_fail(state->context, LEHR_ERROR_SHAPE, "mixup cannot mix a target for each token; leave mixup out");
    const lehr_status status = lehr_draw_partners(&self->mixing, state);
    if (status != LEHR_OK)
        return status;
    const double lambda = lehr_draw_lambda(&self->mixing, state);
    self->mixing.kept = fmax(lambda, 1 - lambda);
    state->inputs = lehr_mix(&self->mixing, state->graph, state->inputs);
    return LEHR_OK;
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    mixup *self = data;
    if (event == LEHR_EVENT_BEFORE_FORWARD)
        return mix_inputs(self, state);
    if (event == LEHR_EVENT_BEFORE_LOSS && !self->options.interpolate_loss)
        state->targets = lehr_mix(&self->mixing, state->graph, lehr_dense_targets(state));
    if (event == LEHR_EVENT_BEFORE_BACKWARD && self->options.interpolate_loss)
        state->loss.sum = lehr_mixed_loss_sum(&self->mixing, state);
    return LEHR_OK;
}

lehr_callback *lehr_mixup(lehr_context *context, double alpha, const lehr_mixup_options *options) {
    mixup self = {lehr_start_mixing(context, "mixup", alpha), options ? *options : (lehr_mixup_options){0}};
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
