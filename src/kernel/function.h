/* The scalar functions that pointwise ops apply and that reductions combine with. src/ops/pointwise.c defines them. */
#ifndef LEHR_KERNEL_FUNCTION_H
#define LEHR_KERNEL_FUNCTION_H

#include "ir/type.h"

enum { LEHR_MAX_ARITY = 3 };

typedef enum {
    LEHR_FN_CAST,
    LEHR_FN_NEG,
    LEHR_FN_ABS,
    LEHR_FN_EXP,
    LEHR_FN_LOG,
    LEHR_FN_EXPM1,
    LEHR_FN_LOG1P,
    LEHR_FN_SQRT,
    LEHR_FN_RSQRT,
    LEHR_FN_SIN,
    LEHR_FN_COS,
    LEHR_FN_TANH,
    LEHR_FN_ERF,
    LEHR_FN_SIGMOID,
    LEHR_FN_RELU,
    LEHR_FN_ADD,
    LEHR_FN_SUB,
    LEHR_FN_MUL,
    LEHR_FN_DIV,
    LEHR_FN_FLOOR_DIV, /* of i64; by 0 it gives 0 */
    LEHR_FN_POW,
    LEHR_FN_INTEGER_POWER, /* of i64, with the exponent's bits read as unsigned */
    LEHR_FN_BITWISE_AND,
    LEHR_FN_BITWISE_OR,
    LEHR_FN_BITWISE_XOR,
    LEHR_FN_SHIFT_LEFT,  /* of i64, by the count's lowest six bits */
    LEHR_FN_SHIFT_RIGHT, /* likewise; it keeps the sign */
    LEHR_FN_MAX,         /* of bools: or */
    LEHR_FN_MIN,         /* of bools: and */
    LEHR_FN_EQ,
    LEHR_FN_NE,
    LEHR_FN_LT,
    LEHR_FN_LE,
    LEHR_FN_WHERE,
    LEHR_FN_PHILOX, /* 32 random bits from a counter of two i32 words, and a key */
    LEHR_FN_COUNT,
} lehr_function;

/* What a reduction by add, max or min starts from. */
static inline lehr_scalar lehr_identity(lehr_function function, lehr_dtype dtype) {
    if (function == LEHR_FN_ADD)
        return lehr_scalar_from_integer(dtype, 0);
    return function == LEHR_FN_MAX ? lehr_scalar_lowest(dtype) : lehr_scalar_highest(dtype);
}

#endif
