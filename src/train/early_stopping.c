/* Early stopping: ends training once a result of the evaluation has ceased to improve. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <lehr/train.h>

#include "base/text.h"
#include "runtime/context.h"
#include "train/messages.h"

enum { DEFAULT_PATIENCE = 3 };

typedef struct {
    lehr_early_stopping_options options;
    lehr_tensor *best, *misses; /* how many evaluations have followed the best */
} early_stopping;

static void set_up(early_stopping *self, lehr_train_state *state) {
    lehr_arena *arena = &state->context->arena;
    if (!state->options->eval_data)
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT,
                  "early_stopping has no evaluation to watch; give the run evaluation data, or leave it out");
    self->best = lehr_tensor_create(state->context, LEHR_F64, LEHR_SCALAR);
    self->misses = lehr_tensor_create(state->context, LEHR_I64, LEHR_SCALAR);
    lehr_tensor_fill(self->best, self->options.maximize ? -INFINITY : INFINITY);
    lehr_keep_tensor(state, lehr_format(arena, "early_stopping.%s.best", self->options.monitor), self->best);
    lehr_keep_tensor(state, lehr_format(arena, "early_stopping.%s.misses", self->options.monitor), self->misses);
}

static const lehr_result *watched(const early_stopping *self, const lehr_train_state *state) {
    for (int i = 0; i < state->result_count; i++)
        if (strcmp(state->results[i].name, self->options.monitor) == 0)
            return &state->results[i];
    lehr_text names = {.arena = &state->context->arena};
    for (int i = 0; i < state->result_count; i++)
        lehr_append(&names, "%s%s/eval", i ? " or " : "", state->results[i].name);
    lehr_fail(state->context, LEHR_ERROR_ARGUMENT, "early_stopping watches %s, which no evaluation gives; use %s",
              self->options.monitor, lehr_string(&names));
    return NULL;
}

static void stop_if_patience_is_spent(const early_stopping *self, lehr_train_state *state) {
    const int64_t misses = (int64_t)lehr_tensor_get(self->misses, 0);
    if (misses < self->options.patience)
        return;
    state->stop = true;
    lehr_say(state->context, "stopping early: %s/eval has not improved on %.4g in %" PRId64 " evaluation%s",
             self->options.monitor, lehr_tensor_get(self->best, 0), misses, misses == 1 ? "" : "s");
}

static void judge(const early_stopping *self, lehr_train_state *state) {
    const lehr_result *result = watched(self, state);
    if (!result || state->is_sanity_check)
        return;
    const double gain = (result->value - lehr_tensor_get(self->best, 0)) * (self->options.maximize ? 1 : -1);
    const bool improves = gain > self->options.min_delta;
    if (improves)
        lehr_tensor_set(self->best, 0, result->value);
    lehr_tensor_set(self->misses, 0, improves ? 0 : lehr_tensor_get(self->misses, 0) + 1);
    if (lehr_elapsed(state, state->options->max_duration) < 1)
        stop_if_patience_is_spent(self, state);
}

static lehr_status on_event(void *self, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_INIT)
        set_up(self, state);
    else if (event == LEHR_EVENT_FIT_START)
        stop_if_patience_is_spent(self, state);
    else if (event == LEHR_EVENT_EVAL_END)
        judge(self, state);
    return LEHR_OK;
}

lehr_callback *lehr_early_stopping(lehr_context *context, const lehr_early_stopping_options *options) {
    early_stopping self = {.options = options ? *options : (lehr_early_stopping_options){0}};
    lehr_early_stopping_options *o = &self.options;
    if (o->patience < 0 || !(o->min_delta >= 0))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "early_stopping: patience is %" PRId64 " and min_delta is %g; neither may be negative", o->patience,
                  o->min_delta);
    if (lehr_failed(context))
        return NULL;
    const char *name = o->monitor ? o->monitor : "loss", *slash = strrchr(name, '/');
    const size_t length = slash && strcmp(slash, "/eval") == 0 ? (size_t)(slash - name) : strlen(name);
    o->monitor = lehr_format(&context->arena, "%.*s", (int)length, name);
    o->patience = o->patience ? o->patience : DEFAULT_PATIENCE;
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
