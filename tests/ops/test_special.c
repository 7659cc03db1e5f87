#include <math.h>

#include "support/ops_check.h"

typedef struct {
    lehr_value (*record)(lehr_graph *g, lehr_value x);
    double (*reference)(double x);
    lehr_special_function special; /* if there is no function to record it */
} unary;

static lehr_value record_unary(lehr_graph *g, const lehr_value *in, const void *with) {
    const unary *f = with;
    return f->record ? f->record(g, in[0]) : lehr_special(g, f->special, in[0], LEHR_NO_VALUE);
}

static array unary_values(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_copy(arena, in);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = ((const unary *)with)->reference(y.at[i]);
    return y;
}

typedef struct {
    double (*reference)(double a, double b);
    lehr_special_function special;
} binary;

static lehr_value record_binary(lehr_graph *g, const lehr_value *in, const void *with) {
    const binary *f = with;
    return f->reference == atan2 ? lehr_atan2(g, in[0], in[1]) : lehr_special(g, f->special, in[0], in[1]);
}

static array binary_values(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_zeros(arena, broadcast_shape(in[0].shape, in[1].shape));
    for (int64_t i = 0; i < y.count; i++) {
        const tuple at = coordinates(&y, i);
        y.at[i] = ((const binary *)with)->reference(*element(&in[0], at), *element(&in[1], at));
    }
    return y;
}

static const op_under_test of_one = {record_unary, unary_values}, of_two = {record_binary, binary_values};

#define TRIG(f, x)                                                                                                     \
#f, &of_one, &(unary){lehr_##f, f }, { x }
#define SPECIAL(name, f, x)                                                                                            \
#name, &of_one, &(unary){NULL, f, LEHR_SPECIAL_##name }, { x }
#define BINARY(name, f, ...)                                                                                           \
#name, &of_two, &(binary){f, LEHR_SPECIAL_##name }, { __VA_ARGS__ }
#define EDGES listing(NUMBERS(0, 1, -1, 1e-20, 0.9999999, 1.0000001, -3, 1e30, -1e30, INFINITY, -INFINITY, NAN), X(12))
#define CORNERS(...) listing(NUMBERS(0, -0.0, 2, -2, INFINITY, -INFINITY, NAN), X(__VA_ARGS__))

static void trigonometric_and_hyperbolic(void **state) {
    (void)state;
    const op_case cases[] = {
        {TRIG(tan, within(-1.2, 1.2, X(9))), .ulps = 4},
        {TRIG(asin, within(-0.9, 0.9, X(9))), .ulps = 4},
        {TRIG(acos, within(-0.9, 0.9, X(9))), .ulps = 4},
        {TRIG(atan, X(40)), .ulps = 4, .twice = true},
        {TRIG(sinh, X(9)), .ulps = 4},
        {TRIG(cosh, X(9)), .ulps = 4},
        {TRIG(asinh, X(9)), .ulps = 4},
        {TRIG(acosh, within(1.1, 9, X(9))), .ulps = 4},
        {TRIG(atanh, within(-0.9, 0.9, X(9))), .ulps = 4},
        {TRIG(asin, EDGES), .ulps = 4},
        {TRIG(acos, EDGES), .ulps = 4},
        {TRIG(asinh, EDGES), .ulps = 4},
        {TRIG(acosh, EDGES), .ulps = 4},
        {"atan2", &of_two, &(binary){atan2}, {X(5, 1), X(4)}, .ulps = 4},
        {"atan2", &of_two, &(binary){atan2}, {CORNERS(7, 1), CORNERS(7)}, .ulps = 4},
    };
    check_ops(cases, FLOATS);
}

/* The references are integrals, or the roots of libm's functions. */

static double root(double (*rising)(double), double y) {
    double low = -9, high = 9;
    for (int i = 0; i < 70; i++)
        *(rising((low + high) / 2) < y ? &low : &high) = (low + high) / 2;
    return low;
}

static double normal(double x) { return erfc(-x / M_SQRT2) / 2; }
static double erfinv(double x) { return root(erf, x); }
static double ndtri(double p) { return root(normal, p); }
static double erfcx(double x) { return (double)(expl((long double)x * x) * erfcl(x)); }

static double scaled_i(int order, double x) {
    enum { POINTS = 200 };
    double sum = 0;
    for (int i = 0; i < POINTS; i++)
        sum += exp(x * cos(2 * M_PI * i / POINTS) - fabs(x)) * cos(order * 2 * M_PI * i / POINTS);
    return sum / POINTS;
}

static double scaled_k(int order, double x) {
    double sum = 0;
    for (int i = -400; i <= 400; i++)
        sum += exp(x - x * cosh(i / 50.0) + order * i / 50.0);
    return sum / 100;
}

static double i0e(double x) { return scaled_i(0, x); }
static double i1e(double x) { return scaled_i(1, x); }
static double k0e(double x) { return scaled_k(0, x); }
static double k1e(double x) { return scaled_k(1, x); }
static double chebyshev(double z, double degree) { return cos(degree * acos(z)); }

static void special_functions(void **state) {
    (void)state;
    const op_case cases[] = {
        {SPECIAL(ERFC, erfc, X(6))},
        {SPECIAL(ERFCX, erfcx, within(-1, 40, X(12)))},
        {SPECIAL(ERFINV, erfinv, within(-0.95, 0.95, X(12)))},
        {SPECIAL(NDTRI, ndtri, within(0.05, 0.95, X(12)))},
        {SPECIAL(LGAMMA, lgamma, within(0.5, 20, X(12))), .twice = true},
        {SPECIAL(LGAMMA, lgamma, within(-2.8, -2.2, X(4))), .twice = true},
        {SPECIAL(J0, j0, X(4))},
        {SPECIAL(J1, j1, X(4))},
        {SPECIAL(Y0, y0, within(0.5, 9, X(4)))},
        {SPECIAL(Y1, y1, within(0.5, 9, X(4)))},
        {SPECIAL(I0E, i0e, within(-30, 30, X(12)))},
        {SPECIAL(I1E, i1e, within(-30, 30, X(12)))},
        {SPECIAL(K0E, k0e, within(0.3, 20, X(12)))},
        {SPECIAL(K1E, k1e, within(0.3, 20, X(12)))},
        {BINARY(FMOD, fmod, within(-9, 9, X(3, 1)), within(1, 2, X(4)))},
        {BINARY(COPYSIGN, copysign, X(6), X(6))},
        {BINARY(CHEBYSHEV_T, chebyshev, within(-1, 1, X(4)), listing(NUMBERS(0, 1, 2, 9), X(4)))},
    };
    check_ops(cases, F64);
}

static lehr_tensor *value_of(lehr_graph *g, lehr_special_function function, numbers a, numbers b) {
    lehr_context *context = lehr_graph_context(g);
    const lehr_value first = lehr_input(g, tensor_of(context, LEHR_F32, LEHR_INTS(a.count), a));
    const lehr_value second =
        b.count ? lehr_input(g, tensor_of(context, LEHR_F32, LEHR_INTS(b.count), b)) : LEHR_NO_VALUE;
    return output_of(g, lehr_special(g, function, first, second));
}

static void known_values_and_poles(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *digamma = value_of(g, LEHR_SPECIAL_DIGAMMA, NUMBERS(1, 0, -2, INFINITY), (numbers){0});
    const lehr_tensor *inverse = value_of(g, LEHR_SPECIAL_ERFINV, NUMBERS(0, 1, -1, 2), (numbers){0});
    const lehr_tensor *zeta = value_of(g, LEHR_SPECIAL_ZETA, NUMBERS(2, 2, 1, 0.5), NUMBERS(1, -0.5, 1, 1));
    const lehr_tensor *cancelled = value_of(g, LEHR_SPECIAL_ZETA, NUMBERS(7), NUMBERS(-88.5, 89.5));
    const lehr_tensor *lower = value_of(g, LEHR_SPECIAL_IGAMMA, NUMBERS(1, 0.5, 0, 9e6), NUMBERS(0.5, 4, 1, 9e6));
    const lehr_tensor *legendre = value_of(g, LEHR_SPECIAL_LEGENDRE_P, NUMBERS(0.5), NUMBERS(-1, 2, 3));
    run_step(g);
    assert_holds(digamma, -0.5772156649, -INFINITY, NAN, INFINITY);
    assert_holds(inverse, 0, INFINITY, -INFINITY, NAN);
    assert_holds(zeta, M_PI * M_PI / 6, 4 + M_PI * M_PI / 2, INFINITY, NAN);
    assert_true(is_close(lehr_tensor_get(cancelled, 0) / lehr_tensor_get(cancelled, 1), 1, 1e-6));
    assert_holds(lower, 1 - exp(-0.5), erf(2), 1, 0.5 + 1 / (3 * sqrt(2 * M_PI * 9e6)));
    assert_holds(legendre, 0, -0.125, -0.4375);
}

static void a_missing_gradient_is_an_error_only_if_it_is_needed(void **state) {
    for (int wrt = 1; wrt >= 0; wrt--) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value in[] = {lehr_input(g, vector_of(*state, 1)), lehr_input(g, vector_of(*state, 2))};
        const lehr_tensor *slope =
            output_of(g, lehr_grad(g, lehr_special(g, LEHR_SPECIAL_IGAMMA, in[0], in[1]), in[wrt]));
        if (wrt == 0) {
            assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "igamma", "no gradient by this operand");
            continue;
        }
        run_step(g);
        assert_holds(slope, exp(-2));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trigonometric_and_hyperbolic),
        cmocka_unit_test(special_functions),
        backend_test(known_values_and_poles),
        context_test(a_missing_gradient_is_an_error_only_if_it_is_needed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
