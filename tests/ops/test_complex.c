#include "support/ops_check.h"

#include <math.h>

typedef struct {
    lehr_value (*op)(lehr_graph *g, lehr_value z);
    double (*scalar)(double real, double imag);
} of_pair;

static lehr_value record_of_pair(lehr_graph *g, const lehr_value *in, const void *with) {
    return ((const of_pair *)with)->op(g, in[0]);
}

static array of_pair_reference(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_zeros(arena, tuple_without(in[0].shape, in[0].shape.rank - 1));
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = ((const of_pair *)with)->scalar(in[0].at[2 * i], in[0].at[2 * i + 1]);
    return y;
}

static lehr_value record_pair(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_complex(g, in[0], in[1]);
}

static array pair_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    const tuple shape = broadcast_shape(in[0].shape, in[1].shape);
    const array z = array_zeros(arena, tuple_with(shape, shape.rank, 2));
    for (int64_t i = 0; i < z.count; i++)
        z.at[i] = *element(&in[i % 2], tuple_without(coordinates(&z, i), shape.rank));
    return z;
}

static double first(double real, double imag) { return (void)imag, real; }
static double second(double real, double imag) { return (void)real, imag; }

static const op_under_test unpair = {record_of_pair, of_pair_reference, NULL};
static const op_under_test pair = {record_pair, pair_reference, NULL};

#define OF_PAIR(op, scalar, z) #op, &unpair, &(of_pair){lehr_##op, scalar }, .in = {z }

static void values_and_gradients(void **state) {
    (void)state;
    const numbers extreme = NUMBERS(3e30, -4e30, 3e-30, 4e-30, 0, 0, 1, -INFINITY, INFINITY, INFINITY, NAN, 1, 0, NAN);
    const op_case cases[] = {
        {OF_PAIR(real, first, X(3, 2))},
        {OF_PAIR(imag, second, X(2))},
        {OF_PAIR(complex_abs, hypot, X(ANY, 7, 2)), .twice = true, .ulps = 4},
        {OF_PAIR(complex_abs, hypot, listing(extreme, X(7, 2))), .ulps = 4},
        {"complex", &pair, .in = {X(3, 1), X(5)}},
    };
    check_ops(cases, FLOATS);
}

static void the_gradient_of_abs_is_finite_at_any_scale(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const numbers parts = NUMBERS(0, 0, 3e30, -4e30, 3e-30, 4e-30);
    const lehr_value z = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(3, 2), parts));
    const lehr_tensor *grad = output_of(g, lehr_grad(g, lehr_sum(g, lehr_complex_abs(g, z), LEHR_ALL_AXES, false), z));
    run_step(g);
    assert_holds(grad, 0, 0, 0.6, -0.8, 0.6, 0.8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_gradients),
        backend_test(the_gradient_of_abs_is_finite_at_any_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
