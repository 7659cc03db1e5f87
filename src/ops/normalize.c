/* Softmax and the norms: composites whose own gradients are shorter than their decompositions'. */
#include "ops/checks.h"

typedef struct {
    int64_t axes;
    double eps;
    int64_t caller_checks_variance;
} lehr_normalize_attributes;

static lehr_axes axes_of(const lehr_node *n) { return (lehr_axes)LEHR_ATTRIBUTES(normalize, n)->axes; }
static lehr_value total(lehr_graph *g, const lehr_node *n, lehr_value x) {
    return lehr_emit_reduce(g, LEHR_FN_ADD, x, axes_of(n));
}

static bool normalize_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &n->in[0]->type) &&
           !(axes_of(n) & ~lehr_every_axis(n->type.rank));
}

static void normalize_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s", n->op->name);
    lehr_write_axes(text, axes_of(n));
}

/* x less its largest element, so that exp cannot overflow. */
static lehr_value shifted(lehr_graph *g, const lehr_node *n) {
    return lehr_sub(g, n->in[0]->out, lehr_emit_reduce(g, LEHR_FN_MAX, n->in[0]->out, axes_of(n)));
}

static lehr_value softmax_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_value powers = lehr_exp(g, shifted(g, n));
    return lehr_div(g, powers, total(g, n, powers));
}

static lehr_value softmax_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    return lehr_mul(g, n->out, lehr_sub(g, dy, total(g, n, lehr_mul(g, dy, n->out))));
}

static lehr_value log_softmax_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_value x = shifted(g, n);
    return lehr_sub(g, x, lehr_log(g, total(g, n, lehr_exp(g, x))));
}

static lehr_value log_softmax_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    const lehr_value dy_total = total(g, n, dy);
    return lehr_sub(g, dy, lehr_mul(g, lehr_exp(g, n->out), dy_total));
}

/* It is NaN if the variance overflows. A result of 0 would look sound, and training would go on without its input. */
static lehr_value inverse_deviation(lehr_graph *g, const lehr_node *n) {
    const lehr_value variance = lehr_emit_variance(g, n->in[0]->out, axes_of(n), 0);
    const lehr_normalize_attributes *a = n->attributes;
    const lehr_value padded = lehr_add(g, variance, lehr_full_like(g, variance, a->eps));
    return lehr_rsqrt(g, a->caller_checks_variance ? padded : lehr_add(g, padded, lehr_times(g, variance, 0)));
}

static lehr_value standardize_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_value centred = lehr_sub(g, n->in[0]->out, lehr_emit_mean(g, n->in[0]->out, axes_of(n)));
    return lehr_mul(g, centred, inverse_deviation(g, n));
}

/* (dy - mean(dy) - y mean(dy y)) / deviation */
static lehr_value standardize_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    const lehr_value shift = lehr_emit_mean(g, dy, axes_of(n));
    const lehr_value slope = lehr_emit_mean(g, lehr_mul(g, dy, n->out), axes_of(n));
    const lehr_value centred = lehr_sub(g, dy, shift);
    const lehr_value residual = lehr_sub(g, centred, lehr_mul(g, n->out, slope));
    return lehr_mul(g, residual, inverse_deviation(g, n));
}

static lehr_value inverse_rms(lehr_graph *g, const lehr_node *n) {
    const lehr_value power = lehr_emit_mean(g, lehr_mul(g, n->in[0]->out, n->in[0]->out), axes_of(n));
    return lehr_rsqrt(g, lehr_add(g, power, lehr_full_like(g, power, LEHR_ATTRIBUTES(normalize, n)->eps)));
}

static lehr_value rms_normalize_decompose(lehr_graph *g, const lehr_node *n) {
    return lehr_mul(g, n->in[0]->out, inverse_rms(g, n));
}

/* (dy - y mean(dy y)) / rms */
static lehr_value rms_normalize_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    const lehr_value slope = lehr_emit_mean(g, lehr_mul(g, dy, n->out), axes_of(n));
    const lehr_value residual = lehr_sub(g, dy, lehr_mul(g, n->out, slope));
    return lehr_mul(g, residual, inverse_rms(g, n));
}

#define NORMALIZATION(op, is_wide)                                                                                     \
    static const lehr_op op##_op = {.name = #op,                                                                       \
                                    .kind = LEHR_OP_COMPOSITE,                                                         \
                                    .needs_f32 = (is_wide),                                                            \
                                    .attribute_bytes = sizeof(lehr_normalize_attributes),                              \
                                    .verify = normalize_verify,                                                        \
                                    .describe = normalize_describe,                                                    \
                                    .grad = op##_grad,                                                                 \
                                    .decompose = op##_decompose}
NORMALIZATION(softmax, true);
NORMALIZATION(log_softmax, true);
NORMALIZATION(standardize, false);
NORMALIZATION(rms_normalize, false);

static lehr_value normalize(lehr_graph *g, const lehr_op *op, lehr_value x, lehr_ints axes,
                            lehr_normalize_attributes a) {
    if (!(a.eps >= 0))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op->name, "eps is %g; use 0 or more, such as 1e-5", a.eps);
    const lehr_node *n = lehr_check_float(g, op->name, x);
    lehr_axes set;
    if (!n || !lehr_check_axes(g, op->name, n->type.rank, axes, &set))
        return LEHR_NO_VALUE;
    a.axes = set;
    return lehr_emit(g, op, LEHR_OPERANDS(x), &n->type, &a);
}

lehr_value lehr_softmax(lehr_graph *g, lehr_value x, int axis) {
    return normalize(g, &softmax_op, x, LEHR_INTS(axis), (lehr_normalize_attributes){0});
}

lehr_value lehr_log_softmax(lehr_graph *g, lehr_value x, int axis) {
    return normalize(g, &log_softmax_op, x, LEHR_INTS(axis), (lehr_normalize_attributes){0});
}

lehr_value lehr_standardize(lehr_graph *g, lehr_value x, lehr_ints axes, double eps) {
    return normalize(g, &standardize_op, x, axes, (lehr_normalize_attributes){.eps = eps});
}

lehr_value lehr_standardize_unchecked(lehr_graph *g, lehr_value x, lehr_ints axes, double eps) {
    return normalize(g, &standardize_op, x, axes,
                     (lehr_normalize_attributes){.eps = eps, .caller_checks_variance = true});
}

lehr_value lehr_rms_normalize(lehr_graph *g, lehr_value x, lehr_ints axes, double eps) {
    return normalize(g, &rms_normalize_op, x, axes, (lehr_normalize_attributes){.eps = eps});
}
