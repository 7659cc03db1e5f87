/* Records a training step's backward pass, and decides what its update is made from.
 *
 * Microbatches and ranks are treated alike. Each contributes the gradients of its loss's sum, and a tally: that sum,
 * its weight, whether a check failed, a 1 for each parameter that it used, and a bound on each gradient. The tallies
 * are added up. Their total decides the gate, and the update divides by its weight. */
#include <lehr/dist.h>

#include "optim/descent.h"
#include "runtime/tensor.h"

enum { SUM, WEIGHT, FAILURES, FIRST_USE };

static void require_finite(lehr_graph *g, lehr_value loss) {
    lehr_require(g, lehr_isfinite(g, loss), loss, "the loss is not finite",
                 "lower the learning rate, or look for NaN and infinity in the batch");
}

static lehr_value entry(lehr_graph *g, lehr_value tally, int position) {
    return lehr_reshape(g, lehr_narrow(g, tally, 0, lehr_fixed(position), lehr_fixed(1)), (lehr_shape){0});
}

static lehr_value is_counted(lehr_graph *g, lehr_value tally, int parameter) {
    const lehr_value uses = entry(g, tally, FIRST_USE + parameter);
    return lehr_gt(g, uses, lehr_constant(g, 0));
}

static bool begin_step(lehr_descent *step, lehr_graph *g, lehr_optimizer *optimizer, const char *op) {
    if (!optimizer)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the optimizer is NULL; check the call that made it");
    if (lehr_stopped(g) || !optimizer || !lehr_plan_buckets(optimizer))
        return false;
    *step = (lehr_descent){g, optimizer, .parameters = LEHR_NEW(g->arena, lehr_stepped, optimizer->parameters.count)};
    for (int i = 0; step->parameters && i < optimizer->parameters.count; i++)
        if (!optimizer->parameters.at[i].weight->is_frozen)
            step->parameters[i].weight = lehr_input(g, optimizer->parameters.at[i].weight);
    return !lehr_stopped(g) && step->parameters;
}

static bool uses(const lehr_descent *step, lehr_value loss, int parameter) {
    const lehr_value weight = step->parameters[parameter].weight;
    return lehr_has_value(weight) && lehr_has_grad(step->g, loss, weight);
}

static void differentiate(lehr_descent *step, lehr_value loss, const char *op) {
    lehr_graph *g = step->g;
    for (int i = 0; i < step->optimizer->parameters.count; i++) {
        const lehr_tensor *weight = step->optimizer->parameters.at[i].weight;
        if (!weight->is_frozen && lehr_is_assigned(weight) && lehr_has_grad(g, loss, weight->recorded.input))
            lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                        "a parameter was assigned after the loss had read it; assign it before the forward pass, or "
                        "after this call");
        if (uses(step, loss, i))
            step->parameters[i].grad = lehr_grad(g, loss, step->parameters[i].weight);
    }
}

static lehr_value as_entry(lehr_graph *g, lehr_value scalar) {
    return lehr_reshape(g, lehr_cast(g, lehr_detach(g, scalar), LEHR_F64), LEHR_SHAPE(lehr_fixed(1)));
}

/* This batch's tally, added to that of the microbatches before it. */
static lehr_value own_tally(const lehr_descent *step, lehr_score loss, lehr_value has_failed, lehr_value magnitudes) {
    lehr_graph *g = step->g;
    const int count = step->optimizer->parameters.count;
    LEHR_LIST(lehr_value) parts = {0};
    LEHR_PUSH(g->arena, parts, as_entry(g, loss.sum));
    LEHR_PUSH(g->arena, parts, as_entry(g, loss.weight));
    LEHR_PUSH(g->arena, parts, as_entry(g, has_failed));
    for (int first = 0, end = 0; first < count; first = end) {
        const bool is_used = uses(step, loss.sum, first);
        while (end < count && uses(step, loss.sum, end) == is_used)
            end++;
        LEHR_PUSH(g->arena, parts, lehr_full(g, LEHR_SHAPE(lehr_fixed(end - first)), is_used, LEHR_F64));
    }
    LEHR_PUSH(g->arena, parts, magnitudes);
    const lehr_value tally = lehr_cat(g, parts.at, parts.count, 0);
    return step->optimizer->pending ? lehr_add(g, tally, lehr_input(g, step->optimizer->pending)) : tally;
}

/* An accumulator is never cleared. Its contents are ignored unless the pending tally counts a use of the parameter. */
static void add_accumulated(lehr_descent *step, int parameter) {
    lehr_graph *g = step->g;
    lehr_stepped *s = &step->parameters[parameter];
    const lehr_value stored = lehr_input(g, step->optimizer->parameters.at[parameter].accumulated);
    const lehr_value counts = is_counted(g, lehr_input(g, step->optimizer->pending), parameter);
    const lehr_value earlier = lehr_where(g, counts, stored, lehr_constant(g, 0));
    s->grad = lehr_has_value(s->grad) ? lehr_add(g, earlier, s->grad) : earlier;
}

static bool check_score(lehr_graph *g, const char *op, lehr_score loss) {
    const lehr_type *sum = lehr_type_of(g, loss.sum), *weight = lehr_type_of(g, loss.weight);
    if (lehr_long_axes(sum) || lehr_long_axes(weight))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the loss is %s and its weight %s; reduce each to a scalar",
                    lehr_type_text(g, sum), lehr_type_text(g, weight));
    return !lehr_stopped(g);
}

void lehr_accumulate(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss) {
    lehr_descent step;
    if (!begin_step(&step, g, optimizer, "accumulate") || !check_score(g, "accumulate", loss))
        return;
    if (!optimizer->pending)
        optimizer->pending =
            lehr_state_tensor(g->context, LEHR_F64, LEHR_INTS(FIRST_USE + 2 * optimizer->parameters.count));
    require_finite(g, loss.sum);
    differentiate(&step, loss.sum, "accumulate");
    const lehr_value magnitudes = lehr_check_gradients(&step);
    for (int i = 0; i < optimizer->parameters.count; i++) {
        lehr_trained *p = &optimizer->parameters.at[i];
        if (!lehr_has_value(step.parameters[i].grad))
            continue;
        if (!p->accumulated)
            p->accumulated = lehr_state_tensor(g->context, p->weight->dtype, lehr_tensor_shape(p->weight));
        add_accumulated(&step, i);
        lehr_assign(g, p->accumulated, step.parameters[i].grad);
    }
    lehr_assign(g, optimizer->pending, own_tally(&step, loss, lehr_constant(g, 0), magnitudes));
}

static lehr_value any_check_fails(lehr_graph *g) {
    lehr_value fails = lehr_full(g, (lehr_shape){0}, 0, LEHR_BOOL);
    LEHR_EACH (requirement, g->requirements)
        fails = lehr_logical_or(g, fails, lehr_ne(g, requirement->position->out, lehr_integer(g, INT64_MAX)));
    return fails;
}

static lehr_value tally_of_all_ranks(const lehr_descent *step, lehr_score loss, lehr_value magnitudes) {
    lehr_graph *g = step->g;
    if (g->rank_count == 1)
        return own_tally(step, loss, lehr_constant(g, 0), magnitudes);
    const lehr_value tally = lehr_sum_over_ranks(g, own_tally(step, loss, any_check_fails(g), magnitudes));
    const lehr_value failures = entry(g, tally, FAILURES);
    lehr_require(g, lehr_eq(g, failures, lehr_constant(g, 0)), failures, "ranks refused the step", "see their errors");
    if (!lehr_stopped(g))
        g->requirements.at[g->requirements.count - 1].is_of_any_rank = true;
    return tally;
}

static lehr_value minimize_with_others(lehr_descent *step, lehr_score loss) {
    lehr_graph *g = step->g;
    lehr_optimizer *optimizer = step->optimizer;
    const int count = optimizer->parameters.count;
    require_finite(g, loss.sum);
    differentiate(step, loss.sum, "minimize");
    const lehr_value magnitudes = lehr_check_gradients(step);
    for (int i = 0; i < count; i++)
        if (lehr_has_value(step->parameters[i].weight) && optimizer->parameters.at[i].accumulated)
            add_accumulated(step, i);
    /* Transfers keep their order, and the tally needs all of the backward pass. So the gradients go first. */
    if (g->rank_count > 1)
        lehr_reduce_scatter(step);

    const lehr_value tally = tally_of_all_ranks(step, loss, magnitudes), weight = entry(g, tally, WEIGHT);
    const lehr_value mean = lehr_div(g, entry(g, tally, SUM), weight);
    require_finite(g, mean);
    step->scale = lehr_div(g, lehr_constant(g, 1), weight);
    lehr_check_update(step, lehr_narrow(g, tally, 0, lehr_fixed(FIRST_USE + count), lehr_fixed(count)));
    for (int i = 0; i < count; i++)
        if (!uses(step, loss.sum, i))
            step->parameters[i].is_used = is_counted(g, tally, i);
    if (optimizer->pending)
        lehr_assign(g, optimizer->pending, lehr_full_like(g, tally, 0));
    if (g->rank_count == 1) {
        lehr_update_all(step);
    } else {
        lehr_update_and_gather(step);
        g->agreed_requirements = g->requirements.count;
    }
    return lehr_is_float(lehr_dtype_of(g, loss.sum)) ? lehr_cast(g, mean, lehr_dtype_of(g, loss.sum)) : mean;
}

static bool has_others(const lehr_descent *step) { return step->g->rank_count > 1 || step->optimizer->pending; }

static lehr_value minimize_alone(lehr_descent *step, lehr_value loss) {
    require_finite(step->g, loss);
    differentiate(step, loss, "minimize");
    lehr_check_update(step, lehr_check_gradients(step));
    lehr_update_all(step);
    return loss;
}

lehr_value lehr_minimize_score(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss) {
    lehr_descent step;
    if (!begin_step(&step, g, optimizer, "minimize") || !check_score(g, "minimize", loss))
        return LEHR_NO_VALUE;
    if (has_others(&step))
        return minimize_with_others(&step, loss);
    const lehr_value weight = lehr_detach(g, loss.weight);
    return minimize_alone(&step, lehr_div(g, loss.sum,
                                          lehr_is_float(lehr_dtype_of(g, loss.sum))
                                              ? lehr_cast(g, weight, lehr_dtype_of(g, loss.sum))
                                              : weight));
}

void lehr_minimize(lehr_graph *g, lehr_optimizer *optimizer, lehr_value loss) {
    lehr_descent step;
    if (!begin_step(&step, g, optimizer, "minimize"))
        return;
    if (!has_others(&step)) {
        minimize_alone(&step, loss);
        return;
    }
    const lehr_score score = {loss, lehr_constant(g, 1)};
    if (check_score(g, "minimize", score))
        minimize_with_others(&step, score);
}
