/* Label smoothing: target = (1 - s) target + s / classes, for the loss alone. */
#include <lehr/lehr.h>

typedef struct {
    double smoothing;
    lehr_value plain_targets;
} label_smoothing;

static lehr_value smooth(const lehr_train_state *state, double smoothing) {
    lehr_graph *g = state->graph;
    const lehr_value dense = lehr_dense_targets(state);
    const lehr_value kept = lehr_mul(g, dense, lehr_number(g, 1 - smoothing));
    const lehr_value classes = lehr_cast(g, lehr_size_value(g, lehr_size_of(g, dense, 1)), lehr_dtype_of(g, dense));
    const lehr_value mass = lehr_sum(g, dense, LEHR_INTS(1), true); /* 1, or 0 for a target that is ignored */
    return lehr_add(g, kept, lehr_mul(g, mass, lehr_div(g, lehr_number(g, smoothing), classes)));
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    label_smoothing *self = data;
    if (event == LEHR_EVENT_BEFORE_LOSS) {
        self->plain_targets = state->targets;
        state->targets = smooth(state, self->smoothing);
    } else if (event == LEHR_EVENT_AFTER_LOSS) {
        state->targets = self->plain_targets;
    }
    return LEHR_OK;
}

lehr_callback *lehr_label_smoothing(lehr_context *context, double smoothing) {
    if (!(smoothing >= 0 && smoothing <= 1))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "label_smoothing: smoothing is %g; use a number from 0 to 1",
                  smoothing);
    label_smoothing self = {.smoothing = smoothing};
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
