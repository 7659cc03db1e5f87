/* Whole models: one with every layer against PyTorch's losses, and the example. */
#include "support/steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void fill_wave(lehr_tensor *tensor, int seed, double scale) {
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, scale * sin(seed + (double)(i * i) * 0.37));
}

static bool fill_parameter(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    int *seed = user;
    if (is_parameter)
        fill_wave(tensor, (*seed)++, 0.3);
    return true;
}

static lehr_value residual_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_relu(g, lehr_add(g, x, lehr_call(g, lehr_get_module(self, "body"), x)));
}

static lehr_module *create_model(lehr_context *context) {
    lehr_module *body[] = {lehr_nn_conv2d(context, 17, 17, 3, 3, false, &(lehr_conv2d_options){.padding = {1, 1}}),
                           lehr_nn_batch_norm(context, 17, NULL)};
    lehr_module *residual = lehr_module_create(context, "Residual", residual_forward);
    lehr_add_module(residual, "body", lehr_nn_sequential(context, body, LEHR_LENGTH(body)));
    lehr_module *layers[] = {
        lehr_nn_conv2d(context, 3, 17, 3, 3, true, NULL),
        lehr_nn_relu(context),
        lehr_nn_max_pool2d(context, &(lehr_pool2d_options){.kernel = {2, 2}}),
        residual,
        lehr_nn_avg_pool2d(context, &(lehr_pool2d_options){.kernel = {2, 2}, .stride = {1, 1}}),
        lehr_nn_adaptive_avg_pool2d(context, 2, 2),
        lehr_nn_flatten(context),
        lehr_nn_linear(context, 68, 19, true),
        lehr_nn_batch_norm(context, 19, NULL),
        lehr_nn_relu(context),
        lehr_nn_linear(context, 19, 4, true),
    };
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    assert_true(lehr_visit_state(model, fill_parameter, &(int){0}));
    return model;
}

static lehr_value record_loss(lehr_graph *g, lehr_module *model, int step, int64_t batch) {
    lehr_tensor *images = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, LEHR_INTS(batch, 3, 12, 11));
    lehr_tensor *labels = lehr_tensor_create(lehr_graph_context(g), LEHR_I64, LEHR_INTS(batch));
    lehr_mark_dynamic(images, 0, "batch");
    lehr_mark_dynamic(labels, 0, "batch");
    fill_wave(images, 100 + step, 1);
    for (int64_t i = 0; i < batch; i++)
        lehr_tensor_set(labels, i, (double)(i % 4));
    const lehr_value logits = lehr_call(g, model, lehr_input(g, images));
    return lehr_cross_entropy(g, logits, lehr_input(g, labels), NULL);
}

static void every_layer_trains_and_evaluates_as_in_pytorch(void **state) {
    static const struct {
        bool training;
        int64_t batch;
        double loss; /* from PyTorch 2.14 in f64 */
    } steps[] = {{true, 9, 1.3329701}, {true, 9, 1.3466907},  {true, 9, 1.3294659}, {true, 9, 1.4056797},
                 {true, 5, 1.4736753}, {false, 7, 1.4247717}, {false, 1, 1.0568090}};
    lehr_module *model = create_model(*state);
    lehr_optimizer *optimizer = lehr_sgd(model, 0.05, &(lehr_sgd_options){.momentum = 0.9, .weight_decay = 0.01});
    for (int step = 0; step < LEHR_LENGTH(steps); step++) {
        lehr_set_training(model, steps[step].training);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value loss = record_loss(g, model, step, steps[step].batch);
        if (steps[step].training)
            lehr_minimize(g, optimizer, loss);
        const lehr_tensor *got = output_of(g, loss);
        run_step(g);
        assert_holds(got, steps[step].loss);
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void the_example_learns(void **state) {
    const scratch_result result = scratch_run(*state, LEHR_BUILD_DIR "/examples/spirals");
    assert_string_equal(result.err, "");
    assert_int_equal(result.status, 0);
    assert_contains(result.out, "accuracy");
    assert_true(strtod(strrchr(result.out, ' '), NULL) >= 0.95);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(every_layer_trains_and_evaluates_as_in_pytorch),
        scratch_test(the_example_learns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
