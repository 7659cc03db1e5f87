#include "support/steps.h"

#include <math.h>

static void assert_fills(const lehr_tensor *tensor, double bound) {
    double least = 0, largest = 0;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++) {
        least = fmin(least, lehr_tensor_get(tensor, i));
        largest = fmax(largest, lehr_tensor_get(tensor, i));
    }
    assert_true(is_close(least, -0.975 * bound, 0.0251 * bound));
    assert_true(is_close(largest, 0.975 * bound, 0.0251 * bound));
}

static void weights_start_uniform_within_the_root_of_the_fan_in(void **state) {
    lehr_module *linear = lehr_nn_linear(*state, 25, 400, true);
    assert_shape(lehr_get_tensor(linear, "weight"), 400, 25);
    assert_fills(lehr_get_tensor(linear, "weight"), 0.2);
    assert_fills(lehr_get_tensor(linear, "bias"), 0.2);
    lehr_module *conv = lehr_nn_conv2d(*state, 12, 400, 2, 3, true, &(lehr_conv2d_options){.groups = 2});
    assert_shape(lehr_get_tensor(conv, "weight"), 400, 6, 2, 3);
    assert_fills(lehr_get_tensor(conv, "weight"), 1.0 / 6);
    assert_fills(lehr_get_tensor(conv, "bias"), 1.0 / 6);
    assert_holds(lehr_get_tensor(lehr_nn_linear(*state, 0, 2, true), "bias"), 0, 0);
}

static void wrong_settings_are_refused(void **state) {
    assert_null(lehr_nn_linear(*state, -3, 2, true));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_linear", "-3 inputs");
    assert_null(lehr_nn_linear(*state, 1 << 24, 1 << 24, true));
    assert_pending(*state, LEHR_ERROR_MEMORY, "memory");
    assert_null(lehr_nn_conv2d(*state, 3, 4, 0, 3, true, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_conv2d", "0x3 kernel");
    assert_null(lehr_nn_conv2d(*state, 3, 4, 3, 3, true, &(lehr_conv2d_options){.groups = 2}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "3 inputs", "2 groups");
    assert_null(lehr_nn_batch_norm(*state, 0, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "0 channels");
    assert_null(lehr_nn_batch_norm(*state, 2, &(lehr_batch_norm_options){.eps = -1}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "eps is -1");
    assert_null(lehr_nn_batch_norm(*state, 2, &(lehr_batch_norm_options){.momentum = 1.5}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "momentum is 1.5");
    assert_null(lehr_nn_sequential(*state, NULL, 2));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_sequential");
}

static const lehr_tensor *apply(lehr_context *context, lehr_module *layer, lehr_tensor *x) {
    lehr_graph *g = lehr_begin(context);
    const lehr_tensor *y = output_of(g, lehr_call(g, layer, lehr_input(g, x)));
    run_step(g);
    return y;
}

static void assert_history(lehr_module *norm, double mean, double variance, double batches) {
    assert_holds(lehr_get_tensor(norm, "running_mean"), mean);
    assert_holds(lehr_get_tensor(norm, "running_var"), variance);
    assert_holds(lehr_get_tensor(norm, "num_batches_tracked"), batches);
}

static void batch_norm_tracks_in_training_and_recalls_in_evaluation(void **state) {
    lehr_module *norm = lehr_nn_batch_norm(*state, 1, NULL);
    lehr_tensor *x = tensor_of(*state, LEHR_F32, LEHR_INTS(4, 1), NUMBERS(1, 2, 3, 4));
    const double deviation = sqrt(1.25 + 1e-5), variance = 0.9 + 0.1 * 5 / 3;
    assert_holds(apply(*state, norm, x), -1.5 / deviation, -0.5 / deviation, 0.5 / deviation, 1.5 / deviation);
    assert_history(norm, 0.25, variance, 1);

    lehr_set_training(norm, false);
    lehr_tensor_fill(lehr_get_tensor(norm, "weight"), 2);
    lehr_tensor_fill(lehr_get_tensor(norm, "bias"), 7);
    x = tensor_of(*state, LEHR_F32, LEHR_INTS(1, 1), NUMBERS(3));
    assert_holds(apply(*state, norm, x), 2 * 2.75 / sqrt(variance + 1e-5) + 7);
    assert_history(norm, 0.25, variance, 1);
}

static void batch_norm_heeds_its_options_and_tracks_each_call(void **state) {
    lehr_module *norm = lehr_nn_batch_norm(*state, 1, &(lehr_batch_norm_options){.eps = 3, .momentum = 0.5});
    lehr_module *twice = lehr_nn_sequential(*state, (lehr_module *[]){norm, norm}, 2);
    lehr_tensor *x = tensor_of(*state, LEHR_F32, LEHR_INTS(1, 1, 1, 2, 1), NUMBERS(1, 3));
    assert_holds(apply(*state, twice, x), -0.5 / sqrt(3.25), 0.5 / sqrt(3.25));
    assert_history(norm, 0.5, 1, 2);
}

static void batch_norm_passes_an_empty_batch_and_refuses_a_single_value(void **state) {
    lehr_module *norm = lehr_nn_batch_norm(*state, 1, &(lehr_batch_norm_options){.momentum = 1});
    lehr_tensor *x = tensor_of(*state, LEHR_F32, LEHR_INTS(2, 1), NUMBERS(1, 5));
    lehr_mark_dynamic(x, 0, "batch");
    apply(*state, norm, x);
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(1, 1)), LEHR_OK);
    lehr_graph *g = lehr_begin(*state);
    lehr_call(g, norm, lehr_input(g, x));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "batch_norm", "more than one value per channel");
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(0, 1)), LEHR_OK);
    assert_shape(apply(*state, norm, x), 0, 1);
    assert_history(norm, 3, 8, 2);
    assert_int_equal(lehr_graph_count(*state), 1);
}

/* One channel would broadcast against any number. */
static void batch_norm_refuses_another_number_of_channels(void **state) {
    lehr_module *norm = lehr_nn_batch_norm(*state, 1, NULL);
    lehr_set_training(norm, false);
    lehr_graph *g = lehr_begin(*state);
    lehr_call(g, norm, zeros_in(g, LEHR_F32, LEHR_INTS(4, 5)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "batch_norm", "[4,5]", "[N,1,...]");
    g = lehr_begin(*state);
    lehr_call(g, norm, zeros_in(g, LEHR_F32, LEHR_INTS(4)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "batch_norm", "[4]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(weights_start_uniform_within_the_root_of_the_fan_in),
        context_test(wrong_settings_are_refused),
        backend_test(batch_norm_tracks_in_training_and_recalls_in_evaluation),
        backend_test(batch_norm_heeds_its_options_and_tracks_each_call),
        backend_test(batch_norm_passes_an_empty_batch_and_refuses_a_single_value),
        context_test(batch_norm_refuses_another_number_of_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
