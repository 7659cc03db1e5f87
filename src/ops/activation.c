/* Activations that are made of other pointwise functions. */
#include <math.h>

#include "ops/checks.h"

static lehr_value plus(lehr_graph *g, lehr_value x, double term) { return lehr_add(g, x, lehr_full_like(g, x, term)); }
static lehr_value is_positive(lehr_graph *g, lehr_value x) { return lehr_gt(g, x, lehr_full_like(g, x, 0)); }

/* Composites. Each is given by its value and its slope, both of x alone, so backward needs nothing else kept. */

static lehr_value silu_value(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, lehr_sigmoid(g, x)); }

static lehr_value silu_slope(lehr_graph *g, lehr_value x) {
    const lehr_value gate = lehr_sigmoid(g, x);
    return lehr_mul(g, gate, plus(g, lehr_mul(g, x, lehr_one_minus(g, gate)), 1));
}

static lehr_value normal_distribution(lehr_graph *g, lehr_value x) {
    return lehr_times(g, plus(g, lehr_erf(g, lehr_times(g, x, M_SQRT1_2)), 1), 0.5);
}

static lehr_value gelu_value(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, normal_distribution(g, x)); }

static lehr_value gelu_slope(lehr_graph *g, lehr_value x) {
    const lehr_value density =
        lehr_times(g, lehr_exp(g, lehr_times(g, lehr_mul(g, x, x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    const lehr_value spread = lehr_mul(g, x, density);
    return lehr_add(g, normal_distribution(g, x), spread);
}

/* 2 sqrt(2 / pi) (1 + weight * 0.044715 x^2). With a weight of 1 it is u / x, and with 3 it is the slope of u. */
static lehr_value gelu_quadratic(lehr_graph *g, lehr_value x, int weight) {
    const double scale = M_2_SQRTPI * M_SQRT2;
    return plus(g, lehr_times(g, lehr_mul(g, x, x), scale * 0.044715 * weight), scale);
}

/* (1 + tanh(u / 2)) / 2 is sigmoid(u), which is cheaper and does not cancel. */
static lehr_value gelu_gate(lehr_graph *g, lehr_value x) {
    return lehr_sigmoid(g, lehr_mul(g, x, gelu_quadratic(g, x, 1)));
}

static lehr_value gelu_tanh_value(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, gelu_gate(g, x)); }

/* The gate's slope is 0 long before x^3 overflows, so it is the first factor. */
static lehr_value gelu_tanh_slope(lehr_graph *g, lehr_value x) {
    const lehr_value gate = gelu_gate(g, x);
    const lehr_value spread = lehr_mul(g, lehr_mul(g, gate, lehr_one_minus(g, gate)), x);
    return lehr_add(g, gate, lehr_mul(g, spread, gelu_quadratic(g, x, 3)));
}

/* In this form exp cannot overflow. */
static lehr_value softplus_value(lehr_graph *g, lehr_value x) {
    const lehr_value excess = lehr_log1p(g, lehr_exp(g, lehr_neg(g, lehr_abs(g, x))));
    return lehr_add(g, lehr_relu(g, x), excess);
}

static lehr_value softplus_slope(lehr_graph *g, lehr_value x) { return lehr_sigmoid(g, x); }

static bool activation_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &n->in[0]->type);
}

static lehr_value activate(lehr_graph *g, const lehr_op *op, lehr_value x) {
    const lehr_node *n = lehr_check_float(g, op->name, x);
    return n ? lehr_emit(g, op, LEHR_OPERANDS(x), &n->type, NULL) : LEHR_NO_VALUE;
}

#define ACTIVATION(op)                                                                                                 \
    static lehr_value op##_decompose(lehr_graph *g, const lehr_node *n) { return op##_value(g, n->in[0]->out); }       \
    static lehr_value op##_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {                           \
        return lehr_mul(g, dy, op##_slope(g, n->in[wrt]->out));                                                        \
    }                                                                                                                  \
    static const lehr_op op##_op = {.name = #op,                                                                       \
                                    .kind = LEHR_OP_COMPOSITE,                                                         \
                                    .verify = activation_verify,                                                       \
                                    .grad = op##_grad,                                                                 \
                                    .decompose = op##_decompose}
ACTIVATION(silu);
ACTIVATION(gelu);
ACTIVATION(gelu_tanh);
ACTIVATION(softplus);

lehr_value lehr_silu(lehr_graph *g, lehr_value x) { return activate(g, &silu_op, x); }
lehr_value lehr_gelu(lehr_graph *g, lehr_value x) { return activate(g, &gelu_op, x); }
lehr_value lehr_gelu_tanh(lehr_graph *g, lehr_value x) { return activate(g, &gelu_tanh_op, x); }
lehr_value lehr_softplus(lehr_graph *g, lehr_value x) { return activate(g, &softplus_op, x); }

/* The rest are differentiated as they stand. At a corner, each picks the branch whose slope PyTorch gives. */

lehr_value lehr_mish(lehr_graph *g, lehr_value x) {
    return lehr_check_float(g, "mish", x) ? lehr_mul(g, x, lehr_tanh(g, lehr_softplus(g, x))) : LEHR_NO_VALUE;
}

lehr_value lehr_leaky_relu(lehr_graph *g, lehr_value x, double negative_slope) {
    if (!lehr_check_float(g, "leaky_relu", x))
        return LEHR_NO_VALUE;
    const lehr_value leak = lehr_times(g, x, negative_slope);
    return lehr_where(g, is_positive(g, x), x, leak);
}

lehr_value lehr_elu(lehr_graph *g, lehr_value x, double alpha) {
    if (!lehr_check_float(g, "elu", x))
        return LEHR_NO_VALUE;
    const lehr_value passes = is_positive(g, x);
    /* An infinite slope in the branch that is not taken would make the gradient NaN. */
    const lehr_value negative = lehr_where(g, passes, lehr_full_like(g, x, 0), x);
    return lehr_where(g, passes, x, lehr_times(g, lehr_expm1(g, negative), alpha));
}

/* An x that equals a bound gets no gradient, where maximum and minimum would give it half. NaN stays NaN. */
static lehr_value limit(lehr_graph *g, lehr_value x, double low, double high) {
    const lehr_value lowest = lehr_full_like(g, x, low), highest = lehr_full_like(g, x, high);
    const lehr_value raised = lehr_where(g, lehr_le(g, x, lowest), lowest, x);
    return lehr_where(g, lehr_le(g, highest, x), highest, raised);
}

lehr_value lehr_clamp(lehr_graph *g, lehr_value x, double low, double high) {
    if (!(low <= high))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "clamp",
                           "the bounds are %g and %g; give the lower first, and INFINITY for no bound", low, high);
    return lehr_check_float(g, "clamp", x) ? limit(g, x, low, high) : LEHR_NO_VALUE;
}

lehr_value lehr_relu6(lehr_graph *g, lehr_value x) {
    return lehr_check_float(g, "relu6", x) ? limit(g, x, 0, 6) : LEHR_NO_VALUE;
}

static lehr_value hard_gate(lehr_graph *g, lehr_value x) {
    const lehr_value ramp = plus(g, limit(g, x, -3, 3), 3);
    return lehr_div(g, ramp, lehr_full_like(g, x, 6));
}

lehr_value lehr_hardsigmoid(lehr_graph *g, lehr_value x) {
    return lehr_check_float(g, "hardsigmoid", x) ? hard_gate(g, x) : LEHR_NO_VALUE;
}

lehr_value lehr_hardswish(lehr_graph *g, lehr_value x) {
    return lehr_check_float(g, "hardswish", x) ? lehr_mul(g, x, hard_gate(g, x)) : LEHR_NO_VALUE;
}
