/* Mixed precision: what it rounds, what it saves, and the promises that hold in it as they do in f32. */
#include <float.h>
#include <math.h>
#include <omp.h>

#include "base/arena.h"
#include "support/state.h"
#include "support/steps.h"

/* It needs 13 bits, so bf16 makes 1 of it. */
static const double nearly_one = 1 + 0x1p-12;

static lehr_value filled(lehr_graph *g, lehr_dtype dtype, lehr_ints shape, double number) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), dtype, shape);
    lehr_tensor_fill(tensor, number);
    return lehr_input(g, tensor);
}

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static void factors_are_rounded_and_a_residual_stream_is_not(void **state) {
    for (int pass = 0; pass < 2; pass++) {
        lehr_set_precision(*state, pass ? LEHR_PRECISION_BF16 : LEHR_PRECISION_F32);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = filled(g, LEHR_F32, LEHR_INTS(4, 4), nearly_one),
                         w = filled(g, LEHR_F32, LEHR_INTS(4, 4), 1);
        const lehr_value stream = lehr_add(g, x, lehr_matmul(g, x, w));
        const lehr_tensor *y = output_of(g, lehr_add(g, stream, lehr_matmul(g, stream, w)));
        run_step(g);
        assert_int_equal(lehr_tensor_dtype(y), LEHR_F32);
        assert_true(lehr_tensor_get(y, 0) == (pass ? nearly_one + 4 + 20 : 25 * nearly_one));
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void a_weights_gradient_and_a_product_with_one_row_stay_in_f32(void **state) {
    lehr_set_precision(*state, LEHR_PRECISION_BF16);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value w = filled(g, LEHR_F32, LEHR_INTS(4, 4), 1);
    const lehr_value y = lehr_matmul(g, filled(g, LEHR_F32, LEHR_INTS(257, 4), 1), w);
    const lehr_tensor *of_w = output_of(g, lehr_grad(g, total(g, y), w)),
                      *row = output_of(g, lehr_matmul(g, filled(g, LEHR_F32, LEHR_INTS(1, 4), nearly_one), w));
    run_step(g);
    assert_true(lehr_tensor_get(of_w, 0) == 257);
    assert_true(lehr_tensor_get(row, 0) == 4 * nearly_one);
}

static int64_t workspace_of(lehr_graph *g) {
    const lehr_report *report;
    assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
    return report->peak_bytes - report->tensor_bytes;
}

static void a_frozen_weight_gets_no_f32_copy(void **state) {
    enum { WIDTH = 2048 };
    lehr_tensor *weight = lehr_tensor_create(*state, LEHR_BF16, LEHR_INTS(WIDTH, WIDTH));
    for (int64_t rows = 1; rows <= 4; rows += 3) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value w = lehr_cast(g, lehr_input(g, weight), LEHR_F32);
        const lehr_value x = lehr_embedding(g, zeros_in(g, LEHR_I64, LEHR_INTS(rows)), w, NULL);
        output_of(g, lehr_linear(g, x, w, LEHR_NO_VALUE));
        assert_in_range(workspace_of(g), 0, WIDTH * WIDTH);
    }
}

/* A finite f32 can round to an infinite bf16. The weight's gradient is never stored, so it is checked by its factors.
 */
static void a_factor_that_rounds_to_infinity_refuses_the_step(void **state) {
    lehr_set_precision(*state, LEHR_PRECISION_BF16);
    lehr_module *layer = lehr_nn_linear(*state, 64, 64, false);
    lehr_optimizer *optimizer = lehr_sgd(layer, 1e-3, NULL);
    const uint64_t before = digest_of_state(layer, optimizer);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value y = lehr_call(g, layer, filled(g, LEHR_F32, LEHR_INTS(4, 64), 0x1p-100));
    lehr_minimize(g, optimizer, total(g, lehr_mul(g, y, filled(g, LEHR_F32, LEHR_INTS(4, 64), FLT_MAX))));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "the gradient is not finite");
    assert_true(digest_of_state(layer, optimizer) == before);
}

/* Whole steps */

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *x, *classes;
} network;

static lehr_value residual_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value y = lehr_call(g, lehr_get_module(self, "norm"), lehr_call(g, lehr_get_module(self, "conv"), x));
    return lehr_relu(g, lehr_add(g, x, y));
}

static lehr_module *residual_block(lehr_context *context) {
    lehr_module *block = lehr_module_create(context, "Block", residual_forward);
    lehr_add_module(block, "conv",
                    lehr_nn_conv2d(context, 16, 16, 3, 3, false, &(lehr_conv2d_options){.padding = {1, 1}}));
    lehr_add_module(block, "norm", lehr_nn_batch_norm(context, 16, NULL));
    return block;
}

static lehr_value pool_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    (void)self;
    return lehr_flatten(g, lehr_max_pool2d(g, x, &(lehr_pool2d_options){{3, 3}, {2, 2}}), 1, 3);
}

static network convnet(lehr_context *context, int64_t batch) {
    lehr_module *layers[] = {lehr_nn_conv2d(context, 3, 16, 3, 3, true, NULL), residual_block(context),
                             residual_block(context), lehr_module_create(context, "Pool", pool_forward),
                             lehr_nn_linear(context, 256, 10, true)};
    network n = {context, lehr_nn_sequential(context, layers, LEHR_LENGTH(layers))};
    n.x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(batch, 3, 11, 11));
    lehr_tensor_fill_normal(n.x, 0, 1);
    return n;
}

/* Its head is wide enough to run as a chain, whose last pass has an odd number of rows. */
static network language_model(lehr_context *context, int64_t batch) {
    enum { WIDTH = 8, CLASSES = 2051 };
    lehr_module *layers[] = {lehr_nn_embedding(context, 10, WIDTH, NULL),
                             lehr_nn_linear(context, WIDTH, CLASSES, true)};
    network n = {context, lehr_nn_sequential(context, layers, LEHR_LENGTH(layers))};
    n.x = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(batch));
    for (int64_t i = 0; i < batch; i++)
        lehr_tensor_set(n.x, i, (double)(i * i % 10));
    return n;
}

typedef struct {
    network (*create)(lehr_context *context, int64_t batch);
    int64_t batch;
    const char *weight;
} task;

static const task tasks[] = {{convnet, 33, "0.weight"}, {language_model, 1591, "1.weight"}};

static network create(const task *t, lehr_backend backend, lehr_precision precision) {
    network n = t->create(open_context(backend), t->batch);
    lehr_set_precision(n.context, precision);
    n.optimizer = lehr_sgd(n.model, 1, NULL);
    n.classes = lehr_tensor_create(n.context, LEHR_I64, LEHR_INTS(t->batch));
    for (int64_t i = 0; i < t->batch; i++)
        lehr_tensor_set(n.classes, i, (double)(i % 10));
    return n;
}

static lehr_graph *record(const network *n) {
    lehr_graph *g = lehr_begin(n->context);
    const lehr_value logits = lehr_call(g, n->model, lehr_input(g, n->x));
    lehr_minimize(g, n->optimizer, lehr_cross_entropy(g, logits, lehr_input(g, n->classes), NULL));
    return g;
}

static double distance(const task *t, const network *a, const network *b) {
    const lehr_tensor *x = lehr_get_tensor(a->model, t->weight), *y = lehr_get_tensor(b->model, t->weight);
    double norm = 0;
    for (int64_t i = 0; i < lehr_tensor_count(x); i++)
        norm = hypot(norm, lehr_tensor_get(x, i) - lehr_tensor_get(y, i));
    return norm;
}

/* Both backends round the same values, so they differ far less from each other than from f32. */
static void a_step_is_near_that_of_f32_and_nearer_the_eager_backends(void **state) {
    (void)state;
    for (const task *t = tasks; t < tasks + LEHR_LENGTH(tasks); t++) {
        const network all[] = {
            create(t, LEHR_BACKEND_EAGER, LEHR_PRECISION_F32), create(t, LEHR_BACKEND_EAGER, LEHR_PRECISION_F32),
            create(t, LEHR_BACKEND_EAGER, LEHR_PRECISION_BF16), create(t, LEHR_BACKEND_CPU, LEHR_PRECISION_BF16)};
        const network *start = &all[0], *exact = &all[1], *eager = &all[2], *compiled = &all[3];
        for (int i = 1; i < LEHR_LENGTH(all); i++)
            run_step(record(&all[i]));
        assert_true(distance(t, compiled, exact) < 0.2 * distance(t, start, exact));
        assert_true(distance(t, compiled, eager) < 0.3 * distance(t, compiled, exact));
        for (int i = 0; i < LEHR_LENGTH(all); i++)
            close_context(all[i].context);
    }
}

static uint64_t digest_after_a_step(const task *t, int threads) {
    const int usual = omp_get_max_threads();
    const network n = create(t, LEHR_BACKEND_CPU, LEHR_PRECISION_BF16);
    omp_set_num_threads(threads);
    run_step(record(&n));
    omp_set_num_threads(usual);
    const uint64_t digest = digest_of_state(n.model, n.optimizer);
    close_context(n.context);
    return digest;
}

static void the_number_of_threads_changes_no_bit(void **state) {
    (void)state;
    for (const task *t = tasks; t < tasks + LEHR_LENGTH(tasks); t++)
        assert_true(digest_after_a_step(t, 1) == digest_after_a_step(t, 16));
}

static void activations_take_little_more_than_half_the_memory(void **state) {
    (void)state;
    const task large = {convnet, 4096};
    const network wide = create(&large, LEHR_BACKEND_CPU, LEHR_PRECISION_F32),
                  narrow = create(&large, LEHR_BACKEND_CPU, LEHR_PRECISION_BF16);
    assert_in_range(workspace_of(record(&narrow)), 1, workspace_of(record(&wide)) * 65 / 100);
    close_context(wide.context);
    close_context(narrow.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(factors_are_rounded_and_a_residual_stream_is_not),
        backend_test(a_weights_gradient_and_a_product_with_one_row_stay_in_f32),
        test_on(cpu, a_frozen_weight_gets_no_f32_copy),
        backend_test(a_factor_that_rounds_to_infinity_refuses_the_step),
        cmocka_unit_test(a_step_is_near_that_of_f32_and_nearer_the_eager_backends),
        cmocka_unit_test(the_number_of_threads_changes_no_bit),
        cmocka_unit_test(activations_take_little_more_than_half_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
