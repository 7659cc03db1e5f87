/* The checks that keep weights and optimizer state finite. They close the gate before any update has run, so they work
 * from a bound on each gradient. Their vectors start with the last parameter: a NaN spreads towards the first layer,
 * and the error should name the parameter nearest to its cause. */
#include <float.h>
#include <math.h>

#include <lehr/dist.h>

#include "ops/magnitude.h"
#include "optim/descent.h"
#include "runtime/tensor.h"

/* Room for a momentum that adds up many gradients, and for the rounding of the bounds. */
static const double headroom = 1024;
/* Below this rate no run lasts long enough for the weights to add up to an overflow. */
static const double extreme_lr = 1e6;

typedef enum { GRADIENTS, WEIGHTS } operand;

/* An f64 vector, with 0 for a parameter that has no such value. */
static lehr_value magnitudes_of(const lehr_descent *step, operand which) {
    lehr_graph *g = step->g;
    LEHR_LIST(lehr_value) parts = {0};
    int zeros = 0;
    for (int i = step->optimizer->parameters.count - 1; i >= 0; i--) {
        const lehr_value x = which == WEIGHTS ? step->parameters[i].weight : step->parameters[i].grad;
        zeros += !lehr_has_value(x);
        if (zeros > 0 && (lehr_has_value(x) || i == 0)) {
            LEHR_PUSH(g->arena, parts, lehr_full(g, LEHR_SHAPE(lehr_fixed(zeros)), 0, LEHR_F64));
            zeros = 0;
        }
        if (lehr_has_value(x))
            LEHR_PUSH(g->arena, parts, lehr_reshape(g, lehr_emit_magnitude(g, x), LEHR_SHAPE(lehr_fixed(1))));
    }
    return lehr_cat(g, parts.at, parts.count, 0);
}

static void require_of_each(const lehr_descent *step, lehr_value ok, lehr_value subject, const char *what,
                            const char *remedy) {
    lehr_graph *g = step->g;
    const int count = step->optimizer->parameters.count;
    const char **names = LEHR_NEW(g->arena, const char *, count);
    lehr_require(g, ok, subject, what, remedy);
    if (lehr_stopped(g) || !names)
        return;
    for (int i = 0; i < count; i++)
        names[i] = step->optimizer->parameters.at[count - 1 - i].name;
    g->requirements.at[g->requirements.count - 1].names = names;
}

/* The dtype whose range all updates stay within. */
static lehr_dtype narrowest_dtype(const lehr_optimizer *optimizer) {
    LEHR_EACH (p, optimizer->parameters)
        if (p->weight->dtype != LEHR_F64)
            return LEHR_F32;
    return LEHR_F64;
}

static lehr_value range_of(const lehr_descent *step) {
    return lehr_constant(step->g, narrowest_dtype(step->optimizer) == LEHR_F64 ? DBL_MAX : FLT_MAX);
}

lehr_value lehr_gradient_magnitudes(const lehr_descent *step) { return magnitudes_of(step, GRADIENTS); }

void lehr_require_finite_gradients(const lehr_descent *step, lehr_value magnitudes) {
    require_of_each(step, lehr_le(step->g, magnitudes, range_of(step)), magnitudes, "the gradient is not finite",
                    "look for a root, a logarithm or a division at 0, also in the branch that a where does not take, "
                    "or lower the learning rate");
}

/* The most by which an update can multiply a gradient, but at least 1. */
static lehr_value largest_rate(const lehr_descent *step) {
    lehr_graph *g = step->g;
    lehr_value largest = lehr_full(g, (lehr_shape){0}, 1, LEHR_F64);
    LEHR_EACH (group, step->optimizer->groups) {
        lehr_value rate = lehr_input(g, group->setting[LEHR_LR]);
        if (group->rule->may_divide_by_eps) {
            const lehr_value eps =
                lehr_positive_eps(g, lehr_input(g, group->setting[LEHR_EPS]), narrowest_dtype(step->optimizer));
            rate = lehr_div(g, lehr_maximum(g, rate, lehr_constant(g, 1)), lehr_cast(g, eps, LEHR_F64));
        }
        largest = lehr_maximum(g, largest, rate);
    }
    return largest;
}

static bool squares_gradients(const lehr_optimizer *optimizer) {
    LEHR_EACH (group, optimizer->groups)
        if (group->rule->state_names[LEHR_SECOND_MOMENT])
            return true;
    return false;
}

/* The factor by which an update could multiply a weight, or 0 if the settings cannot take a weight far enough to
 * overflow. Only then are the weights themselves measured, which costs a pass over them. */
static double weight_growth(const lehr_optimizer *optimizer) {
    double growth = 0;
    for (int group = 0; group < optimizer->groups.count; group++) {
        const double lr = lehr_get_setting(optimizer, group, LEHR_LR);
        const double initial_lr = lehr_get_setting(optimizer, group, LEHR_INITIAL_LR);
        const double rate = isnan(initial_lr) ? lr : initial_lr > 0 ? lr / initial_lr : 1;
        const double decay = rate * lehr_get_setting(optimizer, group, LEHR_WEIGHT_DECAY);
        if (decay > 1 || lr > extreme_lr)
            growth = fmax(growth, 1 + decay);
    }
    return growth;
}

static lehr_value clipped(lehr_graph *g, lehr_value magnitudes, lehr_tensor *limit) {
    return lehr_tensor_get(limit, 0) > 0 ? lehr_minimum(g, magnitudes, lehr_input(g, limit)) : magnitudes;
}

void lehr_check_update(const lehr_descent *step, lehr_value magnitudes) {
    lehr_graph *g = step->g;
    const lehr_optimizer *optimizer = step->optimizer;
    lehr_value grad = lehr_has_value(step->scale) ? lehr_mul(g, magnitudes, lehr_abs(g, step->scale)) : magnitudes;
    lehr_value reach = lehr_maximum(g, magnitudes, grad); /* the sum over microbatches and ranks, and its mean */
    grad =
        lehr_maximum(g, clipped(g, clipped(g, grad, optimizer->max_norm), optimizer->max_value), lehr_constant(g, 1));
    lehr_value weight = lehr_times(g, lehr_mul(g, grad, largest_rate(step)), headroom);
    const double growth = weight_growth(optimizer);
    if (growth > 0) {
        const lehr_value own = magnitudes_of(step, WEIGHTS);
        const lehr_value old = optimizer->has_sharded_weights ? lehr_sum_over_ranks(g, own) : own;
        weight = lehr_add(g, weight, lehr_mul(g, old, lehr_number(g, growth)));
    }
    reach = lehr_maximum(g, reach, weight);
    if (squares_gradients(optimizer))
        reach = lehr_maximum(g, reach, lehr_mul(g, grad, grad));
    require_of_each(step, lehr_le(g, lehr_times(g, reach, 2), range_of(step)), reach, "the update could overflow",
                    "lower the learning rate, or clip the gradients");
}
