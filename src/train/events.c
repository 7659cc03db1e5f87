/* Callbacks: firing their events, and the tensors that they keep. */
#include <string.h>

#include "data/support.h"
#include "runtime/context.h"
#include "train/trainer.h"

struct lehr_callback {
    lehr_event_handler *handler;
    void *self;
};

lehr_callback *lehr_callback_create(lehr_context *context, lehr_event_handler *handler, void *self, size_t bytes) {
    if (!handler)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "a callback's handler is NULL; pass a function");
    if (lehr_failed(context))
        return NULL;
    const lehr_callback callback = {handler, bytes ? lehr_arena_copy(&context->arena, self, bytes) : self};
    return lehr_failed(context) ? NULL : lehr_arena_copy(&context->arena, &callback, sizeof callback);
}

static bool moves_files(lehr_event event) {
    return event == LEHR_EVENT_LOAD || event == LEHR_EVENT_CHECKPOINT || event == LEHR_EVENT_FIT_END ||
           event == LEHR_EVENT_FAILURE;
}

static bool call_handler(lehr_trainer *t, int index, lehr_event event) {
    const lehr_callback *callback = t->options.callbacks[index];
    lehr_link *link = &t->state.context->link;
    const char *earlier_work = moves_files(event) ? lehr_set_slow_work(link, "loading or saving a checkpoint") : NULL;
    const lehr_status status = callback->handler(callback->self, event, &t->state);
    if (moves_files(event))
        lehr_set_slow_work(link, earlier_work);
    return lehr_check(t->state.context, status);
}

static bool fires_in_reverse(lehr_event event) {
    return event == LEHR_EVENT_AFTER_FORWARD || event == LEHR_EVENT_AFTER_LOSS || event == LEHR_EVENT_AFTER_BACKWARD ||
           event == LEHR_EVENT_EVAL_AFTER_FORWARD || event == LEHR_EVENT_CLOSE;
}

bool lehr_fire(lehr_trainer *t, lehr_event event) {
    const int count = t->options.callback_count;
    bool ok = !lehr_failed(t->state.context);
    for (int i = 0; ok && i < count; i++)
        ok = call_handler(t, fires_in_reverse(event) ? count - 1 - i : i, event);
    return ok;
}

void lehr_fire_despite_errors(lehr_trainer *t, lehr_event event) {
    lehr_context *context = t->state.context;
    const int count = t->options.callback_count;
    for (int i = 0; i < count; i++) {
        const lehr_error earlier = context->error;
        (void)lehr_take_status(context);
        call_handler(t, fires_in_reverse(event) ? count - 1 - i : i, event);
        if (earlier.status != LEHR_OK)
            context->error = earlier;
    }
}

static const char *fault_of_keeping(const lehr_trainer *t, const char *name, const lehr_tensor *tensor) {
    if (!name || !*name || !tensor)
        return "pass a name and a tensor";
    if (t->usable)
        return "call it at LEHR_EVENT_INIT, before a checkpoint can be loaded";
    LEHR_EACH (kept, t->kept)
        if (strcmp(kept->name, name) == 0)
            return "the name is taken; use each callback once, or give their tensors different names";
    return NULL;
}

void lehr_keep_tensor(lehr_train_state *state, const char *name, lehr_tensor *tensor) {
    lehr_trainer *t = lehr_trainer_of(state);
    lehr_arena *arena = &state->context->arena;
    const char *fault = fault_of_keeping(t, name, tensor);
    if (fault) {
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT, "cannot keep the tensor \"%s\": %s", name ? name : "", fault);
        return;
    }
    const lehr_kept_tensor kept = {lehr_arena_string(arena, name), tensor};
    if (kept.name && LEHR_PUSH(arena, t->kept, kept)) {
        state->kept = t->kept.at;
        state->kept_count = t->kept.count;
    }
}
