/* Records a training step's backward pass, and decides what its update is made from.
 *
 * Microbatches and ranks are treated alike. Each contributes the gradients of its loss's sum, and a tally; see tally.c.
 * A rank usually adds up its own microbatches, and the ranks exchange once a step. Two things make them exchange in
 * each microbatch: a sharded weight, whose gradient no rank has room to keep, and rank_invariant. */
#include <lehr/dist.h>

#include "ops/transfer.h"
#include "optim/descent.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

static void require_finite(lehr_graph *g, lehr_value loss) {
    lehr_require(g, lehr_isfinite(g, loss), loss, "the loss is not finite",
                 "lower the learning rate, or look for NaN and infinity in the batch");
}

static bool begin_step(lehr_descent *step, lehr_graph *g, lehr_optimizer *optimizer, const char *op) {
    if (!optimizer)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the optimizer is NULL; check the call that made it");
    if (lehr_stopped(g) || !optimizer || !lehr_plan_buckets(optimizer))
        return false;
    *step = (lehr_descent){g, optimizer, .parameters = LEHR_NEW(g->arena, lehr_stepped, optimizer->parameters.count)};
    for (int i = 0; step->parameters && i < optimizer->parameters.count; i++)
        if (!optimizer->parameters.at[i].weight->is_frozen)
            step->parameters[i].weight = lehr_local_input(g, optimizer->parameters.at[i].weight);
    return !lehr_stopped(g) && step->parameters;
}

/* A sharded weight's gradient is that of all ranks, for this rank's piece: summed, or with a row for each rank. */
static lehr_value gradient_of(const lehr_descent *step, lehr_value loss, int parameter) {
    const lehr_tensor *weight = step->optimizer->parameters.at[parameter].weight;
    const bool wants_rows = lehr_is_sharded(weight) && step->optimizer->exchange.rank_invariant;
    const lehr_node *whole = wants_rows ? lehr_node_of(step->g, weight->recorded.whole) : NULL;
    return lehr_grad(step->g, loss, whole ? whole->in[0]->out : step->parameters[parameter].weight);
}

static void differentiate(lehr_descent *step, lehr_value loss, const char *op) {
    lehr_graph *g = step->g;
    require_finite(g, loss);
    for (int i = 0; i < step->optimizer->parameters.count; i++) {
        const lehr_tensor *weight = step->optimizer->parameters.at[i].weight;
        lehr_stepped *s = &step->parameters[i];
        if (!weight->is_frozen && lehr_is_assigned(weight) && lehr_has_grad(g, loss, weight->recorded.input))
            lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                        "a parameter was assigned after the loss had read it; assign it before the forward pass, or "
                        "after this call");
        s->has_own_grad = lehr_has_value(s->weight) && lehr_has_grad(g, loss, s->weight);
        if (s->has_own_grad)
            s->grad = gradient_of(step, loss, i);
    }
}

static bool check_score(lehr_graph *g, const char *op, lehr_score loss) {
    const lehr_type *sum = lehr_type_of(g, loss.sum), *weight = lehr_type_of(g, loss.weight);
    if (lehr_long_axes(sum) || lehr_long_axes(weight))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the loss is %s and its weight %s; reduce each to a scalar",
                    lehr_type_text(g, sum), lehr_type_text(g, weight));
    return !lehr_stopped(g);
}

/* Accumulators. */

/* An accumulator is never cleared. Its contents are ignored unless the pending tally counts a use of the parameter. */
static lehr_value accumulated(const lehr_descent *step, int parameter) {
    lehr_graph *g = step->g;
    lehr_trained *p = &step->optimizer->parameters.at[parameter];
    if (!p->accumulated)
        p->accumulated = step->optimizer->exchange.rank_invariant ? lehr_state_of_piece(step->optimizer, p)
                                                                  : lehr_state_like(p->weight);
    const lehr_value stored = lehr_local_input(g, p->accumulated);
    const lehr_value counts = lehr_tally_counts_use(g, lehr_pending_tally(step), parameter);
    return lehr_where(g, counts, stored, lehr_constant(g, 0));
}

static void add_accumulated(lehr_descent *step, int parameter) {
    lehr_stepped *s = &step->parameters[parameter];
    const lehr_value earlier = accumulated(step, parameter);
    s->grad = lehr_has_value(s->grad) ? lehr_add(step->g, earlier, s->grad) : earlier;
}

static void add_all_accumulated(lehr_descent *step) {
    for (int i = 0; i < step->optimizer->parameters.count; i++)
        if (lehr_has_value(step->parameters[i].weight) && step->optimizer->parameters.at[i].accumulated)
            add_accumulated(step, i);
}

/* Tallies. */

/* With sharded weights a gradient holds other ranks' numbers. It is then checked after their own checks are known, so
 * that the error names the cause. */
static lehr_value measure_gradients(const lehr_descent *step) {
    const lehr_value magnitudes = lehr_gradient_magnitudes(step);
    if (!step->optimizer->has_sharded_weights)
        lehr_require_finite_gradients(step, magnitudes);
    return magnitudes;
}

static lehr_value with_pending(const lehr_descent *step, lehr_value tally) {
    return step->optimizer->pending ? lehr_add(step->g, tally, lehr_pending_tally(step)) : tally;
}

static lehr_value total_of_ranks(const lehr_descent *step, lehr_value tally) {
    tally = lehr_sum_over_ranks(step->g, tally);
    lehr_require_no_failure(step->g, tally);
    if (step->optimizer->has_sharded_weights)
        lehr_require_finite_gradients(step, lehr_tally_magnitudes(step, tally));
    return tally;
}

/* Microbatches. */

/* ((total + row 0) + row 1) + ... */
static lehr_value add_in_order(lehr_graph *g, lehr_value total, lehr_value rows) {
    for (int rank = 0; rank < g->rank_count; rank++)
        total = lehr_add(g, total, lehr_flatten(g, lehr_narrow(g, rows, 0, lehr_fixed(rank), lehr_fixed(1)), 0, 1));
    return total;
}

/* The ranks hold consecutive microbatches, and each adds their gradients one by one to its piece of the running total.
 * So every sum is that of one process. A total starts as +0 and so is never -0: an empty microbatch changes no bit. */
static void accumulate_in_order(lehr_descent *step, lehr_score loss) {
    lehr_graph *g = step->g;
    lehr_reduce_scatter(step);
    for (int i = 0; i < step->optimizer->parameters.count; i++) {
        lehr_stepped *s = &step->parameters[i];
        s->grad = lehr_has_value(s->weight) && lehr_has_value(s->grad) ? add_in_order(g, accumulated(step, i), s->grad)
                                                                       : LEHR_NO_VALUE;
        if (lehr_has_value(s->grad))
            lehr_local_assign(g, step->optimizer->parameters.at[i].accumulated, s->grad);
    }
    const lehr_value rows = lehr_stack_ranks(g, lehr_own_tally(step, loss, lehr_gradient_magnitudes(step), true));
    const lehr_value tally = add_in_order(g, lehr_pending_tally(step), rows);
    lehr_require_no_failure(g, tally);
    lehr_require_finite_gradients(step, lehr_tally_magnitudes(step, tally));
    lehr_assign(g, step->optimizer->pending, tally);
}

static void accumulate_own(lehr_descent *step, lehr_score loss) {
    const lehr_optimizer *optimizer = step->optimizer;
    const lehr_value pending = lehr_pending_tally(step), magnitudes = measure_gradients(step);
    for (int i = 0; i < optimizer->parameters.count; i++)
        if (step->parameters[i].has_own_grad) {
            add_accumulated(step, i);
            lehr_local_assign(step->g, optimizer->parameters.at[i].accumulated, step->parameters[i].grad);
        }
    const lehr_value own = lehr_own_tally(step, loss, magnitudes, optimizer->has_sharded_weights);
    if (optimizer->has_sharded_weights) /* the others have this rank's gradients, so all refuse them or none does */
        total_of_ranks(step, own);
    lehr_assign(step->g, optimizer->pending, lehr_add(step->g, own, pending));
}

bool lehr_exchanges_each_microbatch(const lehr_optimizer *optimizer) {
    return optimizer->has_sharded_weights || optimizer->exchange.rank_invariant;
}

static void accumulate(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss, const char *op) {
    lehr_descent step;
    if (!begin_step(&step, g, optimizer, op) || !check_score(g, op, loss))
        return;
    differentiate(&step, loss.sum, op);
    (optimizer->exchange.rank_invariant ? accumulate_in_order : accumulate_own)(&step, loss);
    if (lehr_exchanges_each_microbatch(optimizer))
        g->agreed_requirements = g->requirements.count;
}

void lehr_accumulate(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss) {
    accumulate(g, optimizer, loss, "accumulate");
}

/* Updates. */

/* From the gradients of all microbatches and ranks, and their tally. Gives the mean loss, in f64. */
static lehr_value update(lehr_descent *step, lehr_value tally) {
    lehr_graph *g = step->g;
    lehr_optimizer *optimizer = step->optimizer;
    const lehr_score total = lehr_tally_score(g, tally);
    const lehr_value mean = lehr_div(g, total.sum, total.weight);
    require_finite(g, mean);
    step->scale = lehr_div(g, lehr_constant(g, 1), total.weight);
    lehr_check_update(step, lehr_tally_magnitudes(step, tally));
    for (int i = 0; i < optimizer->parameters.count; i++)
        if (!step->parameters[i].has_own_grad)
            step->parameters[i].is_used = lehr_tally_counts_use(g, tally, i);
    if (optimizer->pending)
        lehr_assign(g, optimizer->pending, lehr_full_like(g, tally, 0));
    if (lehr_exchanges(optimizer)) {
        lehr_update_and_gather(step);
        g->agreed_requirements = g->requirements.count;
    } else {
        lehr_update_all(step);
    }
    return mean;
}

lehr_value lehr_update_from_accumulated(lehr_graph *g, lehr_optimizer *optimizer) {
    lehr_descent step;
    if (!begin_step(&step, g, optimizer, "minimize"))
        return LEHR_NO_VALUE;
    add_all_accumulated(&step);
    return update(&step, lehr_pending_tally(&step));
}

static lehr_value exchange_and_update(lehr_descent *step, lehr_score loss) {
    const bool has_ranks = step->g->rank_count > 1;
    differentiate(step, loss.sum, "minimize");
    const lehr_value magnitudes = measure_gradients(step);
    add_all_accumulated(step);
    /* Transfers keep their order, and the tally needs all of the backward pass. So the gradients go first. */
    if (has_ranks)
        lehr_reduce_scatter(step);
    const lehr_value tally = with_pending(step, lehr_own_tally(step, loss, magnitudes, has_ranks));
    return update(step, has_ranks ? total_of_ranks(step, tally) : tally);
}

static lehr_value minimize_with_others(lehr_descent *step, lehr_score loss) {
    lehr_graph *g = step->g;
    const bool is_invariant = step->optimizer->exchange.rank_invariant;
    if (is_invariant)
        accumulate(g, step->optimizer, loss, "minimize");
    const lehr_value mean =
        is_invariant ? lehr_update_from_accumulated(g, step->optimizer) : exchange_and_update(step, loss);
    return lehr_is_float(lehr_dtype_of(g, loss.sum)) ? lehr_cast(g, mean, lehr_dtype_of(g, loss.sum)) : mean;
}

static bool has_others(const lehr_descent *step) { return lehr_exchanges(step->optimizer) || step->optimizer->pending; }

static lehr_value minimize_alone(lehr_descent *step, lehr_value loss) {
    differentiate(step, loss, "minimize");
    lehr_check_update(step, measure_gradients(step));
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
