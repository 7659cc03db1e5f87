#include <math.h>

#include "support/ops_check.h"

typedef enum { SORT, ARGSORT, TOPK, ARGTOPK, CUMMAX, ARGCUMMIN } kind;

typedef struct {
    kind kind;
    int axis;
    bool descending;
    int64_t k;
} ordering;

static lehr_value record_order(lehr_graph *g, const lehr_value *in, const void *with) {
    const ordering *o = with;
    if (o->kind == SORT || o->kind == ARGSORT)
        return (o->kind == SORT ? lehr_sort : lehr_argsort)(g, in[0], o->axis,
                                                            &(lehr_sort_options){o->descending, true});
    if (o->kind == TOPK || o->kind == ARGTOPK)
        return (o->kind == TOPK ? lehr_topk : lehr_argtopk)(g, in[0], lehr_fixed(o->k), o->axis,
                                                            &(lehr_topk_options){.smallest = !o->descending});
    return (o->kind == CUMMAX ? lehr_cummax : lehr_argcummin)(g, in[0], o->axis);
}

static bool is_less(double a, double b) { return isnan(b) ? !isnan(a) : a < b; }

static double along(const array *x, tuple at, int axis, int64_t i) {
    at.at[axis] = i;
    return *element(x, at);
}

/* An element's place is the count of those that come before it. */
static array ordered(lehr_arena *arena, const array *in, const void *with) {
    const ordering *o = with;
    const int axis = axis_of(in->shape, o->axis);
    tuple shape = in->shape;
    shape.at[axis] = o->kind == TOPK || o->kind == ARGTOPK ? o->k : shape.at[axis];
    const array y = array_zeros(arena, shape);
    for (int64_t i = 0; i < in->count; i++) {
        tuple at = coordinates(in, i);
        const int64_t own = at.at[axis];
        int64_t place = 0;
        for (int64_t j = 0; j < in->shape.at[axis]; j++) {
            const double other = along(in, at, axis, j);
            const bool is_below = is_less(other, in->at[i]), is_above = is_less(in->at[i], other);
            place += is_below == is_above ? j < own : is_above == o->descending;
        }
        at.at[axis] = place;
        if (place < shape.at[axis])
            *element(&y, at) = o->kind == SORT || o->kind == TOPK ? in->at[i] : (double)own;
    }
    return y;
}

static array running_extremes(lehr_arena *arena, const array *in, const void *with) {
    const ordering *o = with;
    const int axis = axis_of(in->shape, o->axis);
    const array y = array_zeros(arena, in->shape);
    for (int64_t i = 0; i < y.count; i++) {
        const tuple at = coordinates(in, i);
        int64_t best = 0;
        for (int64_t j = 1; j <= at.at[axis]; j++) {
            const double next = along(in, at, axis, j), kept = along(in, at, axis, best);
            best = isnan(next) || (o->kind == CUMMAX ? next >= kept : next <= kept) ? j : best;
        }
        y.at[i] = o->kind == CUMMAX ? along(in, at, axis, best) : (double)best;
    }
    return y;
}

static const op_under_test order = {record_order, ordered}, running = {record_order, running_extremes};

#define ORDER(x, ...)                                                                                                  \
#__VA_ARGS__ " of " #x, &order, &(ordering){__VA_ARGS__ }, { x }
#define RUNNING(x, ...)                                                                                                \
#__VA_ARGS__ " of " #x, &running, &(ordering){__VA_ARGS__ }, { x }
#define EDGES listing(NUMBERS(1, NAN, -0.0, INFINITY, 1, 0, -INFINITY, NAN, -2), X(2, 9))

static void sorts_and_selections(void **state) {
    (void)state;
    const op_case cases[] = {
        {ORDER(X(2, 5), SORT, 1), .twice = true},
        {ORDER(X(4, 3, 2), SORT, 0, true)},
        {ORDER(X(2, 70), ARGSORT, -1), .result = GIVES_I64},
        {ORDER(X(3, 7), TOPK, 1, true, 3)},
        {ORDER(X(130), TOPK, 0, false, 2)},
        {ORDER(X(3, 4), TOPK, 0, true, 0)},
        {ORDER(X(40), ARGTOPK, 0, true, 25), .result = GIVES_I64, .not_for = I32},
        {ORDER(EDGES, ARGSORT, 1), .result = GIVES_I64, .not_for = I32},
        {ORDER(EDGES, ARGSORT, 1, true), .result = GIVES_I64, .not_for = I32},
        {ORDER(EDGES, TOPK, 1, true, 4), .not_for = I32},
        {RUNNING(X(6, 2), CUMMAX, 0)},
        {RUNNING(X(2, 20), ARGCUMMIN, 1), .result = GIVES_I64},
        {RUNNING(EDGES, ARGCUMMIN, 1), .result = GIVES_I64, .not_for = I32},
    };
    check_ops(cases, F32 | I32);
}

static void dynamic_axes_and_many_tasks(void **state) {
    (void)state;
    const op_case cases[] = {
        {ORDER(X(ANY, SOME), ARGSORT, 0), .result = GIVES_I64},
        {ORDER(X(ANY, WIDE), ARGTOPK, 1, true, 2), .result = GIVES_I64},
        {ORDER(X(1500, 4), ARGTOPK, 1, true, 2), .result = GIVES_I64},
    };
    check_ops(cases, F32);
}

/* The values are those of PyTorch on a CPU. */
static void equal_scores_pick_pytorchs_experts(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *of_8 =
        output_of(g, lehr_argtopk(g, zeros_in(g, LEHR_F32, LEHR_INTS(8)), lehr_fixed(2), 0, NULL));
    const lehr_tensor *of_4 =
        output_of(g, lehr_argtopk(g, zeros_in(g, LEHR_F32, LEHR_INTS(4)), lehr_fixed(2), 0, NULL));
    run_step(g);
    assert_holds(of_8, 6, 5);
    assert_holds(of_4, 2, 3);
}

static void searching_and_counting(void **state) {
    lehr_context *context = *state;
    lehr_graph *g = lehr_begin(context);
    const lehr_value sorted = lehr_input(g, vector_of(context, 1, 3, 3, 5));
    const lehr_value values = lehr_input(g, vector_of(context, 3, 0, 5, NAN, 4, 9));
    const lehr_value rows = lehr_reshape(g, sorted, LEHR_SHAPE(lehr_fixed(2), lehr_fixed(2)));
    const lehr_value value_rows = lehr_reshape(g, values, LEHR_SHAPE(lehr_fixed(2), lehr_fixed(3)));
    const lehr_value index = lehr_cast(g, sorted, LEHR_I32);
    const lehr_tensor *left = output_of(g, lehr_searchsorted(g, sorted, values, false));
    const lehr_tensor *right = output_of(g, lehr_searchsorted(g, rows, value_rows, true));
    const lehr_tensor *counts = output_of(g, lehr_bincount(g, index, LEHR_NO_VALUE, lehr_fixed(7)));
    const lehr_tensor *sums = output_of(g, lehr_bincount(g, index, sorted, lehr_fixed(6)));
    const lehr_tensor *in_range = output_of(g, lehr_histc(g, values, lehr_fixed(2), 1, 5));
    const lehr_tensor *of_all = output_of(g, lehr_histc(g, sorted, lehr_fixed(4), 0, 0));
    run_step(g);
    assert_holds(left, 1, 0, 3, 4, 3, 4);
    assert_holds(right, 2, 0, 2, 2, 1, 2);
    assert_holds(counts, 0, 1, 0, 2, 0, 1, 0);
    assert_holds(sums, 0, 1, 0, 6, 0, 5);
    assert_holds(in_range, 0, 3);
    assert_holds(of_all, 1, 0, 2, 1);
}

static void bad_arguments_are_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_topk(g, zeros_in(g, LEHR_F32, LEHR_INTS(3)), lehr_fixed(4), 0, NULL);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "topk (test_sorting.c:", "k is 4", "f32[3]");
    g = lehr_begin(*state);
    lehr_searchsorted(g, zeros_in(g, LEHR_F32, LEHR_INTS(2, 3)), zeros_in(g, LEHR_F32, LEHR_INTS(3, 3)), false);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "searchsorted", "f32[3,3] in f32[2,3]");
    g = lehr_begin(*state);
    output_of(g, lehr_histc(g, lehr_input(g, vector_of(*state, 1, INFINITY)), lehr_fixed(2), 0, 0));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "histc", "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorts_and_selections),           cmocka_unit_test(dynamic_axes_and_many_tasks),
        context_test(equal_scores_pick_pytorchs_experts), backend_test(searching_and_counting),
        context_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
