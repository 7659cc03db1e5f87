/* Trigonometric and hyperbolic functions that are made of other pointwise functions, so that they fuse on any device.
 */
#include <math.h>

#include <lehr/special.h>

#include "ops/routines.h"

/* From here on, 1 + x^2 is x^2 even in f64. */
#define LARGE 1e9

static lehr_value plus(lehr_graph *g, lehr_value x, double term) { return lehr_add(g, x, lehr_full_like(g, x, term)); }
static lehr_value less(lehr_graph *g, double from, lehr_value x) { return lehr_sub(g, lehr_full_like(g, x, from), x); }
static lehr_value inverse(lehr_graph *g, lehr_value x) { return lehr_div(g, lehr_full_like(g, x, 1), x); }
static lehr_value square(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, x); }
static lehr_value exceeds(lehr_graph *g, lehr_value x, double y) { return lehr_gt(g, x, lehr_full_like(g, x, y)); }

/* Also true of -0. */
static lehr_value is_negative(lehr_graph *g, lehr_value x) {
    const lehr_value signed_too = lehr_minimum(g, x, inverse(g, x));
    return lehr_lt(g, signed_too, lehr_full_like(g, x, 0));
}

static lehr_value with_sign_of(lehr_graph *g, lehr_value x, lehr_value size) {
    const lehr_value negated = lehr_neg(g, size);
    return lehr_where(g, is_negative(g, x), negated, size);
}

/* 1 - x^2, with no cancellation near 1. */
static lehr_value one_minus_square(lehr_graph *g, lehr_value x) {
    const lehr_value below = lehr_one_minus(g, x);
    return lehr_mul(g, below, plus(g, x, 1));
}

/* atan2 */

/* atan(t) for t in [0, 1]. Above tan(pi / 8) it is pi / 4 + atan((t - 1) / (t + 1)), so Taylor's series is short. */
static lehr_value first_octant(lehr_graph *g, lehr_value t) {
    const lehr_value is_high = exceeds(g, t, M_SQRT2 - 1), below = plus(g, t, -1);
    const lehr_value u = lehr_where(g, is_high, lehr_div(g, below, plus(g, t, 1)), t), uu = square(g, u);
    const int terms = lehr_dtype_of(g, t) == LEHR_F64 ? 20 : 9;
    lehr_value sum = lehr_full_like(g, t, 1.0 / (2 * terms - 1));
    for (int k = terms - 2; k >= 0; k--)
        sum = less(g, 1.0 / (2 * k + 1), lehr_mul(g, uu, sum));
    const lehr_value angle = lehr_mul(g, u, sum);
    return lehr_where(g, is_high, plus(g, angle, M_PI_4), angle);
}

static lehr_value angle_of(lehr_graph *g, lehr_value y, lehr_value x) {
    const lehr_value rise = lehr_abs(g, y), run = lehr_abs(g, x), longer = lehr_maximum(g, rise, run);
    const lehr_value quotient = lehr_div(g, lehr_minimum(g, rise, run), longer);
    const lehr_value of_equals = lehr_cast(g, exceeds(g, rise, 0), lehr_dtype_of(g, y)); /* zeros and infinities too */
    lehr_value angle = first_octant(g, lehr_where(g, lehr_eq(g, rise, run), of_equals, quotient));
    const lehr_value is_steep = lehr_gt(g, rise, run), is_left = is_negative(g, x);
    angle = lehr_where(g, is_steep, less(g, M_PI_2, angle), angle);
    return with_sign_of(g, y, lehr_where(g, is_left, less(g, M_PI, angle), angle));
}

static lehr_value atan2_decompose(lehr_graph *g, const lehr_node *n) {
    return angle_of(g, n->in[0]->out, n->in[1]->out);
}

static lehr_value atan2_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_value y = n->in[0]->out, x = n->in[1]->out, yy = square(g, y), radius = lehr_add(g, yy, square(g, x));
    const lehr_value divisor = lehr_add(g, radius, lehr_logical_not(g, radius)); /* 1 at the origin */
    return lehr_mul(g, dy, lehr_div(g, wrt == 0 ? x : lehr_neg(g, y), divisor));
}

static const lehr_op atan2_op = {.name = "atan2",
                                 .kind = LEHR_OP_COMPOSITE,
                                 .verify = lehr_has_operands,
                                 .grad = atan2_grad,
                                 .decompose = atan2_decompose};

lehr_value lehr_atan2(lehr_graph *g, lehr_value y, lehr_value x) {
    if (!lehr_fit_floats(g, atan2_op.name, &y, &x))
        return LEHR_NO_VALUE;
    return lehr_emit(g, &atan2_op, LEHR_OPERANDS(y, x), lehr_type_of(g, y), NULL);
}

/* Functions of one operand, each given by its value and its slope */

static lehr_value tan_value(lehr_graph *g, lehr_value x) {
    const lehr_value sine = lehr_sin(g, x);
    return lehr_div(g, sine, lehr_cos(g, x));
}

static lehr_value tan_slope(lehr_graph *g, lehr_value x) { return plus(g, square(g, lehr_tan(g, x)), 1); }
static lehr_value cosine_from_sine(lehr_graph *g, lehr_value x) { return lehr_sqrt(g, one_minus_square(g, x)); }
static lehr_value asin_value(lehr_graph *g, lehr_value x) { return angle_of(g, x, cosine_from_sine(g, x)); }
static lehr_value asin_slope(lehr_graph *g, lehr_value x) { return lehr_rsqrt(g, one_minus_square(g, x)); }
static lehr_value acos_value(lehr_graph *g, lehr_value x) { return angle_of(g, cosine_from_sine(g, x), x); }
static lehr_value acos_slope(lehr_graph *g, lehr_value x) { return lehr_neg(g, asin_slope(g, x)); }
static lehr_value atan_value(lehr_graph *g, lehr_value x) { return angle_of(g, x, lehr_full_like(g, x, 1)); }
static lehr_value atan_slope(lehr_graph *g, lehr_value x) { return inverse(g, plus(g, square(g, x), 1)); }

static lehr_value half_growth(lehr_graph *g, lehr_value x, double sign) {
    return lehr_expm1(g, lehr_times(g, x, sign / 2));
}

/* As 2 sinh(x / 2) cosh(x / 2), which neither cancels near 0 nor overflows before the result does. */
static lehr_value sinh_value(lehr_graph *g, lehr_value x) {
    const lehr_value up = half_growth(g, x, 1), down = half_growth(g, x, -1), twice_sinh = lehr_sub(g, up, down);
    return lehr_mul(g, twice_sinh, plus(g, lehr_times(g, lehr_add(g, up, down), 0.5), 1));
}

/* Likewise, as 1 + 2 sinh(x / 2)^2. */
static lehr_value cosh_value(lehr_graph *g, lehr_value x) {
    const lehr_value up = half_growth(g, x, 1), twice_sinh = lehr_sub(g, up, half_growth(g, x, -1));
    return plus(g, lehr_mul(g, twice_sinh, lehr_times(g, twice_sinh, 0.5)), 1);
}

static lehr_value sinh_slope(lehr_graph *g, lehr_value x) { return lehr_cosh(g, x); }
static lehr_value cosh_slope(lehr_graph *g, lehr_value x) { return lehr_sinh(g, x); }

/* log(1 + excess), where that is log(2 x) for a large x, whose square could overflow. */
static lehr_value area(lehr_graph *g, lehr_value x, lehr_value excess) {
    const lehr_value is_large = exceeds(g, x, LARGE), logarithm = lehr_log1p(g, lehr_where(g, is_large, x, excess));
    return lehr_where(g, is_large, plus(g, logarithm, M_LN2), logarithm);
}

static lehr_value asinh_value(lehr_graph *g, lehr_value x) {
    const lehr_value size = lehr_abs(g, x), xx = square(g, x);
    const lehr_value excess = lehr_add(g, size, lehr_div(g, xx, plus(g, lehr_sqrt(g, plus(g, xx, 1)), 1)));
    return with_sign_of(g, x, area(g, size, excess));
}

static lehr_value asinh_slope(lehr_graph *g, lehr_value x) { return lehr_rsqrt(g, plus(g, square(g, x), 1)); }

/* sqrt(x^2 - 1), which is NaN below 1. */
static lehr_value sinh_from_cosh(lehr_graph *g, lehr_value x) {
    const lehr_value below = lehr_sqrt(g, plus(g, x, -1));
    return lehr_mul(g, below, lehr_sqrt(g, plus(g, x, 1)));
}

static lehr_value acosh_value(lehr_graph *g, lehr_value x) {
    const lehr_value root = sinh_from_cosh(g, x);
    return area(g, x, lehr_add(g, plus(g, x, -1), root));
}

static lehr_value acosh_slope(lehr_graph *g, lehr_value x) { return inverse(g, sinh_from_cosh(g, x)); }

static lehr_value atanh_value(lehr_graph *g, lehr_value x) {
    const lehr_value above = lehr_log1p(g, x);
    return lehr_times(g, lehr_sub(g, above, lehr_log1p(g, lehr_neg(g, x))), 0.5);
}

static lehr_value atanh_slope(lehr_graph *g, lehr_value x) { return inverse(g, one_minus_square(g, x)); }

static lehr_value apply(lehr_graph *g, const lehr_op *op, lehr_value x) {
    if (!lehr_is_float(lehr_dtype_of(g, x)))
        x = lehr_cast(g, x, LEHR_F32);
    return lehr_emit(g, op, LEHR_OPERANDS(x), lehr_type_of(g, x), NULL);
}

#define FUNCTION(f)                                                                                                    \
    static lehr_value f##_decompose(lehr_graph *g, const lehr_node *n) { return f##_value(g, n->in[0]->out); }         \
    static lehr_value f##_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {                            \
        return lehr_mul(g, dy, f##_slope(g, n->in[wrt]->out));                                                         \
    }                                                                                                                  \
    static const lehr_op f##_op = {.name = #f,                                                                         \
                                   .kind = LEHR_OP_COMPOSITE,                                                          \
                                   .verify = lehr_has_operands,                                                        \
                                   .grad = f##_grad,                                                                   \
                                   .decompose = f##_decompose}
FUNCTION(tan);
FUNCTION(asin);
FUNCTION(acos);
FUNCTION(atan);
FUNCTION(sinh);
FUNCTION(cosh);
FUNCTION(asinh);
FUNCTION(acosh);
FUNCTION(atanh);

lehr_value lehr_tan(lehr_graph *g, lehr_value x) { return apply(g, &tan_op, x); }
lehr_value lehr_asin(lehr_graph *g, lehr_value x) { return apply(g, &asin_op, x); }
lehr_value lehr_acos(lehr_graph *g, lehr_value x) { return apply(g, &acos_op, x); }
lehr_value lehr_atan(lehr_graph *g, lehr_value x) { return apply(g, &atan_op, x); }
lehr_value lehr_sinh(lehr_graph *g, lehr_value x) { return apply(g, &sinh_op, x); }
lehr_value lehr_cosh(lehr_graph *g, lehr_value x) { return apply(g, &cosh_op, x); }
lehr_value lehr_asinh(lehr_graph *g, lehr_value x) { return apply(g, &asinh_op, x); }
lehr_value lehr_acosh(lehr_graph *g, lehr_value x) { return apply(g, &acosh_op, x); }
lehr_value lehr_atanh(lehr_graph *g, lehr_value x) { return apply(g, &atanh_op, x); }
