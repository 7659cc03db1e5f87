/* The pointwise functions that take only integers. */
#include "ops/checks.h"

static bool check_integers(lehr_graph *g, const char *op, lehr_value a, lehr_value b, bool takes_bools,
                           lehr_dtype *dtype) {
    const lehr_node *first = lehr_node_of(g, a), *second = lehr_node_of(g, b);
    if (!first || !second)
        return false;
    *dtype = lehr_promote(first, second);
    if (!lehr_is_float(*dtype) && (takes_bools || *dtype != LEHR_BOOL))
        return true;
    lehr_refuse(g, LEHR_ERROR_SHAPE, op, "it takes integers, and found %s and %s; use lehr_cast",
                lehr_type_text(g, &first->type), lehr_type_text(g, &second->type));
    return false;
}

static lehr_value bitwise(lehr_graph *g, lehr_function function, lehr_function of_bools, lehr_value a, lehr_value b) {
    lehr_dtype dtype;
    if (!check_integers(g, lehr_functions[function].name, a, b, true, &dtype))
        return LEHR_NO_VALUE;
    return lehr_apply(g, dtype == LEHR_BOOL ? of_bools : function, LEHR_OPERANDS(a, b));
}

lehr_value lehr_bitwise_and(lehr_graph *g, lehr_value a, lehr_value b) {
    return bitwise(g, LEHR_FN_BITWISE_AND, LEHR_FN_MIN, a, b);
}

lehr_value lehr_bitwise_or(lehr_graph *g, lehr_value a, lehr_value b) {
    return bitwise(g, LEHR_FN_BITWISE_OR, LEHR_FN_MAX, a, b);
}

lehr_value lehr_bitwise_xor(lehr_graph *g, lehr_value a, lehr_value b) {
    return bitwise(g, LEHR_FN_BITWISE_XOR, LEHR_FN_NE, a, b);
}

/* The other functions compute in i64, and the result wraps around to the operands' dtype. */
static lehr_value in_i64(lehr_graph *g, const char *op, lehr_value (*function)(lehr_graph *, lehr_value, lehr_value),
                         lehr_value a, lehr_value b) {
    lehr_dtype dtype;
    if (!check_integers(g, op, a, b, false, &dtype))
        return LEHR_NO_VALUE;
    a = lehr_cast(g, a, LEHR_I64);
    b = lehr_cast(g, b, LEHR_I64);
    return lehr_cast(g, function(g, a, b), dtype);
}

static lehr_value floor_divide(lehr_graph *g, lehr_value a, lehr_value b) {
    lehr_require_for(g, "floor_divide", lehr_ne(g, b, lehr_integer(g, 0)), b, "a divisor is 0",
                     "replace it first, with lehr_where");
    return lehr_apply(g, LEHR_FN_FLOOR_DIV, LEHR_OPERANDS(a, b));
}

/* With a negative exponent the power is a fraction, unless the base is 1 or -1. */
static lehr_value power(lehr_graph *g, lehr_value a, lehr_value b) {
    const lehr_value zero = lehr_integer(g, 0), is_unit = lehr_eq(g, lehr_abs(g, a), lehr_integer(g, 1));
    const lehr_value is_whole = lehr_logical_or(g, is_unit, lehr_ge(g, b, zero));
    return lehr_where(g, is_whole, lehr_apply(g, LEHR_FN_INTEGER_POWER, LEHR_OPERANDS(a, b)), zero);
}

static lehr_value keeps_any_bit(lehr_graph *g, lehr_value count) {
    return lehr_logical_not(g, lehr_bitwise_and(g, count, lehr_integer(g, ~63)));
}

static lehr_value shift_left(lehr_graph *g, lehr_value x, lehr_value count) {
    const lehr_value zero = lehr_integer(g, 0), keeps = keeps_any_bit(g, count);
    return lehr_where(g, keeps, lehr_apply(g, LEHR_FN_SHIFT_LEFT, LEHR_OPERANDS(x, count)), zero);
}

static lehr_value shift_right(lehr_graph *g, lehr_value x, lehr_value count) {
    const lehr_value most = lehr_integer(g, 63);
    return lehr_apply(g, LEHR_FN_SHIFT_RIGHT, LEHR_OPERANDS(x, lehr_where(g, keeps_any_bit(g, count), count, most)));
}

lehr_value lehr_floor_divide(lehr_graph *g, lehr_value a, lehr_value b) {
    return in_i64(g, "floor_divide", floor_divide, a, b);
}

lehr_value lehr_integer_power(lehr_graph *g, lehr_value a, lehr_value b) {
    return in_i64(g, "integer_power", power, a, b);
}

lehr_value lehr_shift_left(lehr_graph *g, lehr_value x, lehr_value count) {
    return in_i64(g, "shift_left", shift_left, x, count);
}

lehr_value lehr_shift_right(lehr_graph *g, lehr_value x, lehr_value count) {
    return in_i64(g, "shift_right", shift_right, x, count);
}
