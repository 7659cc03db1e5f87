/* Clipping by the gradients' joint norm. */
#include <float.h>
#include <math.h>

#include <lehr/dist.h>

#include "ops/magnitude.h"
#include "ops/transfer.h"
#include "optim/descent.h"
#include "runtime/tensor.h"

static lehr_value norm_of(const lehr_descent *step) {
    lehr_graph *g = step->g;
    lehr_value squares = lehr_full(g, (lehr_shape){0}, 0, LEHR_F64);
    for (int i = 0; i < step->optimizer->parameters.count; i++)
        if (lehr_has_value(step->parameters[i].grad)) {
            const lehr_value grad = lehr_scaled(g, step->parameters[i].grad, step->scale);
            squares = lehr_add(g, squares,
                               lehr_cast(g, lehr_sum(g, lehr_mul(g, grad, grad), LEHR_ALL_AXES, false), LEHR_F64));
        }
    return lehr_sqrt(g, lehr_splits_state(step->optimizer) ? lehr_sum_over_ranks(g, lehr_detach(g, squares)) : squares);
}

/* Of all gradients on all ranks, and never 0. */
static lehr_value largest_magnitude(const lehr_descent *step) {
    lehr_graph *g = step->g;
    lehr_value largest = lehr_full(g, LEHR_SHAPE(lehr_fixed(1)), DBL_MIN, LEHR_F64);
    for (int i = 0; i < step->optimizer->parameters.count; i++)
        if (lehr_has_value(step->parameters[i].grad))
            largest = lehr_maximum(g, largest, lehr_emit_largest_magnitude(g, step->parameters[i].grad, 0));
    return lehr_amax(g, lehr_stack_ranks(g, lehr_detach(g, largest)), LEHR_ALL_AXES, false);
}

/* The largest power of two of which the parameters' elements can each add twice that to an i64. */
static double radix_for(const lehr_optimizer *optimizer) {
    double count = 1;
    LEHR_EACH (p, optimizer->parameters)
        count += (double)lehr_tensor_count(p->weight);
    return exp2(61 - ceil(log2(count)));
}

/* A sum of integers is the same however the ranks divide its terms. So each square is written in fixed point, relative
 * to the largest, as two digits of some 30 bits. */
static lehr_value invariant_norm_of(const lehr_descent *step) {
    lehr_graph *g = step->g;
    const double radix = radix_for(step->optimizer);
    const lehr_value largest = largest_magnitude(step), unit = lehr_div(g, lehr_constant(g, 1), largest);
    lehr_value sums[2];
    sums[0] = sums[1] = lehr_full(g, LEHR_SHAPE(lehr_fixed(1)), 0, LEHR_I64);
    for (int i = 0; i < step->optimizer->parameters.count; i++) {
        if (!lehr_has_value(step->parameters[i].grad))
            continue;
        const lehr_value share = lehr_mul(g, lehr_cast(g, step->parameters[i].grad, LEHR_F64), unit);
        const lehr_value is_finite = lehr_isfinite(g, share); /* or else the gate is closed */
        const lehr_value square = lehr_mul(g, share, share);
        lehr_value rest = lehr_where(g, is_finite, square, lehr_constant(g, 0));
        for (int place = 0; place < LEHR_LENGTH(sums); place++) {
            rest = lehr_times(g, rest, radix);
            const lehr_value digit = lehr_cast(g, rest, LEHR_I64);
            sums[place] = lehr_add(g, sums[place], lehr_sum(g, digit, LEHR_ALL_AXES, false));
            rest = lehr_sub(g, rest, lehr_cast(g, digit, LEHR_F64));
        }
    }
    const lehr_value digits = lehr_cast(g, lehr_sum_over_ranks(g, lehr_cat(g, sums, LEHR_LENGTH(sums), 0)), LEHR_F64);
    lehr_value squares = lehr_constant(g, 0);
    for (int place = LEHR_LENGTH(sums) - 1; place >= 0; place--)
        squares =
            lehr_times(g, lehr_add(g, squares, lehr_narrow(g, digits, 0, lehr_fixed(place), lehr_fixed(1))), 1 / radix);
    const lehr_value relative = lehr_sqrt(g, lehr_reshape(g, squares, (lehr_shape){0}));
    return lehr_mul(g, relative, lehr_abs(g, lehr_mul(g, largest, step->scale)));
}

void lehr_clip_by_norm(lehr_descent *step) {
    lehr_graph *g = step->g;
    const lehr_optimizer *optimizer = step->optimizer;
    if (!(lehr_tensor_get(optimizer->max_norm, 0) > 0))
        return;
    const lehr_value norm = optimizer->exchange.rank_invariant ? invariant_norm_of(step) : norm_of(step);
    lehr_require(g, lehr_isfinite(g, norm), norm, "the gradients' norm is not finite",
                 "lower the learning rate, or scale the inputs down");
    lehr_assign(g, optimizer->norm, norm);
    const lehr_value limit = lehr_as_number(g, lehr_input(g, optimizer->max_norm));
    const lehr_value share = lehr_div(g, limit, lehr_add(g, norm, lehr_constant(g, 1e-6)));
    step->scale = lehr_scaled(g, lehr_minimum(g, share, lehr_constant(g, 1)), step->scale);
}
