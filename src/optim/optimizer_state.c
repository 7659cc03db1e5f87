/* An optimizer's state tensors. With several ranks each holds a piece of them. */
#include <string.h>

#include "base/text.h"
#include "optim/optimizer.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"

lehr_tensor *lehr_state_of_piece(const lehr_optimizer *optimizer, const lehr_trained *p) {
    if (lehr_is_sharded(p->weight) || !lehr_splits_state(optimizer))
        return lehr_state_like(p->weight);
    return lehr_state_in_bucket(p->weight, p->offset, lehr_max(optimizer->buckets.at[p->bucket].shard, 1));
}

static double initial_value(const lehr_optimizer *optimizer, const lehr_trained *p, int state) {
    const lehr_tensor *setting = optimizer->groups.at[p->group].setting[LEHR_INITIAL_ACCUMULATOR_VALUE];
    return setting && state == LEHR_SECOND_MOMENT ? lehr_tensor_get(setting, 0) : 0;
}

bool lehr_ensure_state(lehr_optimizer *optimizer, lehr_trained *p) {
    const lehr_settings settings = lehr_settings_of(optimizer, p);
    for (int i = 0; i < LEHR_STATE_COUNT; i++) {
        if (p->state[i] || !lehr_rule_keeps(lehr_rule_for(optimizer, p), &settings, i))
            continue;
        p->state[i] = i == LEHR_STEP_COUNT ? lehr_state_tensor(optimizer->context, LEHR_I64, LEHR_SCALAR)
                                           : lehr_state_of_piece(optimizer, p);
        if (initial_value(optimizer, p, i) != 0)
            lehr_tensor_fill(p->state[i], initial_value(optimizer, p, i));
    }
    return !lehr_failed(optimizer->context);
}

void lehr_reset_optimizer_state(lehr_optimizer *optimizer) {
    LEHR_EACH (p, optimizer->parameters)
        for (int i = 0; i < LEHR_STATE_COUNT; i++)
            lehr_tensor_fill(p->state[i], initial_value(optimizer, p, i));
}

lehr_tensor *lehr_optimizer_state(lehr_optimizer *optimizer, const lehr_tensor *parameter, const char *name) {
    lehr_trained *p = optimizer ? lehr_find_trained(optimizer, "optimizer_state", parameter) : NULL;
    if (!p || !lehr_plan_buckets(optimizer))
        return NULL;
    if (lehr_splits_state(optimizer))
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "optimizer_state: this rank has only a part of it; use lehr_visit_optimizer_state, or whole_state");
    if (lehr_failed(optimizer->context) || !lehr_ensure_state(optimizer, p))
        return NULL;
    for (int i = 0; name && i < LEHR_STATE_COUNT; i++)
        if (p->state[i] && strcmp(name, lehr_rule_for(optimizer, p)->state_names[i]) == 0)
            return p->state[i];
    return NULL;
}

bool lehr_visit_local_state(lehr_optimizer *optimizer, lehr_state_visitor *visit, void *user) {
    lehr_arena scratch = {.error = &optimizer->context->error};
    bool goes_on = lehr_plan_buckets(optimizer);
    LEHR_EACH (p, optimizer->parameters) {
        goes_on = goes_on && (p->weight->is_frozen || lehr_ensure_state(optimizer, p));
        for (int i = 0; goes_on && i < LEHR_STATE_COUNT; i++) {
            if (!p->state[i])
                continue;
            const char *name = lehr_format(&scratch, "%s.%s", p->name, lehr_rule_for(optimizer, p)->state_names[i]);
            goes_on = !lehr_failed(optimizer->context) && visit(user, name, p->state[i], false);
        }
    }
    lehr_arena_release(&scratch);
    return goes_on;
}

/* Visiting it whole. */

typedef struct {
    const char *name;
    lehr_tensor *tensor;
} named_state;

typedef struct {
    lehr_arena arena;
    LEHR_LIST(named_state) states;
} state_list;

static bool list_state(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    state_list *list = user;
    return LEHR_PUSH(&list->arena, list->states, {lehr_arena_string(&list->arena, name), tensor});
}

/* A rank takes part in the gather even if its visitor has ended the walk. */
static bool visit_gathered(const named_state *state, bool goes_on, lehr_state_visitor *visit, void *user) {
    lehr_tensor *piece = state->tensor;
    lehr_tensor *whole = goes_on ? lehr_tensor_create(piece->context, piece->dtype, lehr_tensor_shape(piece)) : NULL;
    lehr_collect_into(whole, piece);
    goes_on = whole && !lehr_failed(piece->context) && visit(user, state->name, whole, false);
    const int64_t skipped = lehr_own_piece(piece).start * (int64_t)lehr_dtype_bytes(piece->dtype);
    if (whole && !lehr_failed(piece->context) && whole->count == lehr_tensor_count(piece))
        memcpy(lehr_tensor_for_writing(piece), (const char *)lehr_tensor_for_reading(whole) + skipped,
               (size_t)lehr_bytes_in(piece));
    lehr_tensor_destroy(whole);
    return goes_on;
}

bool lehr_visit_optimizer_state(lehr_optimizer *optimizer, lehr_state_visitor *visit, void *user) {
    if (!optimizer)
        return false;
    lehr_context *context = optimizer->context;
    if (!visit)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "visit_optimizer_state: the visitor is NULL; pass one");
    state_list list = {.arena.error = &context->error};
    if (lehr_visit_local_state(optimizer, list_state, &list) && lehr_splits_state(optimizer))
        lehr_reserve_staging(context);
    const bool is_prepared = lehr_agree_on_error(context);
    bool goes_on = is_prepared;
    for (int i = 0; is_prepared && i < list.states.count; i++) {
        const named_state *state = &list.states.at[i];
        goes_on = lehr_is_sharded(state->tensor) ? visit_gathered(state, goes_on, visit, user)
                                                 : goes_on && visit(user, state->name, state->tensor, false);
        goes_on = goes_on && !lehr_failed(context);
    }
    lehr_arena_release(&list.arena);
    return goes_on;
}
