/* The op of the special functions, and their gradients. */
#include <math.h>

#include "base/integers.h"
#include "ops/routines.h"
#include "ops/special_values.h"

enum { ELEMENTS_PER_TASK = 1 << 10 };

typedef struct {
    lehr_special_function function;
} lehr_special_attributes;

/* Slopes, by the operand `x`. `other` is the other operand, and `y` the result. */

#define SLOPE(name, result)                                                                                            \
    static lehr_value name##_slope(lehr_graph *g, lehr_value x, lehr_value other, lehr_value y) {                      \
        (void)x, (void)other, (void)y;                                                                                 \
        return (result);                                                                                               \
    }
#define OF_X(function) lehr_special(g, LEHR_SPECIAL_##function, x, LEHR_NO_VALUE)

static lehr_value plus(lehr_graph *g, lehr_value x, double term) { return lehr_add(g, x, lehr_full_like(g, x, term)); }

static lehr_value exp_of_square(lehr_graph *g, lehr_value x, double scale) {
    return lehr_exp(g, lehr_times(g, lehr_mul(g, x, x), scale));
}

static lehr_value times_sign(lehr_graph *g, lehr_value y, lehr_value x) {
    const lehr_value zero = lehr_full_like(g, x, 0), rising = lehr_mul(g, y, lehr_gt(g, x, zero));
    return lehr_sub(g, rising, lehr_mul(g, y, lehr_lt(g, x, zero)));
}

/* `from` - y / x, where y / x is `at_zero` for an x of 0. */
static lehr_value less_ratio(lehr_graph *g, lehr_value from, lehr_value y, lehr_value x, double at_zero) {
    const lehr_value is_zero = lehr_logical_not(g, x), ratio = lehr_div(g, y, lehr_add(g, x, is_zero));
    return lehr_sub(g, from, lehr_where(g, is_zero, lehr_full_like(g, x, at_zero), ratio));
}

static lehr_value gamma_density(lehr_graph *g, lehr_value x, lehr_value a) {
    const lehr_value logarithm = lehr_log(g, x), exponent = lehr_sub(g, lehr_mul(g, plus(g, a, -1), logarithm), x);
    return lehr_exp(g, lehr_sub(g, exponent, lehr_special(g, LEHR_SPECIAL_LGAMMA, a, LEHR_NO_VALUE)));
}

static lehr_value i0e_slope(lehr_graph *g, lehr_value x, lehr_value other, lehr_value y) {
    (void)other;
    const lehr_value of_scale = times_sign(g, y, x);
    return lehr_sub(g, OF_X(I1E), of_scale);
}

static lehr_value i1e_slope(lehr_graph *g, lehr_value x, lehr_value other, lehr_value y) {
    (void)other;
    const lehr_value of_scale = times_sign(g, y, x);
    return less_ratio(g, lehr_sub(g, OF_X(I0E), of_scale), y, x, 0.5);
}

SLOPE(erfc, lehr_times(g, exp_of_square(g, x, -1), -M_2_SQRTPI))
SLOPE(erfcx, plus(g, lehr_times(g, lehr_mul(g, x, y), 2), -M_2_SQRTPI))
SLOPE(erfinv, lehr_times(g, exp_of_square(g, y, 1), 1 / M_2_SQRTPI))
SLOPE(ndtri, lehr_times(g, exp_of_square(g, y, 0.5), sqrt(2 * M_PI)))
SLOPE(lgamma, OF_X(DIGAMMA))
SLOPE(digamma, lehr_special(g, LEHR_SPECIAL_POLYGAMMA, lehr_full_like(g, x, 1), x))
SLOPE(j0, lehr_neg(g, OF_X(J1)))
SLOPE(j1, less_ratio(g, OF_X(J0), y, x, 0.5))
SLOPE(y0, lehr_neg(g, OF_X(Y1)))
SLOPE(y1, less_ratio(g, OF_X(Y0), y, x, NAN))
SLOPE(k0e, lehr_sub(g, y, OF_X(K1E)))
SLOPE(k1e, less_ratio(g, lehr_sub(g, y, OF_X(K0E)), y, x, NAN))
SLOPE(one, lehr_full_like(g, x, 1))
SLOPE(zero, lehr_full_like(g, x, 0))
SLOPE(divisor, lehr_detach(g, lehr_div(g, lehr_sub(g, y, other), x)))
SLOPE(copysign, times_sign(g, times_sign(g, lehr_full_like(g, x, 1), x), y))
SLOPE(polygamma, lehr_special(g, LEHR_SPECIAL_POLYGAMMA, plus(g, other, 1), x))
SLOPE(zeta, lehr_neg(g, lehr_mul(g, other, lehr_special(g, LEHR_SPECIAL_ZETA, plus(g, other, 1), x))))
SLOPE(igamma, gamma_density(g, x, other))
SLOPE(igammac, lehr_neg(g, gamma_density(g, x, other)))

static const struct {
    const char *name;
    int arity;
    lehr_value (*slope[2])(lehr_graph *g, lehr_value x, lehr_value other, lehr_value y);
} functions[] = {
    [LEHR_SPECIAL_ERFC] = {"erfc", 1, {erfc_slope}},
    [LEHR_SPECIAL_ERFCX] = {"erfcx", 1, {erfcx_slope}},
    [LEHR_SPECIAL_ERFINV] = {"erfinv", 1, {erfinv_slope}},
    [LEHR_SPECIAL_NDTRI] = {"ndtri", 1, {ndtri_slope}},
    [LEHR_SPECIAL_LGAMMA] = {"lgamma", 1, {lgamma_slope}},
    [LEHR_SPECIAL_DIGAMMA] = {"digamma", 1, {digamma_slope}},
    [LEHR_SPECIAL_J0] = {"j0", 1, {j0_slope}},
    [LEHR_SPECIAL_J1] = {"j1", 1, {j1_slope}},
    [LEHR_SPECIAL_Y0] = {"y0", 1, {y0_slope}},
    [LEHR_SPECIAL_Y1] = {"y1", 1, {y1_slope}},
    [LEHR_SPECIAL_I0E] = {"i0e", 1, {i0e_slope}},
    [LEHR_SPECIAL_I1E] = {"i1e", 1, {i1e_slope}},
    [LEHR_SPECIAL_K0E] = {"k0e", 1, {k0e_slope}},
    [LEHR_SPECIAL_K1E] = {"k1e", 1, {k1e_slope}},
    [LEHR_SPECIAL_FMOD] = {"fmod", 2, {one_slope, divisor_slope}},
    [LEHR_SPECIAL_COPYSIGN] = {"copysign", 2, {copysign_slope, zero_slope}},
    [LEHR_SPECIAL_POLYGAMMA] = {"polygamma", 2, {NULL, polygamma_slope}},
    [LEHR_SPECIAL_ZETA] = {"zeta", 2, {NULL, zeta_slope}},
    [LEHR_SPECIAL_IGAMMA] = {"igamma", 2, {NULL, igamma_slope}},
    [LEHR_SPECIAL_IGAMMAC] = {"igammac", 2, {NULL, igammac_slope}},
    [LEHR_SPECIAL_CHEBYSHEV_T] = {"chebyshev_t", 2},
    [LEHR_SPECIAL_CHEBYSHEV_U] = {"chebyshev_u", 2},
    [LEHR_SPECIAL_CHEBYSHEV_V] = {"chebyshev_v", 2},
    [LEHR_SPECIAL_CHEBYSHEV_W] = {"chebyshev_w", 2},
    [LEHR_SPECIAL_HERMITE_H] = {"hermite_h", 2},
    [LEHR_SPECIAL_HERMITE_HE] = {"hermite_he", 2},
    [LEHR_SPECIAL_LAGUERRE_L] = {"laguerre_l", 2},
    [LEHR_SPECIAL_LEGENDRE_P] = {"legendre_p", 2},
};

static lehr_value special_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_special_function f = LEHR_ATTRIBUTES(special, n)->function;
    if (!functions[f].slope[wrt])
        return lehr_emit_missing_gradient(g, dy, &n->type, functions[f].name,
                                          "it has no gradient by this operand; stop that with lehr_detach");
    const lehr_value other = n->in[n->in_count - 1 - wrt]->out;
    return lehr_mul(g, dy, functions[f].slope[wrt](g, n->in[wrt]->out, other, n->out));
}

static void special_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s", functions[LEHR_ATTRIBUTES(special, n)->function].name);
}

static int64_t element_count(const lehr_routine_call *call) {
    return lehr_leading_count(call->result, call->result->rank);
}

static int64_t special_tasks(const lehr_routine_call *call) {
    return lehr_ceil_div(element_count(call), ELEMENTS_PER_TASK);
}

static void special_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)scratch;
    const lehr_special_function f = ((const lehr_special_attributes *)call->attributes)->function;
    const lehr_routine_array *a = call->operand, *b = &call->operand[call->operand_count - 1];
    const int64_t end = lehr_min((task + 1) * ELEMENTS_PER_TASK, element_count(call));
    for (int64_t i = task * ELEMENTS_PER_TASK; i < end; i++)
        lehr_set_real(call->result, i, lehr_special_value(f, lehr_real_at(a, i), lehr_real_at(b, i)));
}

static const lehr_routine special_routine = {.tasks = special_tasks, .run = special_run, .wants_dense = true};

static const lehr_op special_op = {.name = "special",
                                   .kind = LEHR_OP_ROUTINE,
                                   .attribute_bytes = sizeof(lehr_special_attributes),
                                   .routine = &special_routine,
                                   .verify = lehr_has_operands,
                                   .describe = special_describe,
                                   .grad = special_grad};

lehr_value lehr_special(lehr_graph *g, lehr_special_function function, lehr_value first, lehr_value second) {
    if ((unsigned)function >= LEHR_LENGTH(functions))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, special_op.name,
                           "%d is not a function; use one such as LEHR_SPECIAL_LGAMMA", (int)function);
    const int arity = functions[function].arity;
    if (arity == 1 && lehr_has_value(second))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, functions[function].name,
                           "it takes one operand; pass LEHR_NO_VALUE for the second");
    lehr_value in[] = {first, arity == 1 ? first : second};
    if (!lehr_fit_floats(g, functions[function].name, &in[0], &in[1]))
        return LEHR_NO_VALUE;
    return lehr_emit(g, &special_op, (lehr_operands){arity, in}, lehr_type_of(g, in[0]),
                     &(lehr_special_attributes){function});
}
