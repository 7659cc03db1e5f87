#include "support/ops_check.h"

#include <math.h>

static int number(const void *with) { return *(const int *)with; }

static lehr_value record_gather(lehr_graph *g, const lehr_value *in, const void *axis) {
    return lehr_gather(g, in[0], number(axis), in[1]);
}

static array gather_reference(lehr_arena *arena, const array *in, const void *axis) {
    const array y = array_zeros(arena, in[1].shape);
    for (int64_t i = 0; i < y.count; i++) {
        tuple where = coordinates(&y, i);
        where.at[axis_of(where, number(axis))] = (int64_t)in[1].at[i];
        y.at[i] = *element(&in[0], where);
    }
    return y;
}

static lehr_value record_index_select(lehr_graph *g, const lehr_value *in, const void *axis) {
    return lehr_index_select(g, in[0], number(axis), in[1]);
}

static array index_select_reference(lehr_arena *arena, const array *in, const void *with) {
    const int axis = axis_of(in[0].shape, number(with));
    tuple shape = tuple_without(in[0].shape, axis);
    int64_t inner = 1;
    for (int i = axis; i < shape.rank; i++)
        inner *= shape.at[i];
    for (int i = 0; i < in[1].shape.rank; i++)
        shape = tuple_with(shape, axis + i, in[1].shape.at[i]);
    const array y = array_zeros(arena, shape);
    for (int64_t i = 0; i < y.count; i++) {
        const int64_t outer = i / inner / in[1].count, chosen = (int64_t)in[1].at[i / inner % in[1].count];
        y.at[i] = in[0].at[(outer * in[0].shape.at[axis] + chosen) * inner + i % inner];
    }
    return y;
}

static lehr_value record_scatter_add(lehr_graph *g, const lehr_value *in, const void *axis) {
    return lehr_scatter_add(g, in[0], number(axis), in[1], in[2]);
}

static array scatter_add_reference(lehr_arena *arena, const array *in, const void *axis) {
    const array y = array_copy(arena, &in[0]);
    for (int64_t i = 0; i < in[2].count; i++) {
        tuple where = coordinates(&in[2], i);
        where.at[axis_of(where, number(axis))] = (int64_t)in[1].at[i];
        *element(&y, where) += in[2].at[i];
    }
    return y;
}

/* The first operand gives the dtype, and its length the number of classes. */
static lehr_value record_one_hot(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_one_hot(g, in[1], lehr_size_of(g, in[0], 0), lehr_dtype_of(g, in[0]));
}

static array one_hot_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    const array y = array_zeros(arena, tuple_with(in[1].shape, in[1].shape.rank, in[0].count));
    for (int64_t i = 0; i < in[1].count; i++)
        y.at[i * in[0].count + (int64_t)in[1].at[i]] = 1;
    return y;
}

static const op_under_test gather = {record_gather, gather_reference, NULL};
static const op_under_test index_select = {record_index_select, index_select_reference, NULL};
static const op_under_test scatter_add = {record_scatter_add, scatter_add_reference, NULL};
static const op_under_test one_hot = {record_one_hot, one_hot_reference, NULL};

#define OP(op, axis)                                                                                                   \
#op, &op, &(int) { axis }
#define BELOW(bound, ...) indices(LEHR_I64, bound, X(__VA_ARGS__))

static void each_op_in_every_dtype(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(gather, 1), .in = {X(3, 7), BELOW(7, 3, 19)}},
        {OP(gather, 0), .in = {X(4, 17), indices(LEHR_I32, 4, X(2, 17))}},
        {OP(index_select, 0), .in = {X(5, 19), BELOW(5, 2, 4)}},
        {OP(index_select, -1), .in = {X(2, 9), indices(LEHR_I32, 9, X(21))}},
        {OP(scatter_add, 1), .in = {X(3, 4), BELOW(4, 3, 19), X(3, 19)}, .not_for = BOOL},
        {OP(scatter_add, 0), .in = {X(3, 17), indices(LEHR_I32, 3, X(5, 17)), X(5, 17)}, .not_for = BOOL},
        {OP(one_hot, 0), .in = {X(19), BELOW(19, 2, 3)}},
    };
    check_ops(cases, ALL_DTYPES | EVERY_ISA);
}

static void shapes_at_the_edges(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(gather, 0), .in = {X(1), BELOW(1, 1)}},
        {OP(gather, -2), .in = {X(2, 5, 3), BELOW(5, 2, 1, 3)}},
        {OP(gather, 1), .in = {X(4, 5, 3), BELOW(5, 2, 6, 2)}},
        {OP(gather, 1), .in = {X(3, 5), BELOW(5, 3, 0)}},
        {OP(gather, 0), .in = {listing(NUMBERS(NAN, 1, INFINITY), X(3)), BELOW(3, 20)}},
        {OP(index_select, 1), .in = {X(2, 5, 3), indices(LEHR_I64, 5, X_SCALAR)}},
        {OP(index_select, 1), .in = {X(2, 5, 3), BELOW(5, 2, 1, 2)}},
        {OP(index_select, 0), .in = {X(5, 3), BELOW(5, 0)}},
        {OP(index_select, 0), .in = {X(2), BELOW(2, 301)}},
        {OP(scatter_add, 0), .in = {X(1), BELOW(1, 67), X(67)}},
        {OP(scatter_add, -2), .in = {X(2, 4, 3), BELOW(4, 2, 6, 3), X(2, 6, 3)}},
        {OP(scatter_add, 0), .in = {X(4, 2), BELOW(4, 0, 2), X(0, 2)}},
        {OP(scatter_add, 0), .in = {X(9), BELOW(9, 3), listing(NUMBERS(NAN, 1, INFINITY), X(3))}},
        {OP(one_hot, 0), .in = {X(1), indices(LEHR_I32, 1, X_SCALAR)}},
        {OP(one_hot, 0), .in = {X(3), BELOW(3, 0)}},
    };
    check_ops(cases, FLOATS);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(gather, 1), .in = {X(ANY, SOME), BELOW(SOME, ANY, 2)}},
        {OP(index_select, 0), .in = {X(WIDE, 3), BELOW(WIDE, ANY, SOME)}},
        {OP(scatter_add, 0), .in = {X(SOME, 2), BELOW(SOME, ANY, 2), X(ANY, 2)}},
        {OP(one_hot, 0), .in = {X(SOME), BELOW(SOME, ANY)}},
    };
    check_ops(cases, FLOATS);
}

static lehr_value use_index(lehr_graph *g, int op, lehr_value index) {
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(5));
    switch (op) {
    case 0:
        return lehr_gather(g, x, 0, index);
    case 1:
        return lehr_index_select(g, x, 0, index);
    case 2:
        return lehr_scatter_add(g, x, 0, index, zeros_in(g, LEHR_F32, LEHR_INTS(3)));
    default:
        return lehr_one_hot(g, index, lehr_fixed(5), LEHR_F32);
    }
}

static void an_index_out_of_range_fails_the_step(void **state) {
    static const struct {
        double index;
        const char *shown;
    } cases[] = {{5, "5"}, {-1, "-1"}, {4294967297.0, "4294967297"}};
    lehr_context *context = *state;
    for (int op = 0; op < 4; op++)
        for (int c = 0; c < LEHR_LENGTH(cases); c++) {
            lehr_tensor *index = tensor_of(context, LEHR_I64, LEHR_INTS(3), NUMBERS(0, 4, cases[c].index));
            lehr_graph *g = lehr_begin(context);
            output_of(g, use_index(g, op, lehr_input(g, index)));
            assert_error(context, lehr_run(g), LEHR_ERROR_VALUE, cases[c].shown, "[2]", "test_indexing.c");
        }
}

static void no_index_fits_an_empty_axis(void **state) {
    lehr_context *context = *state;
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(0, 3));
    output_of(g, lehr_index_select(g, x, 0, zeros_in(g, LEHR_I64, LEHR_INTS(2))));
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    assert_contains(lehr_error_message(context), "index_select");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_op_in_every_dtype),
        cmocka_unit_test(shapes_at_the_edges),
        cmocka_unit_test(dynamic_axes),
        backend_test(an_index_out_of_range_fails_the_step),
        backend_test(no_index_fits_an_empty_axis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
