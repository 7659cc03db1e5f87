/* The pointwise op: each function's meaning, cost and gradient. */
#include <math.h>

#include "ops/ops.h"

/* Meanings. f32 is computed in double and rounded once. Integers wrap around. */

#define REAL(name, result)                                                                                             \
    static double name##_real(double a, double b) {                                                                    \
        (void)b;                                                                                                       \
        return (result);                                                                                               \
    }
#define INTEGER(name, result)                                                                                          \
    static int64_t name##_integer(int64_t a, int64_t b) {                                                              \
        (void)b;                                                                                                       \
        return (int64_t)(result);                                                                                      \
    }
#define BOTH(name, result) REAL(name, result) INTEGER(name, result)

/* clang-format off */
REAL(neg, -a)     INTEGER(neg, -(uint64_t)a)
REAL(abs, fabs(a)) INTEGER(abs, a < 0 ? -(uint64_t)a : (uint64_t)a)
REAL(add, a + b)  INTEGER(add, (uint64_t)a + (uint64_t)b)
REAL(sub, a - b)  INTEGER(sub, (uint64_t)a - (uint64_t)b)
REAL(mul, (a) * b) INTEGER(mul, (uint64_t)a * (uint64_t)b)
REAL(max, a > b || isnan(a) ? a : b) INTEGER(max, a > b ? a : b)
REAL(min, a < b || isnan(a) ? a : b) INTEGER(min, a < b ? a : b)
REAL(div, a / b)
REAL(exp, exp(a))
REAL(log, log(a))
REAL(expm1, expm1(a))
REAL(log1p, log1p(a))
REAL(sqrt, sqrt(a))
REAL(rsqrt, 1 / sqrt(a))
REAL(sin, sin(a))
REAL(cos, cos(a))
REAL(tanh, tanh(a))
REAL(erf, erf(a))
REAL(sigmoid, 1 / (1 + exp(-a)))
INTEGER(bitwise_and, (a) & b)
INTEGER(bitwise_or, a | b)
INTEGER(bitwise_xor, a ^ b)
INTEGER(shift_left, (uint64_t)a << (b & 63))
INTEGER(shift_right, a >> (b & 63))
BOTH(relu, a < 0 ? 0 : a)
BOTH(eq, a == b)
BOTH(ne, a != b)
BOTH(lt, a < b)
BOTH(le, a <= b)
    /* clang-format on */

    /* The first word of Philox 2x32-10. */
    static int64_t philox(uint32_t x, uint32_t y, uint32_t key) {
    for (int round = 0; round < 10; round++, key += 0x9E3779B9U) {
        const uint64_t product = (uint64_t)x * 0xD256D193U;
        x = (uint32_t)(product >> 32) ^ key ^ y;
        y = (uint32_t)product;
    }
    return (int32_t)x;
}

static int64_t floor_div_integer(int64_t a, int64_t b) {
    if (b == 0 || b == -1) /* either could trap */
        return b ? neg_integer(a, b) : 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t integer_power_integer(int64_t a, int64_t b) {
    uint64_t power = 1;
    for (uint64_t square = (uint64_t)a, bits = (uint64_t)b; bits; bits /= 2, square *= square)
        power *= bits % 2 ? square : 1;
    return (int64_t)power;
}

/* Gradients */

#define GRADIENT(name, result)                                                                                         \
    static lehr_value name##_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {                         \
        const lehr_value a = n->in[0]->out, b = n->in[n->in_count - 1]->out, y = n->out;                               \
        (void)g, (void)wrt, (void)a, (void)b, (void)y;                                                                 \
        return (result);                                                                                               \
    }

static lehr_value square(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, x); }
static lehr_value zeros(lehr_graph *g, lehr_value x) { return lehr_full_like(g, x, 0); }
static lehr_value zero_if(lehr_graph *g, lehr_value condition, lehr_value x) {
    return lehr_where(g, condition, zeros(g, x), x);
}

static lehr_value sign(lehr_graph *g, lehr_value x) {
    const lehr_dtype dtype = lehr_dtype_of(g, x);
    const lehr_value positive = lehr_cast(g, lehr_gt(g, x, zeros(g, x)), dtype);
    return lehr_sub(g, positive, lehr_cast(g, lehr_lt(g, x, zeros(g, x)), dtype));
}

/* The winner takes the gradient, and a tie halves it. */
static lehr_value contest(lehr_graph *g, lehr_value lost, lehr_value a, lehr_value b, lehr_value dy) {
    return zero_if(g, lost, lehr_where(g, lehr_eq(g, a, b), lehr_times(g, dy, 0.5), dy));
}

static lehr_value pow_slope(lehr_graph *g, int wrt, lehr_value a, lehr_value b, lehr_value y) {
    const lehr_value zero = zeros(g, a);
    if (wrt == 0)
        return zero_if(g, lehr_eq(g, b, zero), lehr_mul(g, b, lehr_pow(g, a, lehr_sub(g, b, lehr_full_like(g, b, 1)))));
    return zero_if(g, lehr_logical_and(g, lehr_eq(g, a, zero), lehr_ge(g, b, zero)), lehr_mul(g, y, lehr_log(g, a)));
}

GRADIENT(cast, lehr_emit_conversion(g, dy, n->in[0]->type.dtype))
GRADIENT(neg, lehr_neg(g, dy))
GRADIENT(abs, lehr_mul(g, dy, sign(g, a)))
GRADIENT(exp, lehr_mul(g, dy, y))
GRADIENT(log, lehr_div(g, dy, a))
GRADIENT(expm1, lehr_mul(g, dy, lehr_exp(g, a)))
GRADIENT(log1p, lehr_div(g, dy, lehr_add(g, a, lehr_full_like(g, a, 1))))
GRADIENT(sqrt, lehr_div(g, dy, lehr_times(g, y, 2)))
GRADIENT(rsqrt, lehr_mul(g, lehr_times(g, dy, -0.5), lehr_mul(g, square(g, y), y)))
GRADIENT(sin, lehr_mul(g, dy, lehr_cos(g, a)))
GRADIENT(cos, lehr_mul(g, dy, lehr_neg(g, lehr_sin(g, a))))
GRADIENT(tanh, lehr_mul(g, dy, lehr_one_minus(g, square(g, y))))
GRADIENT(erf, lehr_mul(g, dy, lehr_times(g, lehr_exp(g, lehr_neg(g, square(g, a))), M_2_SQRTPI)))
GRADIENT(sigmoid, lehr_mul(g, dy, lehr_mul(g, y, lehr_one_minus(g, y))))
GRADIENT(relu, zero_if(g, lehr_le(g, y, zeros(g, y)), dy)) /* by the result, which the next layer keeps anyway */
GRADIENT(add, dy)
GRADIENT(sub, wrt == 0 ? dy : lehr_neg(g, dy))
GRADIENT(mul, lehr_mul(g, dy, wrt == 0 ? b : a))
GRADIENT(div, wrt == 0 ? lehr_div(g, dy, b) : lehr_mul(g, lehr_neg(g, dy), lehr_div(g, y, b)))
GRADIENT(pow, lehr_mul(g, dy, pow_slope(g, wrt, a, b, y)))
GRADIENT(max, contest(g, wrt == 0 ? lehr_lt(g, a, b) : lehr_lt(g, b, a), a, b, dy))
GRADIENT(min, contest(g, wrt == 0 ? lehr_gt(g, a, b) : lehr_gt(g, b, a), a, b, dy))
GRADIENT(where, wrt == 1 ? lehr_where(g, a, dy, zeros(g, dy)) : zero_if(g, a, dy))

#define OF_FLOATS(function) .name = #function, .real = function##_real, .grad = function##_grad
#define OF_NUMBERS(function) OF_FLOATS(function), .integer = function##_integer
#define OF_INTEGERS(function) .name = #function, .integer = function##_integer
#define COMPARISON(function)                                                                                           \
    .name = #function, .real = function##_real, .integer = function##_integer, .compares = true, .takes_bools = true

const lehr_function_rules lehr_functions[LEHR_FN_COUNT] = {
    [LEHR_FN_CAST] = {.name = "cast", .grad = cast_grad, .arity = 1, .cost = 1, .takes_bools = true},
    [LEHR_FN_NEG] = {OF_NUMBERS(neg), .arity = 1, .cost = 1},
    [LEHR_FN_ABS] = {OF_NUMBERS(abs), .arity = 1, .cost = 1},
    [LEHR_FN_EXP] = {OF_FLOATS(exp), .arity = 1, .cost = 16},
    [LEHR_FN_LOG] = {OF_FLOATS(log), .arity = 1, .cost = 32},
    [LEHR_FN_EXPM1] = {OF_FLOATS(expm1), .arity = 1, .cost = 48},
    [LEHR_FN_LOG1P] = {OF_FLOATS(log1p), .arity = 1, .cost = 48},
    [LEHR_FN_SQRT] = {OF_FLOATS(sqrt), .arity = 1, .cost = 8},
    [LEHR_FN_RSQRT] = {OF_FLOATS(rsqrt), .arity = 1, .cost = 12},
    [LEHR_FN_SIN] = {OF_FLOATS(sin), .arity = 1, .cost = 48},
    [LEHR_FN_COS] = {OF_FLOATS(cos), .arity = 1, .cost = 48},
    [LEHR_FN_TANH] = {OF_FLOATS(tanh), .arity = 1, .cost = 48},
    [LEHR_FN_ERF] = {OF_FLOATS(erf), .arity = 1, .cost = 48},
    [LEHR_FN_SIGMOID] = {OF_FLOATS(sigmoid), .arity = 1, .cost = 20},
    [LEHR_FN_RELU] = {OF_NUMBERS(relu), .arity = 1, .cost = 1},
    [LEHR_FN_ADD] = {OF_NUMBERS(add), .arity = 2, .cost = 1},
    [LEHR_FN_SUB] = {OF_NUMBERS(sub), .arity = 2, .cost = 1},
    [LEHR_FN_MUL] = {OF_NUMBERS(mul), .arity = 2, .cost = 1},
    [LEHR_FN_DIV] = {OF_FLOATS(div), .arity = 2, .cost = 4},
    [LEHR_FN_FLOOR_DIV] = {OF_INTEGERS(floor_div), .arity = 2, .cost = 96, .takes_only_i64 = true},
    [LEHR_FN_POW] = {.name = "pow", .real = pow, .grad = pow_grad, .arity = 2, .cost = 96},
    [LEHR_FN_INTEGER_POWER] = {OF_INTEGERS(integer_power), .arity = 2, .cost = 96, .takes_only_i64 = true},
    [LEHR_FN_BITWISE_AND] = {OF_INTEGERS(bitwise_and), .arity = 2, .cost = 1},
    [LEHR_FN_BITWISE_OR] = {OF_INTEGERS(bitwise_or), .arity = 2, .cost = 1},
    [LEHR_FN_BITWISE_XOR] = {OF_INTEGERS(bitwise_xor), .arity = 2, .cost = 1},
    [LEHR_FN_SHIFT_LEFT] = {OF_INTEGERS(shift_left), .arity = 2, .cost = 2, .takes_only_i64 = true},
    [LEHR_FN_SHIFT_RIGHT] = {OF_INTEGERS(shift_right), .arity = 2, .cost = 2, .takes_only_i64 = true},
    [LEHR_FN_MAX] = {OF_NUMBERS(max), .arity = 2, .cost = 1, .takes_bools = true},
    [LEHR_FN_MIN] = {OF_NUMBERS(min), .arity = 2, .cost = 1, .takes_bools = true},
    [LEHR_FN_EQ] = {COMPARISON(eq), .arity = 2, .cost = 1},
    [LEHR_FN_NE] = {COMPARISON(ne), .arity = 2, .cost = 1},
    [LEHR_FN_LT] = {COMPARISON(lt), .arity = 2, .cost = 1},
    [LEHR_FN_LE] = {COMPARISON(le), .arity = 2, .cost = 1},
    [LEHR_FN_PHILOX] = {.name = "philox", .arity = 3, .cost = 64},
    [LEHR_FN_WHERE] = {.name = "where", .grad = where_grad, .arity = 3, .cost = 1, .takes_bools = true},
};

static lehr_function function_of(const lehr_node *n) { return LEHR_ATTRIBUTES(pointwise, n)->function; }

void lehr_apply_pointwise(const lehr_node *n, lehr_scalar *const *operand, int64_t count) {
    const lehr_function function = function_of(n);
    const lehr_function_rules *rules = &lehr_functions[function];
    const lehr_dtype dtype = n->in[0]->type.dtype;
    lehr_scalar *a = operand[0];
    const lehr_scalar *b = operand[n->in_count - 1];
    for (int64_t i = 0; i < count; i++) {
        if (function == LEHR_FN_CAST)
            a[i] = lehr_scalar_cast(a[i], dtype, n->type.dtype);
        else if (function == LEHR_FN_WHERE)
            a[i] = a[i].integer ? operand[1][i] : b[i];
        else if (function == LEHR_FN_PHILOX)
            a[i].integer = philox((uint32_t)a[i].integer, (uint32_t)operand[1][i].integer, (uint32_t)b[i].integer);
        else if (!lehr_is_float(dtype))
            a[i].integer = rules->integer(a[i].integer, b[i].integer);
        else if (rules->compares)
            a[i].integer = rules->real(a[i].real, b[i].real) != 0;
        else
            a[i].real = rules->real(a[i].real, b[i].real);
    }
}

static bool pointwise_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_function function = function_of(n);
    const lehr_function_rules *rules = &lehr_functions[function];
    if (n->in_count != rules->arity)
        return false;
    const lehr_dtype dtype = n->in[n->in_count - 1]->type.dtype;
    for (int i = 0; i < n->in_count; i++) {
        const lehr_type wanted = lehr_with_dtype(&n->type, function == LEHR_FN_WHERE && i == 0 ? LEHR_BOOL : dtype);
        if (!lehr_same_type(&n->in[i]->type, &wanted))
            return false;
    }
    if (function == LEHR_FN_PHILOX)
        return dtype == LEHR_I32 && n->type.dtype == LEHR_I32;
    if ((rules->takes_only_i64 && dtype != LEHR_I64) || (lehr_is_float(dtype) && rules->integer && !rules->real))
        return false;
    const bool takes_dtype = lehr_is_float(dtype) || rules->takes_bools || (dtype != LEHR_BOOL && rules->integer);
    return takes_dtype && (function == LEHR_FN_CAST || n->type.dtype == (rules->compares ? LEHR_BOOL : dtype));
}

static void pointwise_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s", lehr_functions[function_of(n)].name);
}

static lehr_value pointwise_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_functions[function_of(n)].grad(g, n, wrt, dy);
}

static bool is_one(const lehr_node *n) {
    return n->op == &lehr_op_constant && lehr_is_float(n->type.dtype) && LEHR_ATTRIBUTES(constant, n)->number.real == 1;
}

static lehr_value fold_constants(lehr_graph *g, const lehr_node *n) {
    lehr_scalar number[LEHR_MAX_ARITY] = {0};
    for (int i = 0; i < n->in_count; i++) {
        if (n->in[i]->op != &lehr_op_constant)
            return LEHR_NO_VALUE;
        number[i] = LEHR_ATTRIBUTES(constant, n->in[i])->number;
    }
    lehr_apply_pointwise(n, (lehr_scalar *const[]){&number[0], &number[1], &number[2]}, 1);
    const lehr_dtype dtype = lehr_compute_dtype(n->type.dtype);
    return lehr_emit_constant(g, &n->type, lehr_scalar_cast(number[0], dtype, dtype));
}

static lehr_value pointwise_simplify(lehr_graph *g, const lehr_node *n) {
    const lehr_function function = function_of(n);
    if (function == LEHR_FN_CAST && n->in[0]->type.dtype == n->type.dtype)
        return n->in[0]->out;
    if ((function == LEHR_FN_MUL || function == LEHR_FN_DIV || function == LEHR_FN_POW) && is_one(n->in[1]))
        return n->in[0]->out;
    if (function == LEHR_FN_MUL && is_one(n->in[0]))
        return n->in[1]->out;
    if (function == LEHR_FN_POW && n->in[1]->op == &lehr_op_constant &&
        LEHR_ATTRIBUTES(constant, n->in[1])->number.real == 2)
        return square(g, n->in[0]->out);
    return fold_constants(g, n);
}

static const lehr_expr *pointwise_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const lehr_expr *in[LEHR_MAX_ARITY] = {0};
    for (int i = 0; i < n->in_count; i++)
        in[i] = lehr_element(l, n->in[i], at);
    return lehr_expr_apply(l->exprs, function_of(n), n->type.dtype, in[0], in[1], in[2]);
}

const lehr_op lehr_op_pointwise = {.name = "pointwise",
                                   .kind = LEHR_OP_ELEMENT,
                                   .attribute_bytes = sizeof(lehr_pointwise_attributes),
                                   .verify = pointwise_verify,
                                   .describe = pointwise_describe,
                                   .grad = pointwise_grad,
                                   .simplify = pointwise_simplify,
                                   .lower = pointwise_lower};

lehr_value lehr_emit_pointwise(lehr_graph *g, lehr_function function, lehr_dtype dtype, lehr_operands in) {
    const lehr_type type = lehr_with_dtype(lehr_type_of(g, in.at[0]), dtype);
    return lehr_emit(g, &lehr_op_pointwise, in, &type, &(lehr_pointwise_attributes){function});
}
