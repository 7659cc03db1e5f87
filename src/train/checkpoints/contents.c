/* What a checkpoint holds. Every number is a tensor, so that it is exact and the checksum covers it. */
#include <string.h>

#include "data/state.h"
#include "runtime/context.h"
#include "train/checkpoints/checkpoint.h"

typedef struct {
    lehr_checkpoint_visitor *visit;
    void *user;
    const char *part;
    lehr_arena names;
    lehr_tensor *integer, *real;
} walk;

static bool visit_tensor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    walk *w = user;
    w->visit(w->user, w->part, lehr_format(&w->names, "%s%s", w->part, name), tensor);
    lehr_arena_reset(&w->names);
    return true;
}

/* Gives the number as the visitor left it. */
static int64_t visit_integer(walk *w, const char *name, int64_t number) {
    int64_t *element = lehr_tensor_data(w->integer);
    *element = number;
    visit_tensor(w, name, w->integer, false);
    return *element;
}

static void visit_position(walk *w, lehr_position *at) {
    w->part = LEHR_CHECKPOINT_POSITION;
    at->step = visit_integer(w, "step", at->step);
    at->epoch = visit_integer(w, "epoch", at->epoch);
    at->sample_in_epoch = visit_integer(w, "sample_in_epoch", at->sample_in_epoch);
    at->samples = visit_integer(w, "samples", at->samples);
    at->tokens = visit_integer(w, "tokens", at->tokens);
    lehr_tensor_set(w->real, 0, at->seconds);
    visit_tensor(w, "seconds", w->real, false);
    at->seconds = lehr_tensor_get(w->real, 0);
}

/* Those on which the order of the samples depends. */
static void visit_settings(walk *w, const lehr_trainer_options *o) {
    w->part = LEHR_CHECKPOINT_SETTING;
    visit_integer(w, "seed", (int64_t)o->seed);
    visit_integer(w, "shuffle", o->shuffle);
    visit_integer(w, "batch_size", o->batch_size);
    visit_integer(w, "sample_count", o->train_data->count);
}

static bool visit_all(walk *w, lehr_trainer *t) {
    visit_position(w, &t->state.position);
    visit_settings(w, &t->options);
    w->part = LEHR_CHECKPOINT_PENDING;
    t->owes_evaluation = visit_integer(w, "evaluation", t->owes_evaluation) != 0;
    w->part = LEHR_CHECKPOINT_MODEL;
    const bool visited_model = lehr_visit_state(t->options.model, visit_tensor, w);
    w->part = LEHR_CHECKPOINT_OPTIMIZER;
    if (!lehr_visit_optimizer_state(t->options.optimizer, visit_tensor, w) || !visited_model)
        return false;
    w->part = LEHR_CHECKPOINT_CALLBACK;
    for (int i = 0; i < t->state.kept_count; i++)
        visit_tensor(w, t->state.kept[i].name, t->state.kept[i].tensor, false);
    return true;
}

bool lehr_visit_checkpoint(lehr_trainer *t, lehr_checkpoint_visitor *visit, void *user) {
    lehr_context *context = t->state.context;
    walk w = {.visit = visit, .user = user, .names = {.error = &context->error}};
    w.integer = lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR);
    w.real = lehr_tensor_create(context, LEHR_F64, LEHR_SCALAR);
    const bool well = lehr_meet(t) && visit_all(&w, t);
    lehr_tensor_destroy(w.integer);
    lehr_tensor_destroy(w.real);
    lehr_arena_release(&w.names);
    return well;
}
