/* Sequence-length warm-up: early in training, each sequence is cut off at a length that grows. */
#include <inttypes.h>
#include <math.h>

#include "train/algorithms/picks.h"

enum { DEFAULT_MIN_LENGTH = 8, DEFAULT_STEP_SIZE = 8 };
#define DEFAULT_DURATION ((lehr_time){0.3, LEHR_DURATION})

typedef struct {
    int64_t max_length;
    lehr_seq_length_warmup_options options;
    lehr_tensor *places;
} warmup;

static int64_t limit_now(const warmup *self, const lehr_train_state *state) {
    const lehr_seq_length_warmup_options *o = &self->options;
    const double done = lehr_elapsed(state, o->duration), slack = 1e-9; /* for a product that should be whole */
    const int64_t rises = (self->max_length - o->min_length) / o->step_size;
    return done >= 1 ? INT64_MAX : o->min_length + o->step_size * (int64_t)floor(done * (double)rises + slack);
}

static lehr_status cut(const warmup *self, lehr_train_state *state) {
    lehr_graph *g = state->graph;
    if (!state->options->per_token)
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT,
                  "seq_length_warmup takes a language model, with a target for each token; leave it out");
    const int64_t length = lehr_size_now(g, lehr_size_of(g, state->inputs, 1)), limit = limit_now(self, state);
    const lehr_status status = lehr_set_picks(self->places, length < limit ? length : limit, 0, 1, 1);
    if (status != LEHR_OK)
        return status;
    state->inputs = lehr_pick(g, state->inputs, 1, self->places);
    state->targets = lehr_pick(g, state->targets, 1, self->places);
    return LEHR_OK;
}

static lehr_status on_event(void *self, lehr_event event, lehr_train_state *state) {
    return event == LEHR_EVENT_MICROBATCH_START ? cut(self, state) : LEHR_OK;
}

lehr_callback *lehr_seq_length_warmup(lehr_context *context, int64_t max_length,
                                      const lehr_seq_length_warmup_options *options) {
    warmup self = {.max_length = max_length};
    if (options)
        self.options = *options;
    lehr_seq_length_warmup_options *o = &self.options;
    o->duration = o->duration.amount != 0 ? o->duration : DEFAULT_DURATION;
    o->min_length = o->min_length ? o->min_length : DEFAULT_MIN_LENGTH;
    o->step_size = o->step_size ? o->step_size : DEFAULT_STEP_SIZE;
    if (o->min_length < 1 || o->min_length > max_length || o->step_size < 1)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "seq_length_warmup: the length is to grow from %" PRId64 " to %" PRId64 " by %" PRId64
                  "; use numbers of 1 or more, and no first length above the last",
                  o->min_length, max_length, o->step_size);
    self.places = lehr_create_picks(context, "warmup_length");
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
