#include "support/ops_check.h"

#include <math.h>

typedef struct {
    lehr_value (*op)(lehr_graph *g, lehr_value x);
    double (*scalar)(double x);
} unary_pair;

static lehr_value record_unary(lehr_graph *g, const lehr_value *in, const void *with) {
    return ((const unary_pair *)with)->op(g, in[0]);
}

static array unary_reference(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_zeros(arena, in[0].shape);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = ((const unary_pair *)with)->scalar(in[0].at[i]);
    return y;
}

typedef struct {
    lehr_value (*op)(lehr_graph *g, lehr_value a, lehr_value b);
    double (*scalar)(double a, double b);
} binary_pair;

static lehr_value record_binary(lehr_graph *g, const lehr_value *in, const void *with) {
    return ((const binary_pair *)with)->op(g, in[0], in[1]);
}

static array binary_reference(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_zeros(arena, broadcast_shape(in[0].shape, in[1].shape));
    for (int64_t i = 0; i < y.count; i++) {
        const tuple where = coordinates(&y, i);
        y.at[i] = ((const binary_pair *)with)->scalar(*element(&in[0], where), *element(&in[1], where));
    }
    return y;
}

static lehr_value record_where(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_where(g, in[2], in[0], in[1]);
}

static array where_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    const array y = array_zeros(arena, broadcast_shape(broadcast_shape(in[0].shape, in[1].shape), in[2].shape));
    for (int64_t i = 0; i < y.count; i++) {
        const tuple where = coordinates(&y, i);
        y.at[i] = *element(&in[*element(&in[2], where) != 0 ? 0 : 1], where);
    }
    return y;
}

/* The second operand is there for its dtype, which is the table's. */
static lehr_value record_cast(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_cast(g, in[0], lehr_dtype_of(g, in[1]));
}

static array cast_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    return array_copy(arena, &in[0]);
}

static const op_under_test unary = {record_unary, unary_reference, NULL};
static const op_under_test binary = {record_binary, binary_reference, NULL};
static const op_under_test where = {record_where, where_reference, NULL};
static const op_under_test cast = {record_cast, cast_reference, NULL};

static double negative(double x) { return -x; }
static double reciprocal_root(double x) { return 1 / sqrt(x); }
static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double rectified(double x) { return x < 0 ? 0 : x; }
static double is_finite(double x) { return isfinite(x) != 0; }
static double is_zero(double x) { return x == 0; }

static double silu(double x) { return x * logistic(x); }
static double gelu(double x) { return x * erfc(-x / sqrt(2)) / 2; }
static double gelu_tanh(double x) { return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }
static double softplus(double x) { return x > 40 ? x : log1p(exp(x)); }
static double mish(double x) { return x * tanh(softplus(x)); }
static double relu6(double x) { return x > 6 ? 6 : rectified(x); }
static double hardsigmoid(double x) { return relu6(x + 3) / 6; }
static double hardswish(double x) { return x * hardsigmoid(x); }
static double leaky(double x) { return x > 0 ? x : 0.2 * x; }
static double elu(double x) { return x > 0 ? x : 1.5 * expm1(x); }
static double clamped(double x) { return x < -1 ? -1 : x > 2 ? 2 : x; }

static lehr_value record_leaky(lehr_graph *g, lehr_value x) { return lehr_leaky_relu(g, x, 0.2); }
static lehr_value record_elu(lehr_graph *g, lehr_value x) { return lehr_elu(g, x, 1.5); }
static lehr_value record_clamp(lehr_graph *g, lehr_value x) { return lehr_clamp(g, x, -1, 2); }

static double plus(double a, double b) { return a + b; }
static double minus(double a, double b) { return a - b; }
static double times(double a, double b) { return a * b; }
static double over(double a, double b) { return a / b; }
static double larger(double a, double b) { return isnan(a) || a > b ? a : b; }
static double smaller(double a, double b) { return isnan(a) || a < b ? a : b; }
static double equal(double a, double b) { return a == b; }
static double unequal(double a, double b) { return a != b; }
static double less(double a, double b) { return a < b; }
static double at_most(double a, double b) { return a <= b; }
static double greater(double a, double b) { return a > b; }
static double at_least(double a, double b) { return a >= b; }
static double both(double a, double b) { return a != 0 && b != 0; }
static double either(double a, double b) { return a != 0 || b != 0; }

#define UNARY(op, scalar, x) #op, &unary, &(unary_pair){lehr_##op, scalar }, .in = {x }, .ulps = 4
#define BINARY(op, scalar, a, b) #op, &binary, &(binary_pair){lehr_##op, scalar }, .in = {a, b }, .ulps = 4

static void check_unary_ops(operand x, operand positive, unsigned dtypes) {
    const op_case cases[] = {
        {UNARY(neg, negative, x), .not_for = BOOL},
        {UNARY(abs, fabs, x), .not_for = BOOL},
        {UNARY(relu, rectified, x), .not_for = BOOL},
        {UNARY(exp, exp, x), .result = GIVES_FLOAT, .twice = true},
        {UNARY(log, log, positive), .result = GIVES_FLOAT, .twice = true},
        {UNARY(expm1, expm1, x), .result = GIVES_FLOAT},
        {UNARY(log1p, log1p, positive), .result = GIVES_FLOAT},
        {UNARY(sqrt, sqrt, positive), .result = GIVES_FLOAT},
        {UNARY(rsqrt, reciprocal_root, positive), .result = GIVES_FLOAT, .twice = true},
        {UNARY(sin, sin, x), .result = GIVES_FLOAT, .twice = true},
        {UNARY(cos, cos, x), .result = GIVES_FLOAT},
        {UNARY(tanh, tanh, x), .result = GIVES_FLOAT, .twice = true},
        {UNARY(erf, erf, x), .result = GIVES_FLOAT, .twice = true},
        {UNARY(sigmoid, logistic, x), .result = GIVES_FLOAT, .twice = true},
        {UNARY(isfinite, is_finite, x), .result = GIVES_BOOL},
        {UNARY(logical_not, is_zero, x), .result = GIVES_BOOL},
    };
    check_ops(cases, dtypes);
}

static void check_binary_ops(operand a, operand b, operand positive, unsigned dtypes) {
    const op_case cases[] = {
        {BINARY(add, plus, a, b)},
        {BINARY(sub, minus, a, b), .not_for = BOOL},
        {BINARY(mul, times, a, b), .twice = true},
        {BINARY(div, over, b, positive), .result = GIVES_FLOAT},
        {BINARY(pow, pow, positive, b), .result = GIVES_FLOAT},
        {BINARY(maximum, larger, a, b)},
        {BINARY(minimum, smaller, a, b)},
        {BINARY(eq, equal, a, b), .result = GIVES_BOOL},
        {BINARY(ne, unequal, a, b), .result = GIVES_BOOL},
        {BINARY(lt, less, a, b), .result = GIVES_BOOL},
        {BINARY(le, at_most, a, b), .result = GIVES_BOOL},
        {BINARY(gt, greater, a, b), .result = GIVES_BOOL},
        {BINARY(ge, at_least, a, b), .result = GIVES_BOOL},
        {BINARY(logical_and, both, a, b), .result = GIVES_BOOL},
        {BINARY(logical_or, either, a, b), .result = GIVES_BOOL},
        {"where", &where, .in = {a, b, typed(LEHR_BOOL, X(1))}, .ulps = 1},
    };
    check_ops(cases, dtypes);
}

static void unary_ops_in_every_dtype(void **state) {
    (void)state;
    check_unary_ops(X(67), within(0.5, 9, X(67)), ALL_DTYPES | EVERY_ISA);
}

static void binary_ops_in_every_dtype(void **state) {
    (void)state;
    check_binary_ops(X(2, 37), X(37), within(1, 4, X(2, 37)), ALL_DTYPES | EVERY_ISA);
}

static void nan_infinity_and_zero(void **state) {
    (void)state;
    const numbers special = NUMBERS(NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1e30, -1e30, 1e-30);
    const operand row = listing(special, X(special.count)), column = listing(special, X(special.count, 1));
    check_unary_ops(row, row, FLOATS | EVERY_ISA);
    check_binary_ops(column, row, column, FLOATS | EVERY_ISA);
}

/* Evenly spaced numbers from `low` to `high`. */
static operand sweep(scratch *s, double low, double high) {
    enum { COUNT = 1009 };
    double *x = LEHR_NEW(&s->arena, double, COUNT);
    for (int i = 0; i < COUNT; i++)
        x[i] = low + (high - low) * i / (COUNT - 1);
    static const int64_t shape[] = {COUNT};
    return listing((numbers){COUNT, x}, (operand){.is_given = true, .shape = {1, shape}});
}

static void accuracy_over_hard_ranges(void **state) {
    scratch *s = *state;
    const op_case cases[] = {
        {UNARY(exp, exp, sweep(s, -110, -80))},
        {UNARY(exp, exp, sweep(s, 80, 90))},
        {UNARY(exp, exp, sweep(s, -20, 20))},
        {UNARY(exp, exp, sweep(s, -750, 750))},
        {UNARY(log, log, sweep(s, 0.999, 1.001))},
        {UNARY(log, log, sweep(s, 1e-37, 1e-30))},
        {UNARY(log, log, sweep(s, 1, 3e38))},
        {UNARY(expm1, expm1, sweep(s, -1e-9, 1e-9))},
        {UNARY(log1p, log1p, sweep(s, -1e-9, 1e-9))},
        {UNARY(log1p, log1p, sweep(s, 1, 3e38))},
        {UNARY(softplus, softplus, sweep(s, -80, 800))},
        {UNARY(rsqrt, reciprocal_root, sweep(s, 1e-12, 1e-5))},
        {UNARY(sin, sin, sweep(s, -1e5, 1e5))},
        {UNARY(cos, cos, sweep(s, 1.57, 1.58))},
        {UNARY(tanh, tanh, sweep(s, -1e-3, 1e-3))},
        {UNARY(tanh, tanh, sweep(s, -100, 100))},
        {UNARY(erf, erf, sweep(s, -1e-3, 1e-3))},
        {UNARY(erf, erf, sweep(s, -7, 7))},
        {UNARY(sigmoid, logistic, sweep(s, -110, 110))},
        {BINARY(pow, pow, sweep(s, -3, 3), listing(NUMBERS(-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 25), X(10, 1)))},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

#define ACTIVATION(op, scalar) #op, &unary, &(unary_pair){op, scalar }, .in = {within(-8, 8, X(37)) }

static void activations(void **state) {
    (void)state;
    const op_case cases[] = {
        {ACTIVATION(lehr_silu, silu), .twice = true},
        {ACTIVATION(lehr_gelu, gelu), .twice = true},
        {ACTIVATION(lehr_gelu_tanh, gelu_tanh), .twice = true},
        {ACTIVATION(lehr_softplus, softplus), .twice = true},
        {ACTIVATION(lehr_mish, mish)},
        {ACTIVATION(lehr_relu6, relu6)},
        {ACTIVATION(lehr_hardsigmoid, hardsigmoid)},
        {ACTIVATION(lehr_hardswish, hardswish)},
        {ACTIVATION(record_leaky, leaky)},
        {ACTIVATION(record_elu, elu), .twice = true},
        {ACTIVATION(record_clamp, clamped)},
    };
    check_ops(cases, FLOATS);
}

/* Finite differences cannot tell these; the slopes are PyTorch's. */
static void slopes_at_corners_and_far_out(void **state) {
    const struct {
        lehr_value (*op)(lehr_graph *g, lehr_value x);
        numbers x, slopes;
    } cases[] = {
        {lehr_relu6, NUMBERS(0, 6, 3), NUMBERS(0, 0, 1)},
        {lehr_hardsigmoid, NUMBERS(-3, 3, 0), NUMBERS(0, 0, 1.0 / 6)},
        {lehr_hardswish, NUMBERS(-3, 3, 0), NUMBERS(0, 1, 0.5)},
        {record_clamp, NUMBERS(-1, 2, 1), NUMBERS(0, 0, 1)},
        {record_leaky, NUMBERS(0, -1e4, 1e4), NUMBERS(0.2, 0.2, 1)},
        {record_elu, NUMBERS(0, -1e4, 1e4), NUMBERS(1.5, 0, 1)},
        {lehr_softplus, NUMBERS(0, -1e4, 1e4), NUMBERS(0.5, 0, 1)},
        {lehr_silu, NUMBERS(0, -1e4, 1e4), NUMBERS(0.5, 0, 1)},
        {lehr_gelu, NUMBERS(0, -1e4, 1e4), NUMBERS(0.5, 0, 1)},
        {lehr_gelu_tanh, NUMBERS(0, -1e4, 1e4), NUMBERS(0.5, 0, 1)},
        {lehr_mish, NUMBERS(0, -1e4, 1e4), NUMBERS(0.6, 0, 1)},
    };
    const lehr_tensor *slopes[LEHR_LENGTH(cases)];
    lehr_graph *g = lehr_begin(*state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(3), cases[c].x));
        slopes[c] = output_of(g, lehr_grad(g, lehr_sum(g, cases[c].op(g, x), LEHR_ALL_AXES, false), x));
    }
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_holds_at(slopes[c], cases[c].slopes, __FILE__, __LINE__);
}

static void operands_broadcast(void **state) {
    (void)state;
    const op_case cases[] = {
        {BINARY(mul, times, X_SCALAR, X_SCALAR)},
        {BINARY(mul, times, X_SCALAR, X(3, 19))},
        {BINARY(sub, minus, X(3, 19), X(1, 1))},
        {BINARY(sub, minus, X(5, 1), X(1, 17))},
        {BINARY(add, plus, X(2, 3, 5), X(3, 1))},
        {BINARY(mul, times, X(2, 1, 3, 1, 2), X(4, 1, 3, 1)), .twice = true},
        {BINARY(mul, times, X(1, 1, 1), X(1))},
        {BINARY(mul, times, X(0, 3), X(1, 3))},
        {BINARY(add, plus, X(2, 0), X(2, 1))},
        {BINARY(div, over, X(4, 1), within(1, 3, X(3, 1, 5))), .twice = true, .result = GIVES_FLOAT},
        {BINARY(pow, pow, within(1, 3, X(7)), X(2, 1)), .twice = true, .result = GIVES_FLOAT},
        {BINARY(maximum, larger, X(9, 1), X(2))},
        {"where", &where, .in = {X(3, 1), X(21), typed(LEHR_BOOL, X(2, 3, 21))}},
        {"where", &where, .in = {X(5, 18), X_SCALAR, typed(LEHR_BOOL, X(5, 1))}},
    };
    check_ops(cases, FLOATS | I32);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {UNARY(tanh, tanh, X(ANY))},
        {UNARY(relu, rectified, X(ANY, 3, SOME))},
        {BINARY(mul, times, X(ANY, SOME), X(SOME))},
        {BINARY(mul, times, X(ANY, 1), X(SOME))},
        {BINARY(add, plus, X(SOME, ANY), X_SCALAR)},
        {BINARY(sub, minus, X(ANY, 17), X(17))},
        {BINARY(lt, less, X(3, ANY), X(3, 1)), .result = GIVES_BOOL},
        {"where", &where, .in = {X(ANY, 1), X(SOME), typed(LEHR_BOOL, X(ANY, SOME))}},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

static void casts_between_all_dtypes(void **state) {
    (void)state;
    const op_case cases[] = {
        {"cast from f32", &cast, .in = {typed(LEHR_F32, within(0, 200, X(35))), X_SCALAR}, .ulps = 0.1},
        {"cast from f64", &cast, .in = {typed(LEHR_F64, within(0, 200, X(35))), X_SCALAR}, .ulps = 0.1, .not_for = F32},
        {"cast from f64", &cast, .in = {typed(LEHR_F64, listing(NUMBERS(0.1, 0, 99.9), X(35))), X_SCALAR}, .ulps = 0.1},
        {"cast towards zero", &cast, .in = {typed(LEHR_F32, X(35)), X_SCALAR}, .not_for = U8},
        {"cast from i64", &cast, .in = {typed(LEHR_I64, within(-1e9, 1e9, X(35))), X_SCALAR}, .ulps = 0.1},
        {"cast from i32", &cast, .in = {typed(LEHR_I32, listing(NUMBERS(0, 256, -1, 7), X(35))), X_SCALAR}},
        {"cast from u8", &cast, .in = {typed(LEHR_U8, within(0, 256, X(35))), X_SCALAR}},
        {"cast from bool", &cast, .in = {typed(LEHR_BOOL, X(35)), X_SCALAR}},
        {"cast of NaN", &cast, .in = {typed(LEHR_F32, listing(NUMBERS(NAN, -0.0, INFINITY), X(35))), X_SCALAR},
         .not_for = I64 | I32 | U8},
    };
    check_ops(cases, ALL_DTYPES | EVERY_ISA);
}

static void dtypes_are_promoted(void **state) {
    const struct {
        lehr_dtype a, b;
        bool b_is_scalar;
        lehr_dtype want;
    } cases[] = {
        {LEHR_F32, LEHR_F64, false, LEHR_F64}, {LEHR_I64, LEHR_F32, false, LEHR_F32},
        {LEHR_I32, LEHR_I64, false, LEHR_I64}, {LEHR_U8, LEHR_I32, false, LEHR_I32},
        {LEHR_BOOL, LEHR_U8, false, LEHR_U8},  {LEHR_BOOL, LEHR_F64, false, LEHR_F64},
        {LEHR_F32, LEHR_F64, true, LEHR_F32},  {LEHR_I32, LEHR_I64, true, LEHR_I32},
        {LEHR_I64, LEHR_F32, true, LEHR_F32},  {LEHR_BOOL, LEHR_I64, true, LEHR_I64},
    };
    lehr_context *context = *state;
    lehr_graph *g = lehr_begin(context);
    lehr_tensor *sums[LEHR_LENGTH(cases)][2];
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_value a = lehr_input(g, tensor_of(context, cases[c].a, LEHR_INTS(2), NUMBERS(0, 1)));
        const lehr_ints shape = cases[c].b_is_scalar ? LEHR_SCALAR : LEHR_INTS(1);
        const lehr_value b = lehr_input(g, tensor_of(context, cases[c].b, shape, NUMBERS(200)));
        sums[c][0] = output_of(g, lehr_add(g, a, b));
        sums[c][1] = output_of(g, lehr_add(g, b, a));
    }
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        for (int order = 0; order < 2; order++) {
            assert_int_equal(lehr_tensor_dtype(sums[c][order]), cases[c].want);
            assert_holds(sums[c][order], 200, 201);
        }
}

static void large_integers_stay_exact(void **state) {
    lehr_context *context = *state;
    const int64_t large = (INT64_C(1) << 60) + 1;
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(2));
    int64_t *elements = lehr_tensor_data(tensor);
    elements[0] = large;
    elements[1] = large - 1;
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = lehr_input(g, tensor);
    const lehr_tensor *same = output_of(g, lehr_eq(g, x, lehr_integer(g, large)));
    const lehr_tensor *tripled = output_of(g, lehr_mul(g, x, lehr_integer(g, 3)));
    const lehr_tensor *sum = output_of(g, lehr_sum(g, x, LEHR_ALL_AXES, false));
    const lehr_tensor *least = output_of(g, lehr_argmax(g, lehr_neg(g, x), 0, false));
    run_step(g);
    assert_holds(same, 1, 0);
    assert_int_equal(*(const int64_t *)lehr_tensor_data(tripled), 3 * large);
    assert_int_equal(*(const int64_t *)lehr_tensor_data(sum), 2 * large - 1);
    assert_holds(least, 1);
}

static void floor_divide_rounds_down_and_refuses_zero(void **state) {
    lehr_tensor *a = tensor_of(*state, LEHR_I64, LEHR_INTS(6), NUMBERS(7, -7, 7, -7, -8, 0));
    lehr_tensor *b = tensor_of(*state, LEHR_I32, LEHR_INTS(6), NUMBERS(2, 2, -2, -2, 2, -1));
    const int64_t large = (INT64_C(1) << 60) + 1;
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *quotients = output_of(g, lehr_floor_divide(g, lehr_input(g, a), lehr_input(g, b)));
    const lehr_value multiple =
        lehr_mul(g, lehr_narrow(g, lehr_input(g, a), 0, lehr_fixed(0), lehr_fixed(1)), lehr_integer(g, large));
    const lehr_tensor *exact = output_of(g, lehr_floor_divide(g, multiple, lehr_integer(g, 7)));
    run_step(g);
    assert_holds(quotients, 3, -4, -4, 3, -4, 0);
    assert_int_equal(*(const int64_t *)lehr_tensor_data(exact), large);
    g = lehr_begin(*state);
    (void)output_of(g, lehr_floor_divide(g, lehr_input(g, b), lehr_input(g, a)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "a divisor is 0", "[5]");
    g = lehr_begin(*state);
    (void)lehr_floor_divide(g, lehr_input(g, a), lehr_constant(g, 2));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "takes integers");
}

static void bits_are_combined_and_shifted(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_I32, LEHR_INTS(6), NUMBERS(12, -12, 5, -5, 1, -1)));
    const lehr_value n = lehr_input(g, tensor_of(*state, LEHR_I32, LEHR_INTS(6), NUMBERS(2, 1, 32, 64, -1, -3)));
    const lehr_value bytes = lehr_cast(g, x, LEHR_U8), zero = lehr_integer(g, 0);
    const lehr_tensor *both = output_of(g, lehr_bitwise_and(g, x, lehr_integer(g, 6)));
    const lehr_tensor *either = output_of(g, lehr_bitwise_or(g, x, n));
    const lehr_tensor *differing = output_of(g, lehr_bitwise_xor(g, bytes, lehr_integer(g, 255)));
    const lehr_tensor *truths = output_of(g, lehr_bitwise_xor(g, lehr_lt(g, x, zero), lehr_lt(g, n, zero)));
    const lehr_tensor *left = output_of(g, lehr_shift_left(g, x, n)), *right = output_of(g, lehr_shift_right(g, x, n));
    const lehr_tensor *wrapped = output_of(g, lehr_shift_left(g, bytes, lehr_integer(g, 5)));
    run_step(g);
    assert_holds(both, 4, 4, 4, 2, 0, 6);
    assert_holds(either, 14, -11, 37, -5, -1, -1);
    assert_holds(differing, 243, 11, 250, 4, 254, 0);
    assert_holds(truths, 0, 1, 0, 1, 1, 0);
    assert_holds(left, 48, -24, 0, 0, 0, 0);
    assert_holds(right, 3, -6, 0, -1, 0, -1);
    assert_holds(wrapped, 128, 128, 160, 96, 32, 224);
    g = lehr_begin(*state);
    (void)lehr_bitwise_and(g, lehr_integer(g, 1), lehr_constant(g, 2));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "takes integers");
}

static void powers_of_integers_are_exact(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_I64, LEHR_INTS(7), NUMBERS(3, -2, 0, 2, 2, -1, -1)));
    const lehr_value n = lehr_input(g, tensor_of(*state, LEHR_I64, LEHR_INTS(7), NUMBERS(4, 5, 0, 64, -1, -3, -2)));
    const lehr_tensor *powers = output_of(g, lehr_integer_power(g, x, n));
    const lehr_tensor *large = output_of(g, lehr_integer_power(g, x, lehr_integer(g, 39)));
    run_step(g);
    assert_holds(powers, 81, -32, 1, 0, 0, -1, 1);
    assert_int_equal(*(const int64_t *)lehr_tensor_data(large), INT64_C(4052555153018976267));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unary_ops_in_every_dtype),
        cmocka_unit_test(binary_ops_in_every_dtype),
        cmocka_unit_test(nan_infinity_and_zero),
        scratch_test(accuracy_over_hard_ranges),
        cmocka_unit_test(activations),
        backend_test(slopes_at_corners_and_far_out),
        cmocka_unit_test(operands_broadcast),
        cmocka_unit_test(dynamic_axes),
        cmocka_unit_test(casts_between_all_dtypes),
        backend_test(dtypes_are_promoted),
        backend_test(large_integers_stay_exact),
        backend_test(floor_divide_rounds_down_and_refuses_zero),
        backend_test(bits_are_combined_and_shifted),
        backend_test(powers_of_integers_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
