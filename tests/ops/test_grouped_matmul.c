#include "support/ops_check.h"

typedef struct {
    int64_t parts[4]; /* of twelve, where each group ends */
    bool transposes;  /* the weights are [groups, out, in] */
} grouping;

static int64_t end_of(const grouping *c, int64_t group, int64_t rows) { return c->parts[group] * rows / 12; }

static lehr_value record_grouped(lehr_graph *g, const lehr_value *in, const void *with) {
    const grouping *c = with;
    lehr_tensor *parts =
        lehr_tensor_create(lehr_graph_context(g), LEHR_I64, LEHR_INTS(lehr_size_now(g, lehr_size_of(g, in[1], 0))));
    for (int64_t i = 0; i < lehr_tensor_count(parts); i++)
        lehr_tensor_set(parts, i, (double)c->parts[i]);
    const lehr_value scaled = lehr_mul(g, lehr_input(g, parts), lehr_size_value(g, lehr_size_of(g, in[0], 0)));
    const lehr_value ends = lehr_floor_divide(g, scaled, lehr_integer(g, 12));
    return lehr_grouped_matmul(g, in[0], c->transposes ? lehr_transpose(g, in[1], 1, 2) : in[1], ends);
}

/* Adds each term to the result, or with dy to the gradients. */
static void add_terms(const array *in, const grouping *c, const array *y, const array *grad) {
    const int64_t rows = in[0].shape.at[0], inner = in[0].shape.at[1], outer = y->shape.at[1];
    for (int64_t group = 0, row = 0; group < in[1].shape.at[0]; group++)
        for (; row < end_of(c, group, rows); row++)
            for (int64_t i = 0; i < inner * outer; i++) {
                const int64_t k = c->transposes ? i % inner : i / outer, n = c->transposes ? i / inner : i % outer;
                const int64_t of_x = row * inner + k, of_weight = group * inner * outer + i, of_y = row * outer + n;
                if (!grad) {
                    y->at[of_y] += in[0].at[of_x] * in[1].at[of_weight];
                    continue;
                }
                grad[0].at[of_x] += y->at[of_y] * in[1].at[of_weight];
                grad[1].at[of_weight] += y->at[of_y] * in[0].at[of_x];
            }
}

static array products(lehr_arena *arena, const array *in, const void *with) {
    const grouping *c = with;
    const array y = array_zeros(arena, (tuple){2, {in[0].shape.at[0], in[1].shape.at[2 - c->transposes]}});
    add_terms(in, c, &y, NULL);
    return y;
}

static void gradients(const array *in, const void *with, const array *dy, const array *grad) {
    add_terms(in, with, dy, grad);
}

static const op_under_test grouped = {record_grouped, products, gradients};

#define GROUPED(x, weights, ...)                                                                                       \
#x " by " #weights, &grouped, &(grouping){__VA_ARGS__ }, { x, weights }

static void uneven_and_empty_groups(void **state) {
    (void)state;
    const op_case cases[] = {
        {GROUPED(X(12, 3), X(4, 3, 2), {5, 5, 6, 10}), .twice = true},
        {GROUPED(X(ANY, 5), X(3, 4, 5), {0, 11, 12}, true)},
    };
    check_ops(cases, FLOATS);
}

static void several_blocks_each_way(void **state) {
    (void)state;
    const op_case cases[] = {
        {GROUPED(X(300, 7), X(2, 7, 390), {11, 12})},
        {GROUPED(X(120, 260), X(2, 9, 260), {1, 12}, true)},
    };
    check_ops(cases, F32 | EVERY_ISA);
}

static void ends_out_of_order_fail_the_step(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value ends = lehr_input(g, tensor_of(*state, LEHR_I32, LEHR_INTS(2), NUMBERS(9, -3)));
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(4, 3));
    output_of(g, lehr_grouped_matmul(g, x, zeros_in(g, LEHR_F32, LEHR_INTS(2, 3, 5)), ends));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "grouped_matmul", "an offset is out of order", "9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_and_empty_groups),
        cmocka_unit_test(several_blocks_each_way),
        backend_test(ends_out_of_order_fail_the_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
