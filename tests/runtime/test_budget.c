/* A memory budget trades time for memory, and changes no result. */
#include "support/steps.h"

#include <math.h>
#include <string.h>

enum { LAYERS = 9, WIDTH = 32, LENGTH = 24, BATCH = 16 };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *x;
} network;

static lehr_value block_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value attended =
        lehr_call(g, lehr_get_module(self, "attention"), lehr_call(g, lehr_get_module(self, "norm"), x));
    return lehr_add(g, x, lehr_dropout(g, lehr_gelu(g, attended), 0.25));
}

static network create(int64_t budget) {
    network n = {.context = open_context(LEHR_BACKEND_CPU)};
    lehr_set_memory_budget(n.context, budget);
    lehr_module *blocks[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        blocks[i] = lehr_module_create(n.context, "Block", block_forward);
        lehr_add_module(blocks[i], "norm", lehr_nn_layer_norm(n.context, LEHR_INTS(WIDTH), NULL));
        lehr_add_module(
            blocks[i], "attention",
            lehr_nn_multihead_attention(n.context, WIDTH, 2,
                                        &(lehr_multihead_attention_options){.dropout = 0.1, .batch_first = true}));
    }
    n.model = lehr_nn_sequential(n.context, blocks, LAYERS);
    n.optimizer = lehr_sgd(n.model, 0.1, NULL);
    n.x = lehr_tensor_create(n.context, LEHR_F32, LEHR_INTS(BATCH, LENGTH, WIDTH));
    lehr_mark_dynamic(n.x, 0, "batch");
    return n;
}

static lehr_graph *record(const network *n, int64_t batch) {
    assert_int_equal(lehr_tensor_resize(n->x, LEHR_INTS(batch, LENGTH, WIDTH)), LEHR_OK);
    for (int64_t i = 0; i < lehr_tensor_count(n->x); i++)
        lehr_tensor_set(n->x, i, sin(0.37 * (double)(i * i)));
    lehr_graph *g = lehr_begin(n->context);
    const lehr_value y = lehr_call(g, n->model, lehr_input(g, n->x));
    lehr_minimize(g, n->optimizer, lehr_mean(g, lehr_mul(g, y, y), LEHR_ALL_AXES, false));
    return g;
}

static lehr_report report_on(const network *n, int64_t batch) {
    const lehr_report *report;
    assert_int_equal(lehr_explain(record(n, batch), NULL, &report), LEHR_OK);
    return *report;
}

static void a_budget_is_kept_at_the_price_of_flops(void **state) {
    (void)state;
    const network roomy = create(0);
    const lehr_report whole = report_on(&roomy, 100L * BATCH), small = report_on(&roomy, BATCH);
    const network tight = create(whole.peak_bytes * 55 / 100);
    const lehr_report thrifty = report_on(&tight, 100L * BATCH);
    assert_true(thrifty.peak_bytes <= whole.peak_bytes * 55 / 100);
    assert_true(thrifty.flops > whole.flops && thrifty.flops < 1.4 * whole.flops);
    assert_true(report_on(&tight, BATCH).flops == small.flops);
    close_context(roomy.context);
    close_context(tight.context);
}

static void count_warnings(void *count, const char *message) {
    assert_contains(message, "the memory budget is");
    ++*(int *)count;
}

static void every_budget_gives_the_same_weights(void **state) {
    (void)state;
    const network roomy = create(0);
    const int64_t peak = report_on(&roomy, BATCH).peak_bytes;
    run_step(record(&roomy, BATCH));
    run_step(record(&roomy, BATCH - 1));
    const lehr_tensor *want = lehr_get_tensor(roomy.model, "0.attention.in_proj_weight");
    const int64_t budgets[] = {peak - peak / 20, 1};
    for (int i = 0; i < LEHR_LENGTH(budgets); i++) {
        const network n = create(budgets[i]);
        int warnings = 0;
        lehr_set_log_writer(n.context, count_warnings, &warnings);
        run_step(record(&n, BATCH));
        run_step(record(&n, BATCH - 1));
        const lehr_tensor *got = lehr_get_tensor(n.model, "0.attention.in_proj_weight");
        for (int64_t j = 0; j < lehr_tensor_count(want); j++)
            assert_true(is_close(lehr_tensor_get(got, j), lehr_tensor_get(want, j), 1e-7));
        assert_int_equal(warnings, budgets[i] == 1);
        assert_int_equal(lehr_graph_count(n.context), 1);
        close_context(n.context);
    }
    close_context(roomy.context);
}

static void a_dropout_mask_is_the_same_when_it_is_drawn_again(void **state) {
    lehr_tensor *ones = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(4096));
    lehr_tensor_fill(ones, 1);
    int warnings = 0;
    lehr_set_log_writer(*state, count_warnings, &warnings);
    lehr_set_memory_budget(*state, 1);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, ones), y = lehr_dropout(g, x, 0.5);
    const lehr_tensor *output = output_of(g, y),
                      *grad = output_of(g, lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), x));
    run_step(g);
    assert_memory_equal(lehr_tensor_data(output), lehr_tensor_data(grad), 4096 * sizeof(float));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_is_kept_at_the_price_of_flops),
        cmocka_unit_test(every_budget_gives_the_same_weights),
        test_on(cpu, a_dropout_mask_is_the_same_when_it_is_drawn_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
