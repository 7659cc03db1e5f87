/* An optimizer's state tensors. Sharded state is gathered from all ranks for saving and loading. */
#include <string.h>

#include "base/text.h"
#include "optim/optimizer.h"
#include "runtime/ranks.h"
#include "runtime/tensor.h"

bool lehr_ensure_state(lehr_optimizer *optimizer, lehr_trained *p) {
    const lehr_update_rule *rule = optimizer->rule;
    const lehr_settings settings = lehr_settings_of(optimizer, p);
    const lehr_ints shape = lehr_is_sharded(optimizer) ? (lehr_ints){1, &p->piece.count} : lehr_tensor_shape(p->weight);
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        if (!p->state[i] && (!rule->keeps || rule->keeps(&settings, i)))
            p->state[i] = i == LEHR_STEP_COUNT ? lehr_state_tensor(optimizer->context, LEHR_I64, LEHR_SCALAR)
                                               : lehr_state_tensor(optimizer->context, p->weight->dtype, shape);
    return !lehr_failed(optimizer->context);
}

lehr_tensor *lehr_optimizer_state(lehr_optimizer *optimizer, const lehr_tensor *parameter, const char *name) {
    lehr_trained *p = optimizer ? lehr_find_trained(optimizer, "optimizer_state", parameter) : NULL;
    if (!p || !lehr_plan_buckets(optimizer))
        return NULL;
    if (lehr_is_sharded(optimizer))
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "optimizer_state: this rank has only a part of it; use lehr_visit_optimizer_state, or whole_state");
    if (lehr_failed(optimizer->context) || !lehr_ensure_state(optimizer, p))
        return NULL;
    for (int i = 0; name && i < LEHR_STATE_COUNT; i++)
        if (p->state[i] && strcmp(name, optimizer->rule->state_names[i]) == 0)
            return p->state[i];
    return NULL;
}

typedef struct {
    lehr_optimizer *optimizer;
    lehr_state_visitor *visit;
    void *user;
    bool goes_on; /* the visitor wants more; the gathers are collective, and continue in any case */
    lehr_arena scratch;
    /* For each kind of state: the gathered elements of one bucket, and that bucket. */
    lehr_memory gathered[LEHR_STATE_COUNT];
    const lehr_bucket *bucket[LEHR_STATE_COUNT];
} walk;

static void visit_tensor(walk *w, const lehr_trained *p, int state, lehr_tensor *tensor) {
    const char *name = lehr_format(&w->scratch, "%s.%s", p->name, w->optimizer->rule->state_names[state]);
    w->goes_on = w->goes_on && !lehr_failed(w->optimizer->context) && w->visit(w->user, name, tensor, false);
}

static void gather_bucket(walk *w, const lehr_bucket *b, int state) {
    const int64_t element = (int64_t)lehr_dtype_bytes(b->dtype);
    char *whole = w->gathered[state].bytes;
    LEHR_EACH (member, b->members) {
        const lehr_trained *p = &w->optimizer->parameters.at[*member];
        if (p->state[state])
            memcpy(whole + (p->offset + p->piece.start) * element, lehr_tensor_for_reading(p->state[state]),
                   (size_t)(p->piece.count * element));
    }
    lehr_gather_shards(w->optimizer->context, whole, b->count * element, b->shard * element);
    w->bucket[state] = b;
}

static void visit_pieces(walk *w, const lehr_trained *p, int state) {
    const lehr_bucket *b = &w->optimizer->buckets.at[p->bucket];
    if (!w->gathered[state].bytes) /* prepare has made room for every state that there is */
        return;
    if (w->bucket[state] != b)
        gather_bucket(w, b, state);
    lehr_tensor *whole =
        w->goes_on ? lehr_tensor_create(w->optimizer->context, b->dtype, lehr_tensor_shape(p->weight)) : NULL;
    if (!whole)
        return;
    const int64_t element = (int64_t)lehr_dtype_bytes(b->dtype);
    memcpy(lehr_tensor_for_writing(whole), w->gathered[state].bytes + p->offset * element,
           (size_t)(whole->count * element));
    visit_tensor(w, p, state, whole);
    if (whole->count == p->weight->count)
        memcpy(lehr_tensor_for_writing(p->state[state]),
               (const char *)lehr_tensor_for_reading(whole) + p->piece.start * element,
               (size_t)(p->piece.count * element));
    lehr_tensor_destroy(whole);
}

/* Does all that could fail on one rank alone, and agrees on errors, before the first gather. */
static bool prepare(walk *w) {
    lehr_optimizer *optimizer = w->optimizer;
    lehr_context *context = optimizer->context;
    lehr_plan_buckets(optimizer);
    LEHR_EACH (p, optimizer->parameters) {
        if (lehr_failed(context) || (!p->weight->is_frozen && !lehr_ensure_state(optimizer, p)))
            break;
        for (int i = LEHR_FIRST_MOMENT; lehr_is_sharded(optimizer) && i < LEHR_STATE_COUNT; i++)
            if (p->state[i])
                lehr_memory_reserve(&w->gathered[i],
                                    optimizer->buckets.at[p->bucket].count *
                                        (int64_t)lehr_dtype_bytes(p->weight->dtype),
                                    0, &context->error);
    }
    return lehr_agree_on_error(context);
}

bool lehr_visit_optimizer_state(lehr_optimizer *optimizer, lehr_state_visitor *visit, void *user) {
    if (!optimizer)
        return false;
    if (!visit)
        return lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                         "visit_optimizer_state: the visitor is NULL; pass one");
    walk w = {optimizer, visit, user, .scratch = {.error = &optimizer->context->error}};
    const bool is_prepared = w.goes_on = prepare(&w);
    LEHR_EACH (p, optimizer->parameters)
        for (int i = 0; is_prepared && i < LEHR_STATE_COUNT; i++) {
            if (p->state[i] && i != LEHR_STEP_COUNT && lehr_is_sharded(optimizer))
                visit_pieces(&w, p, i);
            else if (p->state[i])
                visit_tensor(&w, p, i, p->state[i]);
        }
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        lehr_memory_release(&w.gathered[i]);
    lehr_arena_release(&w.scratch);
    return w.goes_on && !lehr_failed(optimizer->context);
}
