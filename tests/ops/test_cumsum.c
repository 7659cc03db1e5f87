#include "support/ops_check.h"

static lehr_value record_cumsum(lehr_graph *g, const lehr_value *in, const void *axis) {
    return lehr_cumsum(g, in[0], *(const int *)axis);
}

static array running_sums(lehr_arena *arena, const array *in, const void *with) {
    const array y = array_copy(arena, in);
    const int axis = axis_of(y.shape, *(const int *)with);
    for (int64_t i = 0; i < y.count; i++) {
        tuple before = coordinates(&y, i);
        if (before.at[axis]-- > 0)
            y.at[i] += *element(&y, before);
    }
    return y;
}

static void sums_from_the_end(const array *in, const void *with, const array *dy, const array *grad) {
    const int axis = axis_of(in->shape, *(const int *)with);
    for (int64_t i = 0; i < dy->count; i++)
        for (tuple at = coordinates(dy, i); at.at[axis] >= 0; at.at[axis]--)
            *element(grad, at) += dy->at[i];
}

static const op_under_test cumsum = {record_cumsum, running_sums, sums_from_the_end};

#define CUMSUM(x, axis) "cumsum of " #x " along " #axis, &cumsum, &(const int){axis}, {x}, .result = GIVES_SUM

static void every_axis_and_dtype(void **state) {
    (void)state;
    const op_case cases[] = {
        {CUMSUM(X(7), 0), .twice = true}, {CUMSUM(X(2, 3, 5), 0)}, {CUMSUM(X(2, 3, 5), 1)},
        {CUMSUM(X(2, 3, 5), -1)},         {CUMSUM(X(0, 3), 0)},    {CUMSUM(X(3, 1), 1)},
    };
    check_ops(cases, FLOATS | I32 | BOOL);
}

static void dynamic_axes_and_many_tasks(void **state) {
    (void)state;
    const op_case cases[] = {
        {CUMSUM(X(ANY, 3), 0)},
        {CUMSUM(X(2, SOME, ANY), 1)},
        {CUMSUM(X(2, 3, 515), 1)},
        {CUMSUM(X(11001, 3), 1)},
    };
    check_ops(cases, F32);
}

static void a_transposed_operand(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(2, 3), NUMBERS(1, 2, 3, 4, 5, 6)));
    const lehr_tensor *y = output_of(g, lehr_cumsum(g, lehr_transpose(g, x, 0, 1), 1));
    run_step(g);
    assert_holds(y, 1, 5, 2, 7, 3, 9);
}

static void a_long_sum_keeps_its_precision(void **state) {
    enum { LENGTH = 1 << 20 };
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *y = output_of(g, lehr_cumsum(g, lehr_full(g, LEHR_SHAPE(lehr_fixed(LENGTH)), 0.1, LEHR_F32), 0));
    run_step(g);
    assert_true(is_close(lehr_tensor_get(y, LENGTH - 1) / LENGTH, 0.1, 1e-8));
}

static void a_missing_axis_is_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_cumsum(g, zeros_in(g, LEHR_F32, LEHR_INTS(3)), 1);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "cumsum (test_cumsum.c:", "no axis 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_axis_and_dtype),  cmocka_unit_test(dynamic_axes_and_many_tasks),
        backend_test(a_transposed_operand),      backend_test(a_long_sum_keeps_its_precision),
        context_test(a_missing_axis_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
