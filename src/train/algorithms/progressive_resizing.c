/* Progressive resizing: images start small, and grow to their full size in the course of training. */
#include <inttypes.h>
#include <math.h>

#include "train/algorithms/picks.h"

enum { DEFAULT_INCREMENT = 4 };

typedef struct {
    double initial_scale;
    lehr_resizing_options options;
    lehr_tensor *rows, *columns;
} resizing;

static double scale_now(const resizing *self, const lehr_train_state *state) {
    const double done = lehr_elapsed(state, state->options->max_duration);
    const double start = self->options.delay_fraction, end = 1 - self->options.finetune_fraction;
    if (done >= end)
        return 1;
    return self->initial_scale + (done > start ? (1 - self->initial_scale) * (done - start) / (end - start) : 0);
}

static int64_t width_now(const resizing *self, const lehr_train_state *state, int64_t full) {
    const double scale = scale_now(self, state), increment = (double)self->options.size_increment;
    const double width = fmax(nearbyint((double)full * scale / increment), 1) * increment;
    return scale < 1 && width < (double)full ? (int64_t)width : full;
}

/* Both axes shrink by width / full_width. */
static lehr_status choose(const resizing *self, lehr_train_state *state, lehr_tensor *picks, int64_t full,
                          int64_t width, int64_t full_width) {
    const int64_t count = full * width > full_width ? full * width / full_width : full > 0;
    if (self->options.crop)
        return lehr_set_picks(picks, count, lehr_random_below(&state->random, full - count + 1), 1, 1);
    return lehr_set_picks(picks, count, 0, full_width, width);
}

static int64_t size_now(lehr_graph *g, lehr_value x, int axis) { return lehr_size_now(g, lehr_size_of(g, x, axis)); }

static lehr_value shrink(const resizing *self, lehr_graph *g, lehr_value x) {
    return lehr_pick(g, lehr_pick(g, x, -2, self->rows), -1, self->columns);
}

static lehr_status resize(const resizing *self, lehr_train_state *state) {
    lehr_graph *g = state->graph;
    const int rank = lehr_shape_of(g, state->inputs).rank;
    if (rank != 4) {
        lehr_fail(state->context, LEHR_ERROR_SHAPE,
                  "progressive_resizing takes images of [N,C,H,W], but the inputs have %d axes; leave it out", rank);
        return lehr_take_status(state->context);
    }
    const int64_t full_height = size_now(g, state->inputs, 2), full_width = size_now(g, state->inputs, 3);
    const int64_t width = width_now(self, state, full_width);
    lehr_status status = choose(self, state, self->rows, full_height, width, full_width);
    if (status == LEHR_OK)
        status = choose(self, state, self->columns, full_width, width, full_width);
    if (status != LEHR_OK)
        return status;
    state->inputs = shrink(self, g, state->inputs);
    if (lehr_shape_of(g, state->targets).rank >= 3 && size_now(g, state->targets, -2) == full_height &&
        size_now(g, state->targets, -1) == full_width)
        state->targets = shrink(self, g, state->targets);
    return LEHR_OK;
}

static lehr_status on_event(void *self, lehr_event event, lehr_train_state *state) {
    return event == LEHR_EVENT_MICROBATCH_START ? resize(self, state) : LEHR_OK;
}

lehr_callback *lehr_progressive_resizing(lehr_context *context, double initial_scale,
                                         const lehr_resizing_options *options) {
    resizing self = {.initial_scale = initial_scale, .options = options ? *options : (lehr_resizing_options){0}};
    const lehr_resizing_options *o = &self.options;
    if (!(initial_scale > 0 && initial_scale <= 1))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "progressive_resizing: initial_scale is %g; use above 0 and at most 1",
                  initial_scale);
    if (!(o->delay_fraction >= 0 && o->finetune_fraction >= 0 && o->delay_fraction + o->finetune_fraction <= 1))
        lehr_fail(
            context, LEHR_ERROR_ARGUMENT,
            "progressive_resizing: delay_fraction is %g and finetune_fraction is %g; use shares that add up to at "
            "most 1",
            o->delay_fraction, o->finetune_fraction);
    if (o->size_increment < 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "progressive_resizing: size_increment is %" PRId64 "; use 1 or more",
                  o->size_increment);
    self.options.size_increment = o->size_increment ? o->size_increment : DEFAULT_INCREMENT;
    self.rows = lehr_create_picks(context, "resized_height");
    self.columns = lehr_create_picks(context, "resized_width");
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
