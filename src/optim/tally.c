/* The tally of a batch: its loss's sum and weight, whether a check failed, a 1 for each parameter that it used, and a
 * bound on each gradient. Microbatches and ranks add theirs up. The total decides the gate, and the update divides by
 * its weight. */
#include <lehr/dist.h>

#include "optim/descent.h"

enum { SUM, WEIGHT, FAILURES, FIRST_USE };

static lehr_value entry(lehr_graph *g, lehr_value tally, int position) {
    return lehr_reshape(g, lehr_narrow(g, tally, 0, lehr_fixed(position), lehr_fixed(1)), (lehr_shape){0});
}

lehr_score lehr_tally_score(lehr_graph *g, lehr_value tally) {
    const lehr_value sum = entry(g, tally, SUM);
    return (lehr_score){sum, entry(g, tally, WEIGHT)};
}

lehr_value lehr_tally_counts_use(lehr_graph *g, lehr_value tally, int parameter) {
    const lehr_value uses = entry(g, tally, FIRST_USE + parameter);
    return lehr_gt(g, uses, lehr_constant(g, 0));
}

lehr_value lehr_tally_magnitudes(const lehr_descent *step, lehr_value tally) {
    const int count = step->optimizer->parameters.count;
    return lehr_narrow(step->g, tally, 0, lehr_fixed(FIRST_USE + count), lehr_fixed(count));
}

lehr_value lehr_pending_tally(const lehr_descent *step) {
    lehr_optimizer *optimizer = step->optimizer;
    if (!optimizer->pending)
        optimizer->pending =
            lehr_state_tensor(optimizer->context, LEHR_F64, LEHR_INTS(FIRST_USE + 2 * optimizer->parameters.count));
    return lehr_input(step->g, optimizer->pending);
}

static lehr_value as_entry(lehr_graph *g, lehr_value scalar) {
    return lehr_reshape(g, lehr_cast(g, lehr_detach(g, scalar), LEHR_F64), LEHR_SHAPE(lehr_fixed(1)));
}

static lehr_value any_check_fails(lehr_graph *g) {
    lehr_value fails = lehr_full(g, (lehr_shape){0}, 0, LEHR_BOOL);
    LEHR_EACH (requirement, g->requirements)
        fails = lehr_logical_or(g, fails, lehr_ne(g, requirement->position->out, lehr_integer(g, INT64_MAX)));
    return fails;
}

lehr_value lehr_own_tally(const lehr_descent *step, lehr_score loss, lehr_value magnitudes, bool is_for_all_ranks) {
    lehr_graph *g = step->g;
    const int count = step->optimizer->parameters.count;
    LEHR_LIST(lehr_value) parts = {0};
    LEHR_PUSH(g->arena, parts, as_entry(g, loss.sum));
    LEHR_PUSH(g->arena, parts, as_entry(g, loss.weight));
    LEHR_PUSH(g->arena, parts, as_entry(g, is_for_all_ranks ? any_check_fails(g) : lehr_constant(g, 0)));
    for (int first = 0, end = 0; first < count; first = end) {
        const bool is_used = step->parameters[first].has_own_grad;
        while (end < count && step->parameters[end].has_own_grad == is_used)
            end++;
        LEHR_PUSH(g->arena, parts, lehr_full(g, LEHR_SHAPE(lehr_fixed(end - first)), is_used, LEHR_F64));
    }
    LEHR_PUSH(g->arena, parts, magnitudes);
    return lehr_cat(g, parts.at, parts.count, 0);
}

void lehr_require_no_failure(lehr_graph *g, lehr_value tally) {
    const lehr_value failures = entry(g, tally, FAILURES);
    lehr_require(g, lehr_eq(g, failures, lehr_constant(g, 0)), failures, "ranks refused the step", "see their errors");
    if (!lehr_stopped(g))
        g->requirements.at[g->requirements.count - 1].is_of_any_rank = true;
}
