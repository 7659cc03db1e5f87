/* From gradients to new weights: clipping by value, the optimizer's rule, and leaving unused parameters alone. */
#include "optim/descent.h"
#include "runtime/recording.h"
#include "runtime/sharding.h"

static lehr_value number_in(lehr_graph *g, lehr_tensor *number) { return lehr_as_number(g, lehr_input(g, number)); }

/* A parameter of 16 bits is updated in f32, like its state, and rounded once. */
static lehr_value widened(lehr_graph *g, lehr_value x) {
    return lehr_has_value(x) && lehr_is_half(lehr_dtype_of(g, x)) ? lehr_cast(g, x, LEHR_F32) : x;
}

/* The gate's bounds are too loose for the short range of f16, so a number stops at its end rather than overflow. */
static lehr_value narrowed(lehr_graph *g, lehr_value x, lehr_value like) {
    if (!lehr_has_value(x) || !lehr_is_half(lehr_dtype_of(g, like)))
        return x;
    if (lehr_dtype_of(g, like) == LEHR_F16) {
        const double largest = 65504;
        x = lehr_minimum(g, x, lehr_constant(g, largest));
        x = lehr_maximum(g, x, lehr_constant(g, -largest));
    }
    return lehr_cast(g, x, lehr_dtype_of(g, like));
}

static void apply_rule(lehr_graph *g, const lehr_update_rule *rule, lehr_update *u) {
    const lehr_update old = *u;
    u->weight = widened(g, u->weight);
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        u->state[i] = widened(g, u->state[i]);
    rule->update(g, u);
    u->weight = narrowed(g, u->weight, old.weight);
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        u->state[i] = narrowed(g, u->state[i], old.state[i]);
}

lehr_value lehr_scaled(lehr_graph *g, lehr_value x, lehr_value factor) {
    x = widened(g, x);
    return lehr_has_value(factor) ? lehr_mul(g, x, lehr_cast(g, factor, lehr_dtype_of(g, x))) : x;
}

static lehr_value final_grad(const lehr_descent *step, lehr_value grad) {
    lehr_graph *g = step->g;
    grad = lehr_scaled(g, grad, step->scale);
    if (lehr_tensor_get(step->optimizer->max_value, 0) == 0)
        return grad;
    const lehr_value limit = lehr_cast(g, number_in(g, step->optimizer->max_value), lehr_dtype_of(g, grad));
    const lehr_value below = lehr_minimum(g, grad, limit);
    return lehr_maximum(g, below, lehr_neg(g, limit));
}

static lehr_value if_used(lehr_graph *g, const lehr_stepped *s, lehr_value new, lehr_value old) {
    return lehr_has_value(s->is_used) ? lehr_where(g, s->is_used, new, old) : new;
}

/* How many of the parameter's elements each rank updates; 0 if each updates all. */
static int64_t shard_of(const lehr_optimizer *optimizer, const lehr_trained *p) {
    if (lehr_is_sharded(p->weight))
        return p->weight->sharding.shard;
    return lehr_splits_state(optimizer) ? optimizer->buckets.at[p->bucket].shard : 0;
}

void lehr_update_parameter(lehr_descent *step, int parameter) {
    lehr_graph *g = step->g;
    lehr_optimizer *optimizer = step->optimizer;
    lehr_trained *p = &optimizer->parameters.at[parameter];
    const lehr_group *group = &optimizer->groups.at[p->group];
    lehr_stepped *s = &step->parameters[parameter];
    if (!lehr_ensure_state(optimizer, p))
        return;
    lehr_update u = {lehr_settings_of(optimizer, p), .weight = s->weight, .shape = lehr_tensor_shape(p->weight),
                     .shard = shard_of(optimizer, p)};
    const bool has_elements = lehr_has_value(s->grad); /* a rank with no piece of it still counts its updates */
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        if ((has_elements || i == LEHR_STEP_COUNT) && lehr_rule_keeps(group->rule, &u.settings, i))
            u.state[i] = lehr_local_input(g, p->state[i]);
    const lehr_update old = u;
    if (lehr_has_value(u.state[LEHR_STEP_COUNT]))
        u.state[LEHR_STEP_COUNT] = lehr_add(g, u.state[LEHR_STEP_COUNT], lehr_integer(g, 1));
    if (has_elements) {
        for (int i = 0; i < LEHR_NUMBER_COUNT; i++)
            if (group->setting[i])
                u.numbers[i] = number_in(g, group->setting[i]);
        u.grad = final_grad(step, s->grad);
        if (lehr_is_on(&u.settings, LEHR_MAXIMIZE))
            u.grad = lehr_neg(g, u.grad);
        apply_rule(g, group->rule, &u);
        s->weight = if_used(g, s, u.weight, old.weight);
    } else if (group->rule->join_transfers) {
        group->rule->join_transfers(g, &u);
    }
    for (int i = 0; i < LEHR_STATE_COUNT; i++)
        if (lehr_has_value(u.state[i]))
            lehr_local_assign(g, p->state[i], if_used(g, s, u.state[i], old.state[i]));
}

void lehr_update_all(lehr_descent *step) {
    lehr_clip_by_norm(step);
    for (int i = 0; i < step->optimizer->parameters.count; i++)
        if (lehr_has_value(step->parameters[i].grad)) {
            lehr_update_parameter(step, i);
            lehr_assign(step->g, step->optimizer->parameters.at[i].weight, step->parameters[i].weight);
        }
}
