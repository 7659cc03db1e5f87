/* What is fused, as counts of kernels and of the buffers that reach memory. */
#include "support/stages.h"

static lehr_value weight(lehr_graph *g, lehr_ints shape) { return zeros_in(g, LEHR_F32, shape); }
static lehr_value dense(lehr_graph *g, lehr_value x) {
    return lehr_linear(g, x, weight(g, LEHR_INTS(64, 64)), weight(g, LEHR_INTS(64)));
}

static lehr_value pointwise(lehr_graph *g, lehr_value x) { return lehr_tanh(g, lehr_mul(g, lehr_exp(g, x), x)); }
static lehr_value layer(lehr_graph *g, lehr_value x) { return lehr_relu(g, dense(g, x)); }
static lehr_value two_layers(lehr_graph *g, lehr_value x) { return layer(g, layer(g, x)); }
static lehr_value residual(lehr_graph *g, lehr_value x) { return lehr_add(g, x, layer(g, x)); }
static lehr_value softmax(lehr_graph *g, lehr_value x) { return lehr_softmax(g, x, 1); }
static lehr_value layer_norm(lehr_graph *g, lehr_value x) {
    return lehr_mul(g, lehr_standardize(g, x, LEHR_INTS(1), 1e-5), weight(g, LEHR_INTS(64)));
}
static lehr_value row_sums(lehr_graph *g, lehr_value x) { return lehr_sum(g, layer(g, x), LEHR_INTS(1), false); }
static lehr_value column_sums(lehr_graph *g, lehr_value x) { return lehr_sum(g, layer(g, x), LEHR_INTS(0), false); }
static lehr_value views(lehr_graph *g, lehr_value x) {
    const lehr_value part = lehr_narrow(g, lehr_transpose(g, x, 0, 1), 0, lehr_fixed(3), lehr_fixed(40));
    return lehr_neg(g, lehr_pad(g, part, 0, lehr_fixed(1), lehr_fixed(2), 0));
}
static lehr_value gram(lehr_graph *g, lehr_value x) {
    return lehr_relu(g, lehr_matmul(g, lehr_transpose(g, x, 0, 1), x));
}

/* Its two terms lie in different tasks' blocks of the product. */
static lehr_value mirrored_gram(lehr_graph *g, lehr_value x) {
    const lehr_value square = lehr_matmul(g, lehr_transpose(g, x, 0, 1), x);
    return lehr_add(g, square, lehr_transpose(g, square, 0, 1));
}

#define CASE(graph) #graph, graph

typedef struct {
    const char *name;
    lehr_value (*record)(lehr_graph *g, lehr_value x);
    int kernels, most_buffers;
} fusion;

static void check_schedule(lehr_graph *g, const fusion *want) {
    const lehr_schedule *schedule = schedule_of(g);
    int buffers = 0;
    LEHR_EACH (buffer, schedule->buffers)
        buffers += (*buffer)->kind == LEHR_BUFFER_TEMPORARY;
    if (schedule->kernels.count != want->kernels || buffers > want->most_buffers)
        fail_msg("%s became\n%s", want->name, lehr_schedule_text(schedule, g->arena));
}

static const fusion cases[] = {
    {CASE(pointwise), 1, 0}, {CASE(views), 1, 0},       {CASE(layer), 1, 0},         {CASE(residual), 1, 0},
    {CASE(gram), 1, 0},      {CASE(two_layers), 2, 1},  {CASE(softmax), 1, 0},       {CASE(layer_norm), 1, 0},
    {CASE(row_sums), 1, 0},  {CASE(column_sums), 2, 1}, {CASE(mirrored_gram), 2, 1},
};

static void graphs_fuse_into_their_kernels(void **state) {
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_graph *g = lehr_begin(*state);
        output_of(g, cases[c].record(g, batch_in(g, LEHR_INTS(64))));
        check_schedule(g, &cases[c]);
    }
}

static void a_product_is_written_in_the_order_that_a_routine_needs(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value by_time = lehr_transpose(g, weight(g, LEHR_INTS(8, 16, 64)), 0, 1);
    const lehr_value inputs = lehr_linear(g, by_time, weight(g, LEHR_INTS(64, 64)), LEHR_NO_VALUE);
    output_of(g, lehr_cumprod(g, inputs, 2));
    assert_int_equal(schedule_of(g)->kernels.at[0]->statements.count, 1);
}

static lehr_value squared(lehr_graph *g, lehr_value x) { return lehr_matmul(g, x, x); }
static lehr_value transposed(lehr_graph *g, lehr_value x) { return lehr_transpose(g, x, 0, 1); }
static lehr_value descended(lehr_graph *g, lehr_value x) { return lehr_sub(g, x, gram(g, batch_in(g, LEHR_INTS(64)))); }

static void an_update_is_in_place_unless_the_old_value_is_read_from_afar(void **state) {
    static const fusion updates[] = {{CASE(pointwise), 1, 0},
                                     {CASE(descended), 1, 0},
                                     {CASE(softmax), 1, 0},
                                     {CASE(squared), 2, 1},
                                     {CASE(transposed), 2, 1}};
    for (int c = 0; c < LEHR_LENGTH(updates); c++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = weight(g, LEHR_INTS(64, 64)), updated = updates[c].record(g, x);
        LEHR_PUSH(g->arena, g->assignments, {lehr_node_of(g, x), lehr_node_of(g, updated)});
        check_schedule(g, &updates[c]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(graphs_fuse_into_their_kernels),
        context_test(a_product_is_written_in_the_order_that_a_routine_needs),
        context_test(an_update_is_in_place_unless_the_old_value_is_read_from_afar),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
