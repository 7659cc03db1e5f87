/* CutMix: within one random box, each image of the batch shows its partner, and the targets follow the box's area. */
#include <math.h>

#include "train/algorithms/mixing.h"

typedef struct {
    lehr_mixing mixing;
    lehr_cutmix_options options;
    lehr_value box; /* bool [H, W] */
} cutmix;

/* Draws the box's extent along an axis of the inputs, as a bool vector, and the share of the axis that it covers. */
static lehr_value draw_span(const cutmix *self, lehr_train_state *state, int axis, double lambda, double *share) {
    lehr_graph *g = state->graph;
    const lehr_size extent = lehr_size_of(g, state->inputs, axis);
    const int64_t size = lehr_size_now(g, extent);
    const int64_t cut = (int64_t)((double)size * sqrt(1 - lambda)), half = cut / 2;
    const int64_t first = self->options.uniform_sampling ? half - cut : 0;
    const int64_t end = self->options.uniform_sampling ? size + half : size;
    const int64_t centre = end > first ? first + lehr_random_below(&state->random, end - first) : 0;
    const double low = fmax((double)(centre - half), 0), high = fmin((double)(centre + half), (double)size);
    *share = high > low ? (high - low) / (double)size : 0;

    const lehr_value position = lehr_arange(g, extent, LEHR_F32);
    const lehr_value from_low = lehr_ge(g, position, lehr_number(g, low));
    return lehr_logical_and(g, from_low, lehr_lt(g, position, lehr_number(g, high)));
}

static lehr_value paste(const cutmix *self, lehr_graph *g, lehr_value x) {
    return lehr_where(g, self->box, lehr_of_partners(&self->mixing, g, x), x);
}

static bool has_pixel_targets(const lehr_train_state *state) {
    return lehr_shape_of(state->graph, state->targets).rank >= 3;
}

static lehr_status mix_inputs(cutmix *self, lehr_train_state *state) {
    lehr_graph *g = state->graph;
    const int rank = lehr_shape_of(g, state->inputs).rank;
    if (rank != 4)
        lehr_fail(state->context, LEHR_ERROR_SHAPE,
                  "cutmix takes images of [N,C,H,W], but the inputs have %d axes; leave cutmix out", rank);
    if (self->options.interpolate_loss && has_pixel_targets(state))
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT,
                  "cutmix cannot interpolate a loss with a target for each pixel; turn interpolate_loss off");
    const lehr_status status = lehr_draw_partners(&self->mixing, state);
    if (status != LEHR_OK)
        return status;
    const double lambda = lehr_draw_lambda(&self->mixing, state);
    double height, width;
    const lehr_value rows = lehr_unsqueeze(g, draw_span(self, state, 2, lambda, &height), 1);
    self->box = lehr_logical_and(g, rows, draw_span(self, state, 3, lambda, &width));
    self->mixing.kept = 1 - height * width;
    state->inputs = paste(self, g, state->inputs);
    return LEHR_OK;
}

static lehr_value mixed_targets(const cutmix *self, const lehr_train_state *state) {
    if (has_pixel_targets(state))
        return paste(self, state->graph, state->targets);
    return lehr_mix(&self->mixing, state->graph, lehr_dense_targets(state));
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    cutmix *self = data;
    if (event == LEHR_EVENT_BEFORE_FORWARD)
        return mix_inputs(self, state);
    if (event == LEHR_EVENT_BEFORE_LOSS && !self->options.interpolate_loss)
        state->targets = mixed_targets(self, state);
    if (event == LEHR_EVENT_BEFORE_BACKWARD && self->options.interpolate_loss)
        state->loss.sum = lehr_mixed_loss_sum(&self->mixing, state);
    return LEHR_OK;
}

lehr_callback *lehr_cutmix(lehr_context *context, double alpha, const lehr_cutmix_options *options) {
    cutmix self = {.mixing = lehr_start_mixing(context, "cutmix", alpha)};
    if (options)
        self.options = *options;
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
