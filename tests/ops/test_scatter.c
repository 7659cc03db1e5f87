#include <math.h>

#include "support/ops_check.h"

typedef struct {
    int axis;
    lehr_scatter_reduction reduction;
    bool include_self;
} reducing;

static lehr_value record_reduce(lehr_graph *g, const lehr_value *in, const void *with) {
    const reducing *r = with;
    return lehr_scatter_reduce(g, in[0], r->axis, in[1], in[2], r->reduction, r->include_self);
}

static double combined(lehr_scatter_reduction reduction, double a, double b) {
    if (reduction == LEHR_SCATTER_AMAX || reduction == LEHR_SCATTER_AMIN)
        return isnan(a + b) ? NAN : reduction == LEHR_SCATTER_AMAX ? fmax(a, b) : fmin(a, b);
    return reduction == LEHR_SCATTER_PROD ? a * b : a + b;
}

static array reduced(lehr_arena *arena, const array *in, const void *with) {
    const reducing *r = with;
    const array y = array_copy(arena, &in[0]), counts = array_zeros(arena, y.shape);
    for (int64_t i = 0; i < in[2].count; i++) {
        tuple at = coordinates(&in[2], i);
        at.at[r->axis] = (int64_t)*element(&in[1], at);
        double *place = element(&y, at);
        const bool is_first = (*element(&counts, at))++ == 0 && !r->include_self;
        *place = is_first ? in[2].at[i] : combined(r->reduction, *place, in[2].at[i]);
    }
    for (int64_t i = 0; r->reduction == LEHR_SCATTER_MEAN && i < y.count; i++)
        y.at[i] /= fmax(1, counts.at[i] + r->include_self);
    return y;
}

static const op_under_test scatter_reduce = {record_reduce, reduced};

#define REDUCE(how, self, index)                                                                                       \
#how " " #self, &scatter_reduce, &(reducing){0, LEHR_SCATTER_##how, self }, {                                      \
        X(4, 3), indices(LEHR_I64, 4, index), X(5, 3)                                                                  \
    }

static void each_reduction(void **state) {
    (void)state;
    const op_case cases[] = {
        {REDUCE(SUM, false, X(5, 3))},  {REDUCE(MEAN, true, X(5, 3)), .not_for = I32},
        {REDUCE(PROD, true, X(5, 1))},  {REDUCE(MEAN, false, X(5, 1)), .not_for = I32},
        {REDUCE(PROD, false, X(5, 3))}, {REDUCE(AMAX, false, X(5, 3)), .twice = true},
        {REDUCE(AMIN, true, X(5, 3))},
    };
    check_ops(cases, F32 | I32);
}

static lehr_value matrix(lehr_graph *g, lehr_dtype dtype, int64_t columns, numbers elements) {
    return lehr_input(g,
                      tensor_of(lehr_graph_context(g), dtype, LEHR_INTS(elements.count / columns, columns), elements));
}

static lehr_value places(lehr_graph *g, numbers elements) {
    return lehr_flatten(g, matrix(g, LEHR_I64, 1, elements), 0, 1);
}

/* Of the sum of 1, 2, 3 and so on times the elements. */
static lehr_tensor *gradient_of(lehr_graph *g, lehr_value y, lehr_value x) {
    y = lehr_flatten(g, y, 0, -1);
    const lehr_value weights = lehr_add(g, lehr_arange(g, lehr_size_of(g, y, 0), LEHR_F32), lehr_constant(g, 1));
    return output_of(g, lehr_grad(g, lehr_sum(g, lehr_mul(g, y, weights), LEHR_ALL_AXES, false), x));
}

static void the_last_write_stays_and_each_has_a_gradient(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = matrix(g, LEHR_F32, 2, NUMBERS(1, 2, 3, 4, 5, 6));
    const lehr_value source = matrix(g, LEHR_F32, 2, NUMBERS(10, 20, 30, NAN));
    const lehr_value y = lehr_scatter(g, x, 0, matrix(g, LEHR_I32, 2, NUMBERS(2, 0, 2, 1)), source);
    const lehr_tensor *written = output_of(g, y), *of_x = gradient_of(g, y, x), *of_source = gradient_of(g, y, source);
    const lehr_value twice = places(g, NUMBERS(1, 1)), both[] = {twice, places(g, NUMBERS(0, 0))};
    const lehr_tensor *copied = output_of(g, lehr_index_copy(g, x, 0, twice, source));
    const lehr_tensor *added = output_of(g, lehr_index_add(g, x, 0, twice, source));
    const lehr_tensor *put = output_of(g, lehr_index_put(g, x, both, 2, lehr_constant(g, 7), true));
    const lehr_tensor *rows = output_of(g, lehr_index_put(g, x, both, 1, lehr_constant(g, 7), false));
    run_step(g);
    assert_holds(written, 1, 20, 3, NAN, 30, 6);
    assert_holds(of_x, 1, 0, 3, 0, 0, 6);
    assert_holds(of_source, 5, 2, 5, 4);
    assert_holds(copied, 1, 2, 30, NAN, 5, 6);
    assert_holds(added, 1, 2, 43, NAN, 5, 6);
    assert_holds(put, 1, 2, 17, 4, 5, 6);
    assert_holds(rows, 1, 2, 7, 7, 5, 6);
}

static void gradients_at_ties_and_zeros(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 3, 2)), index = places(g, NUMBERS(0, 0, 1, 1));
    const lehr_value source = lehr_input(g, vector_of(*state, 3, 0, 0, 0));
    const lehr_tensor *of_max =
        gradient_of(g, lehr_scatter_reduce(g, x, 0, index, source, LEHR_SCATTER_AMAX, true), source);
    const lehr_tensor *of_prod =
        gradient_of(g, lehr_scatter_reduce(g, x, 0, index, source, LEHR_SCATTER_PROD, true), source);
    run_step(g);
    assert_holds(of_max, 0.5, 0, 0, 0);
    assert_holds(of_prod, 0, 9, 0, 0);
}

/* EmbeddingBag. The operands are the weight, the tokens and the tokens' own weights. */

static const int64_t starts[] = {0, 3, 3, 4}, padding = -2;

static lehr_value record_bags(lehr_graph *g, const lehr_value *in, const void *mode) {
    const lehr_embedding_bag_options options = {in[2], &padding, *(const lehr_bag_mode *)mode};
    const lehr_value offsets = lehr_shape_of(g, in[1]).rank == 1 ? places(g, NUMBERS(0, 3, 3, 4)) : LEHR_NO_VALUE;
    return lehr_embedding_bag(g, in[1], offsets, in[0], &options);
}

static array bags(lehr_arena *arena, const array *in, const void *with) {
    const lehr_bag_mode mode = *(const lehr_bag_mode *)with;
    const bool has_offsets = in[1].shape.rank == 1;
    const int64_t count = has_offsets ? LEHR_LENGTH(starts) : in[1].shape.at[0], width = in[0].shape.at[1];
    const array y = array_zeros(arena, (tuple){2, {count, width}});
    for (int64_t i = 0; i < y.count; i++) {
        const int64_t bag = i / width, length = in[1].shape.at[1], first = has_offsets ? starts[bag] : bag * length;
        const int64_t end = !has_offsets ? first + length : bag + 1 < count ? starts[bag + 1] : in[1].count;
        double size = 0;
        for (int64_t j = first; j < end; j++) {
            if ((int64_t)in[1].at[j] == in[0].shape.at[0] + padding)
                continue;
            const double term = in[0].at[(int64_t)in[1].at[j] * width + i % width] * (in[2].at ? in[2].at[j] : 1);
            y.at[i] = size++ == 0 ? term : mode == LEHR_BAG_MAX ? fmax(y.at[i], term) : y.at[i] + term;
        }
        y.at[i] /= mode == LEHR_BAG_MEAN ? fmax(size, 1) : 1;
    }
    return y;
}

static const op_under_test embedding_bag = {record_bags, bags};

#define BAGS(mode, tokens, ...)                                                                                        \
#mode " of " #tokens, &embedding_bag, &(lehr_bag_mode){LEHR_BAG_##mode }, {                                        \
        X(5, 3), indices(LEHR_I32, 5, tokens), __VA_ARGS__                                                             \
    }

static void bags_of_each_mode(void **state) {
    (void)state;
    const op_case cases[] = {
        {BAGS(MEAN, X(9), {0})}, {BAGS(SUM, X(9), X(9))}, {BAGS(MAX, X(9), {0})}, {BAGS(SUM, X(ANY, 3), X(ANY, 3))}};
    check_ops(cases, F32);
}

static void bad_arguments_are_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 2));
    output_of(g, lehr_index_copy(g, x, 0, places(g, NUMBERS(0, 3, 1)), x));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "index_copy (test_scatter.c:", "out of range", "3");
    g = lehr_begin(*state);
    x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 2));
    lehr_scatter(g, x, 0, zeros_in(g, LEHR_I64, LEHR_INTS(2, 2)), x);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "scatter", "the index i64[2,2]");
    g = lehr_begin(*state);
    x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 2));
    output_of(g, lehr_embedding_bag(g, places(g, NUMBERS(0, 1, 2)), places(g, NUMBERS(0, 2, 1)), x, NULL));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "embedding_bag", "an offset is out of order");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_reduction),          backend_test(the_last_write_stays_and_each_has_a_gradient),
        context_test(gradients_at_ties_and_zeros), cmocka_unit_test(bags_of_each_mode),
        context_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
