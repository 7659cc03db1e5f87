#include "support/ops_check.h"

#include <math.h>

/* Each op here takes a list of integers, which its recorder explains. */
static const int64_t *arguments(const void *with) { return ((const lehr_ints *)with)->at; }

static array with_shape(lehr_arena *arena, const array *x, tuple shape) {
    array y = array_copy(arena, x);
    y.shape = shape;
    return y;
}

static lehr_shape fixed_shape(const lehr_ints *list, lehr_size *size) {
    for (int axis = 0; axis < list->count; axis++)
        size[axis] = lehr_fixed(list->at[axis]);
    return (lehr_shape){list->count, size};
}

static tuple as_tuple(const lehr_ints *list) {
    tuple t = {.rank = list->count};
    for (int axis = 0; axis < t.rank; axis++)
        t.at[axis] = list->at[axis];
    return t;
}

static lehr_value record_reshape(lehr_graph *g, const lehr_value *in, const void *sizes) {
    return lehr_reshape(g, in[0], fixed_shape(sizes, (lehr_size[LEHR_MAX_RANK]){0}));
}

static array reshape_reference(lehr_arena *arena, const array *in, const void *sizes) {
    tuple shape = as_tuple(sizes);
    int64_t product = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        product *= shape.at[axis];
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.at[axis] == -1)
            shape.at[axis] = in[0].count / -product;
    return with_shape(arena, &in[0], shape);
}

static lehr_value record_flatten(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_flatten(g, in[0], (int)arguments(with)[0], (int)arguments(with)[1]);
}

static array flatten_reference(lehr_arena *arena, const array *in, const void *with) {
    tuple shape = in[0].shape;
    const int first = axis_of(shape, arguments(with)[0]);
    for (int last = axis_of(shape, arguments(with)[1]); last > first; last--) {
        shape.at[first] *= shape.at[last];
        shape = tuple_without(shape, last);
    }
    return with_shape(arena, &in[0], shape);
}

static lehr_value record_unsqueeze(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_unsqueeze(g, in[0], (int)arguments(with)[0]);
}

static array unsqueeze_reference(lehr_arena *arena, const array *in, const void *with) {
    const int64_t axis = arguments(with)[0];
    return with_shape(arena, &in[0], tuple_with(in[0].shape, axis_of(in[0].shape, axis) + (axis < 0), 1));
}

static tuple permuted(tuple t, const lehr_ints *axes) {
    tuple result = t;
    for (int axis = 0; axis < t.rank; axis++)
        result.at[axis] = t.at[axis_of(t, axes->at[axis])];
    return result;
}

static lehr_value record_permute(lehr_graph *g, const lehr_value *in, const void *axes) {
    return lehr_permute(g, in[0], *(const lehr_ints *)axes);
}

static array permute_reference(lehr_arena *arena, const array *in, const void *axes) {
    const array y = array_zeros(arena, permuted(in[0].shape, axes));
    for (int64_t i = 0; i < y.count; i++)
        *element(&y, permuted(coordinates(&in[0], i), axes)) = in[0].at[i];
    return y;
}

static lehr_value record_transpose(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_transpose(g, in[0], (int)arguments(with)[0], (int)arguments(with)[1]);
}

static array transpose_reference(lehr_arena *arena, const array *in, const void *with) {
    const int a = axis_of(in[0].shape, arguments(with)[0]), b = axis_of(in[0].shape, arguments(with)[1]);
    int64_t axes[LEHR_MAX_RANK];
    for (int axis = 0; axis < LEHR_MAX_RANK; axis++)
        axes[axis] = axis == a ? b : axis == b ? a : axis;
    return permute_reference(arena, in, &(lehr_ints){in[0].shape.rank, axes});
}

/* To the shape of the second operand. */
static lehr_value record_broadcast(lehr_graph *g, const lehr_value *in, const void *with) {
    (void)with;
    return lehr_broadcast_to(g, in[0], lehr_shape_of(g, in[1]));
}

static array broadcast_reference(lehr_arena *arena, const array *in, const void *with) {
    (void)with;
    const array y = array_zeros(arena, in[1].shape);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = *element(&in[0], coordinates(&y, i));
    return y;
}

/* Copies as much of x as fits into y, moved along an axis. */
static void paste(const array *y, const array *x, int axis, int64_t offset) {
    for (int64_t i = 0; i < x->count; i++) {
        tuple where = coordinates(x, i);
        where.at[axis] += offset;
        if (where.at[axis] >= 0 && where.at[axis] < y->shape.at[axis])
            *element(y, where) = x->at[i];
    }
}

/* The axis, and how many elements to drop before and after. */
static lehr_value record_narrow(lehr_graph *g, const lehr_value *in, const void *with) {
    const int64_t *a = arguments(with);
    const lehr_size length = lehr_size_sub(g, lehr_size_of(g, in[0], (int)a[0]), lehr_fixed(a[1] + a[2]));
    return lehr_narrow(g, in[0], (int)a[0], lehr_fixed(a[1]), length);
}

static array narrow_reference(lehr_arena *arena, const array *in, const void *with) {
    const int64_t *a = arguments(with);
    tuple shape = in[0].shape;
    const int axis = axis_of(shape, a[0]);
    shape.at[axis] -= a[1] + a[2];
    const array y = array_zeros(arena, shape);
    paste(&y, &in[0], axis, -a[1]);
    return y;
}

/* The axis, how many elements to add before and after, and their value. */
static lehr_value record_pad(lehr_graph *g, const lehr_value *in, const void *with) {
    const int64_t *a = arguments(with);
    return lehr_pad(g, in[0], (int)a[0], lehr_fixed(a[1]), lehr_fixed(a[2]), (double)a[3]);
}

static array pad_reference(lehr_arena *arena, const array *in, const void *with) {
    const int64_t *a = arguments(with);
    tuple shape = in[0].shape;
    const int axis = axis_of(shape, a[0]);
    shape.at[axis] += a[1] + a[2];
    const array y = array_zeros(arena, shape);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = (double)a[3];
    paste(&y, &in[0], axis, a[1]);
    return y;
}

static lehr_value record_cat(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_cat(g, in, 1 + lehr_has_value(in[1]) + lehr_has_value(in[2]), (int)arguments(with)[0]);
}

static array cat_reference(lehr_arena *arena, const array *in, const void *with) {
    tuple shape = in[0].shape;
    const int axis = axis_of(shape, arguments(with)[0]);
    shape.at[axis] += in[1].shape.at[axis] + in[2].shape.at[axis];
    const array y = array_zeros(arena, shape);
    int64_t offset = 0;
    for (int k = 0; k < MAX_OPERANDS; k++) {
        paste(&y, &in[k], axis, offset);
        offset += in[k].shape.at[axis];
    }
    return y;
}

typedef struct {
    const op_under_test *op;
    lehr_ints with;
} chain_link;

/* Applies a list of ops, ended by one that is NULL: a compiler folds these into one index expression. */
static lehr_value record_chain(lehr_graph *g, const lehr_value *in, const void *links) {
    lehr_value x = in[0];
    for (const chain_link *link = links; link->op; link++)
        x = link->op->record(g, (lehr_value[MAX_OPERANDS]){x, x}, &link->with);
    return x;
}

static array chain_reference(lehr_arena *arena, const array *in, const void *links) {
    array x = in[0];
    for (const chain_link *link = links; link->op; link++)
        x = link->op->reference(arena, (array[MAX_OPERANDS]){x, x}, &link->with);
    return x;
}

static const op_under_test reshape = {record_reshape, reshape_reference, NULL};
static const op_under_test flatten = {record_flatten, flatten_reference, NULL};
static const op_under_test unsqueeze = {record_unsqueeze, unsqueeze_reference, NULL};
static const op_under_test permute = {record_permute, permute_reference, NULL};
static const op_under_test transpose = {record_transpose, transpose_reference, NULL};
static const op_under_test broadcast_to = {record_broadcast, broadcast_reference, NULL};
static const op_under_test narrow = {record_narrow, narrow_reference, NULL};
static const op_under_test pad = {record_pad, pad_reference, NULL};
static const op_under_test cat = {record_cat, cat_reference, NULL};
static const op_under_test chain = {record_chain, chain_reference, NULL};

#define OP(op, ...) #op, &op, &LEHR_INTS(__VA_ARGS__)
#define THEN(op, ...) ((chain_link){&op, LEHR_INTS(__VA_ARGS__)})
#define CHAIN(...) "chain", &chain, ((const chain_link[]){__VA_ARGS__, {0}})

static void each_op_in_every_dtype(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(reshape, 7, -1), .in = {X(3, 7, 2)}},
        {OP(flatten, 1, -1), .in = {X(2, 3, 5)}},
        {OP(unsqueeze, -1), .in = {X(2, 3)}},
        {OP(permute, 2, 0, 1), .in = {X(3, 5, 19)}},
        {OP(transpose, 0, 1), .in = {X(17, 18)}},
        {OP(broadcast_to, 0), .in = {X(3, 1), X(2, 3, 19)}},
        {OP(narrow, 1, 3, 2), .in = {X(3, 24)}},
        {OP(pad, -1, 2, 3, 1), .in = {X(3, 18)}},
        {OP(cat, 1), .in = {X(2, 3), X(2, 17), X(2, 1)}},
    };
    check_ops(cases, ALL_DTYPES | EVERY_ISA);
}

static void shapes_at_the_edges(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(reshape, 1, 1), .in = {X_SCALAR}},
        {"reshape", &reshape, &LEHR_SCALAR, .in = {X(1, 1)}},
        {OP(reshape, 0, 5), .in = {X(3, 0)}},
        {OP(flatten, 1, 1), .in = {X(2, 3, 2)}},
        {OP(flatten, 0, -2), .in = {X(2, 3, 2)}},
        {OP(unsqueeze, 0), .in = {X_SCALAR}},
        {OP(unsqueeze, -3), .in = {X(2, 3)}},
        {OP(permute, 0, 1), .in = {X(2, 3)}},
        {OP(permute, 0, 2, 3, 1), .in = {X(2, 17, 3, 2)}},
        {OP(permute, -1, 3, 0, 2, 1), .in = {X(2, 3, 1, 4, 5)}},
        {OP(permute, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), .in = {X(2, 1, 2, 1, 3, 1, 2, 1, 2, 2)}},
        {OP(transpose, -1, 1), .in = {X(2, 3)}},
        {OP(transpose, 0, 2), .in = {X(2, 0, 3)}},
        {OP(broadcast_to, 0), .in = {X_SCALAR, X(3, 5)}},
        {OP(broadcast_to, 0), .in = {X(1, 5), X(0, 5)}},
        {OP(broadcast_to, 0), .in = {X(2, 1, 3), X(2, 4, 3)}},
        {OP(narrow, 0, 0, 0), .in = {X(4, 3)}},
        {OP(narrow, 0, 4, 0), .in = {X(4, 3)}},
        {OP(narrow, -2, 1, 2), .in = {X(2, 4, 3)}},
        {OP(pad, 0, 0, 0, 7), .in = {X(4)}},
        {OP(pad, 0, 40, 37, -3), .in = {X(1)}},
        {OP(pad, 1, 1, 2, 5), .in = {X(2, 0, 3)}},
        {OP(pad, 0, 2, 0, 0), .in = {X(3, 17)}},
        {OP(cat, 0), .in = {X(5)}},
        {OP(cat, 0), .in = {X(2, 17), X(0, 17), X(1, 17)}},
        {OP(cat, -1), .in = {X(3, 0), X(3, 0)}},
        {OP(cat, 0), .in = {listing(NUMBERS(NAN, INFINITY, -INFINITY), X(3)), X(18)}},
    };
    check_ops(cases, FLOATS);
}

static void chains_of_movements(void **state) {
    (void)state;
    const op_case cases[] = {
        {CHAIN(THEN(transpose, 0, 1), THEN(reshape, 4, 15)), .in = {X(6, 10)}},
        {CHAIN(THEN(reshape, 5, 12), THEN(transpose, 0, 1), THEN(reshape, 3, 20), THEN(transpose, 0, 1)),
         .in = {X(6, 10)}},
        {CHAIN(THEN(permute, 1, 2, 0), THEN(permute, 1, 2, 0), THEN(flatten, 0, 1)), .in = {X(2, 3, 5)}},
        {CHAIN(THEN(pad, 0, 1, 2, 3), THEN(pad, 1, 2, 1, -4), THEN(flatten, 0, 1)), .in = {X(3, 5)}},
        {CHAIN(THEN(pad, 0, 1, 2, 3), THEN(pad, 0, 2, 1, -4)), .in = {X(17)}},
        {CHAIN(THEN(pad, 1, 4, 4, 1), THEN(narrow, 1, 2, 5)), .in = {X(2, 19)}},
        {CHAIN(THEN(narrow, 1, 2, 5), THEN(pad, 1, 2, 5, 0)), .in = {X(2, 19)}},
        {CHAIN(THEN(narrow, 1, 1, 1), THEN(reshape, -1), THEN(narrow, 0, 3, 2)), .in = {X(5, 9)}},
        {CHAIN(THEN(cat, 1), THEN(transpose, 0, 1), THEN(cat, 1), THEN(narrow, 0, 3, 1)), .in = {X(3, 5)}},
        {CHAIN(THEN(cat, 0), THEN(reshape, 2, 3, 7), THEN(pad, 1, 1, 0, 2), THEN(permute, 2, 1, 0)), .in = {X(21)}},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(reshape, -1, 3), .in = {X(ANY, 6)}},
        {OP(reshape, 2, -1), .in = {X(ANY, 2, SOME)}},
        {OP(flatten, 0, 1), .in = {X(ANY, SOME, 2)}},
        {OP(unsqueeze, 1), .in = {X(ANY, SOME)}},
        {OP(permute, 2, 0, 1), .in = {X(ANY, 3, SOME)}},
        {OP(broadcast_to, 0), .in = {X(SOME, 1), X(2, SOME, ANY)}},
        {OP(narrow, 1, 2, 3), .in = {X(ANY, WIDE)}},
        {OP(pad, 1, 1, 2, 4), .in = {X(SOME, ANY)}},
        {OP(cat, 1), .in = {X(2, ANY), X(2, 3), X(2, SOME)}},
        {OP(cat, 0), .in = {X(SOME, WIDE), X(ANY, WIDE)}},
        {CHAIN(THEN(transpose, 0, 1), THEN(flatten, 0, 1), THEN(pad, 0, 1, 1, 2)), .in = {X(ANY, SOME)}},
    };
    check_ops(cases, FLOATS | I64);
}

static void new_arrays_in_every_dtype(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *full[LEHR_BOOL + 1], *counting[LEHR_BOOL];
    for (int dtype = LEHR_F32; dtype <= LEHR_BOOL; dtype++)
        full[dtype] = output_of(g, lehr_full(g, LEHR_SHAPE(lehr_fixed(3), lehr_fixed(1)), 2.5, (lehr_dtype)dtype));
    for (int dtype = LEHR_F32; dtype < LEHR_BOOL; dtype++)
        counting[dtype] = output_of(g, lehr_arange(g, lehr_fixed(19), (lehr_dtype)dtype));
    const lehr_tensor *lowest = output_of(g, lehr_full(g, (lehr_shape){0}, -INFINITY, LEHR_F32));
    const lehr_tensor *empty = output_of(g, lehr_arange(g, lehr_fixed(0), LEHR_I64));
    run_step(g);
    const double stored[] = {2.5, 2.5, 2, 2, 2, 1};
    for (int dtype = LEHR_F32; dtype <= LEHR_BOOL; dtype++) {
        assert_int_equal(lehr_tensor_dtype(full[dtype]), dtype);
        assert_shape(full[dtype], 3, 1);
        assert_holds(full[dtype], stored[dtype], stored[dtype], stored[dtype]);
    }
    for (int dtype = LEHR_F32; dtype < LEHR_BOOL; dtype++) {
        assert_int_equal(lehr_tensor_dtype(counting[dtype]), dtype);
        assert_holds(counting[dtype], 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18);
    }
    assert_holds(lowest, -INFINITY);
    assert_shape(empty, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_op_in_every_dtype), cmocka_unit_test(shapes_at_the_edges),
        cmocka_unit_test(chains_of_movements),    cmocka_unit_test(dynamic_axes),
        backend_test(new_arrays_in_every_dtype),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
