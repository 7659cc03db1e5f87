/* The public pointwise functions: PyTorch's promotion of dtypes, and broadcasting. */
#include <math.h>

#include "ops/checks.h"

static int category(lehr_dtype dtype) { return lehr_is_float(dtype) ? 2 : dtype != LEHR_BOOL; }
/* Within a category, an array outranks a scalar, and a scalar a plain number. */
static int standing(const lehr_node *n) { return n->is_number ? 0 : 1 + (n->type.rank > 0); }

static lehr_dtype wider(lehr_dtype a, lehr_dtype b) {
    if (category(a) != category(b))
        return category(a) > category(b) ? a : b;
    if (lehr_is_half(a) && lehr_is_half(b) && a != b)
        return LEHR_F32;
    return lehr_dtype_bytes(a) >= lehr_dtype_bytes(b) ? a : b;
}

lehr_dtype lehr_promote(const lehr_node *a, const lehr_node *b) {
    if (standing(a) == standing(b))
        return wider(a->type.dtype, b->type.dtype);
    const lehr_node *high = standing(a) > standing(b) ? a : b, *low = high == a ? b : a;
    if (category(low->type.dtype) <= category(high->type.dtype))
        return high->type.dtype;
    return low->is_number && lehr_is_float(low->type.dtype) ? LEHR_F32 : low->type.dtype;
}

static lehr_value convert(lehr_graph *g, const lehr_node *n, lehr_dtype dtype) {
    return n->type.dtype == dtype ? n->out : lehr_emit_conversion(g, n->out, dtype);
}

static bool common_shape(lehr_graph *g, const char *op, const lehr_node *const *in, int count, lehr_type *shape) {
    *shape = in[0]->type;
    for (int i = 1; i < count; i++)
        if (!lehr_broadcast_shapes(g, op, shape, &in[i]->type)) {
            lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                        "%s and %s do not broadcast; make their sizes equal from the last axis back, or fix one at 1",
                        lehr_type_text(g, shape), lehr_type_text(g, &in[i]->type));
            return false;
        }
    return true;
}

/* The dtype that the function works in, given that of its promoted operands. */
static lehr_dtype working_dtype(const lehr_function_rules *rules, lehr_dtype promoted, bool of_numbers) {
    if (lehr_is_float(promoted) || rules->integer || rules->takes_bools)
        return promoted;
    return of_numbers ? LEHR_F64 : LEHR_F32;
}

lehr_value lehr_apply(lehr_graph *g, lehr_function function, lehr_operands operands) {
    const lehr_node *in[LEHR_MAX_ARITY] = {0};
    bool of_numbers = true;
    for (int i = 0; i < operands.count; i++) {
        if (!(in[i] = lehr_node_of(g, operands.at[i])))
            return LEHR_NO_VALUE;
        of_numbers = of_numbers && in[i]->is_number;
    }
    const int first_value = function == LEHR_FN_WHERE;
    const lehr_dtype promoted = lehr_promote(in[first_value], in[operands.count - 1]);
    if (promoted == LEHR_BOOL && (function == LEHR_FN_ADD || function == LEHR_FN_MUL))
        function = function == LEHR_FN_ADD ? LEHR_FN_MAX : LEHR_FN_MIN;
    const lehr_function_rules *rules = &lehr_functions[function];
    lehr_dtype dtype = working_dtype(rules, promoted, of_numbers);
    if (!of_numbers && in[first_value]->is_number && in[operands.count - 1]->is_number && lehr_is_float(dtype))
        dtype = LEHR_F32; /* `where` of two plain numbers */
    if (dtype == LEHR_BOOL && !rules->takes_bools)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, rules->name, "it takes no bools; convert them with lehr_cast");

    lehr_type shape;
    if (!common_shape(g, rules->name, in, operands.count, &shape))
        return LEHR_NO_VALUE;
    lehr_value fitted[LEHR_MAX_ARITY];
    for (int i = 0; i < operands.count; i++)
        fitted[i] = lehr_stretch(g, i < first_value ? in[i]->out : convert(g, in[i], dtype), &shape);
    const lehr_value result =
        lehr_emit_pointwise(g, function, rules->compares ? LEHR_BOOL : dtype, (lehr_operands){operands.count, fitted});
    return of_numbers ? lehr_as_number(g, result) : result;
}

lehr_value lehr_neg(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_NEG, LEHR_OPERANDS(x)); }
lehr_value lehr_abs(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_ABS, LEHR_OPERANDS(x)); }
lehr_value lehr_exp(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_EXP, LEHR_OPERANDS(x)); }
lehr_value lehr_log(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_LOG, LEHR_OPERANDS(x)); }
lehr_value lehr_expm1(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_EXPM1, LEHR_OPERANDS(x)); }
lehr_value lehr_log1p(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_LOG1P, LEHR_OPERANDS(x)); }
lehr_value lehr_sqrt(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_SQRT, LEHR_OPERANDS(x)); }
lehr_value lehr_rsqrt(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_RSQRT, LEHR_OPERANDS(x)); }
lehr_value lehr_sin(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_SIN, LEHR_OPERANDS(x)); }
lehr_value lehr_cos(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_COS, LEHR_OPERANDS(x)); }
lehr_value lehr_tanh(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_TANH, LEHR_OPERANDS(x)); }
lehr_value lehr_erf(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_ERF, LEHR_OPERANDS(x)); }
lehr_value lehr_sigmoid(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_SIGMOID, LEHR_OPERANDS(x)); }
lehr_value lehr_relu(lehr_graph *g, lehr_value x) { return lehr_apply(g, LEHR_FN_RELU, LEHR_OPERANDS(x)); }

lehr_value lehr_add(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_ADD, LEHR_OPERANDS(a, b));
}
lehr_value lehr_sub(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_SUB, LEHR_OPERANDS(a, b));
}
lehr_value lehr_mul(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_MUL, LEHR_OPERANDS(a, b));
}
lehr_value lehr_div(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_DIV, LEHR_OPERANDS(a, b));
}
lehr_value lehr_pow(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_POW, LEHR_OPERANDS(a, b));
}
lehr_value lehr_eq(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_apply(g, LEHR_FN_EQ, LEHR_OPERANDS(a, b)); }
lehr_value lehr_ne(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_apply(g, LEHR_FN_NE, LEHR_OPERANDS(a, b)); }
lehr_value lehr_lt(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_apply(g, LEHR_FN_LT, LEHR_OPERANDS(a, b)); }
lehr_value lehr_le(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_apply(g, LEHR_FN_LE, LEHR_OPERANDS(a, b)); }
lehr_value lehr_gt(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_lt(g, b, a); }
lehr_value lehr_ge(lehr_graph *g, lehr_value a, lehr_value b) { return lehr_le(g, b, a); }

lehr_value lehr_maximum(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_MAX, LEHR_OPERANDS(a, b));
}

lehr_value lehr_minimum(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_apply(g, LEHR_FN_MIN, LEHR_OPERANDS(a, b));
}

lehr_value lehr_where(lehr_graph *g, lehr_value condition, lehr_value a, lehr_value b) {
    const lehr_node *n = lehr_node_of(g, condition);
    if (n && n->type.dtype != LEHR_BOOL)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "where", "the condition is %s; make it a bool with a comparison",
                           lehr_type_text(g, &n->type));
    return lehr_apply(g, LEHR_FN_WHERE, LEHR_OPERANDS(condition, a, b));
}

lehr_value lehr_cast(lehr_graph *g, lehr_value x, lehr_dtype dtype) {
    const lehr_node *n = lehr_node_of(g, x);
    if (!n || !lehr_check_dtype(g, "cast", dtype))
        return LEHR_NO_VALUE;
    /* A number that is cast holds on to its dtype, so it needs a node of its own. */
    return n->is_number || n->type.dtype != dtype ? lehr_emit_pointwise(g, LEHR_FN_CAST, dtype, LEHR_OPERANDS(x)) : x;
}

lehr_value lehr_isfinite(lehr_graph *g, lehr_value x) {
    if (lehr_is_float(lehr_dtype_of(g, x)))
        return lehr_lt(g, lehr_abs(g, x), lehr_full_like(g, x, INFINITY));
    return lehr_eq(g, x, x);
}

lehr_value lehr_logical_not(lehr_graph *g, lehr_value x) { return lehr_eq(g, x, lehr_full_like(g, x, 0)); }

lehr_value lehr_logical_and(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_minimum(g, lehr_cast(g, a, LEHR_BOOL), lehr_cast(g, b, LEHR_BOOL));
}

lehr_value lehr_logical_or(lehr_graph *g, lehr_value a, lehr_value b) {
    return lehr_maximum(g, lehr_cast(g, a, LEHR_BOOL), lehr_cast(g, b, LEHR_BOOL));
}

lehr_value lehr_times(lehr_graph *g, lehr_value x, double factor) {
    return lehr_mul(g, x, lehr_full_like(g, x, factor));
}
lehr_value lehr_one_minus(lehr_graph *g, lehr_value x) { return lehr_sub(g, lehr_full_like(g, x, 1), x); }
