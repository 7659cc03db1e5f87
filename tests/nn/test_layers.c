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

static void embeddings_start_normal_and_attention_as_xavier_has_it(void **state) {
    const int64_t padding = -2000;
    const lehr_tensor *table =
        lehr_get_tensor(lehr_nn_embedding(*state, 2001, 2, &(lehr_embedding_options){&padding}), "weight");
    double squares = 0;
    for (int64_t i = 0; i < lehr_tensor_count(table); i++) {
        assert_int_equal(lehr_tensor_get(table, i) == 0, i / 2 == 1);
        squares += pow(lehr_tensor_get(table, i), 2);
    }
    assert_true(is_close(squares / 4000, 1, 0.1));
    lehr_module *attention = lehr_nn_multihead_attention(*state, 24, 2, NULL);
    assert_fills(lehr_get_tensor(attention, "in_proj_weight"), 0.25);
    assert_fills(lehr_get_tensor(attention, "in_proj_bias"), 0);
    assert_fills(lehr_get_tensor(attention, "out_proj.bias"), 0);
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
    assert_null(lehr_nn_conv1d(*state, 3, 4, 0, true, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_conv1d", "kernel of 0");
    assert_null(lehr_nn_embedding(*state, 3, 4, &(lehr_embedding_options){&(int64_t){3}}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_embedding", "padding_idx is 3");
    assert_null(lehr_nn_layer_norm(*state, LEHR_SCALAR, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_layer_norm", "0 sizes");
    assert_null(lehr_nn_rms_norm(*state, LEHR_INTS(4), &(lehr_norm_options){.eps = -1}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_rms_norm", "eps is -1");
    assert_null(lehr_nn_group_norm(*state, 4, 6, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_group_norm", "4 groups");
    assert_null(lehr_nn_multihead_attention(*state, 6, 4, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_multihead_attention", "4 heads");
    assert_null(lehr_nn_dropout(*state, 1.5));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_dropout", "1.5");
    assert_null(lehr_nn_activation(*state, "GELU", NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "nn_activation", "NULL");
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

static void inputs_of_the_wrong_shape_are_refused(void **state) {
    lehr_module *attention = lehr_nn_multihead_attention(*state, 4, 2, NULL);
    const struct {
        lehr_module *layer;
        const char *op, *remedy;
    } cases[] = {
        {lehr_nn_layer_norm(*state, LEHR_INTS(1), NULL), "layer_norm", "f32[1]"},
        {lehr_nn_rms_norm(*state, LEHR_INTS(1, 2, 3, 5), NULL), "rms_norm", "f32[1,2,3,5]"},
        {lehr_nn_group_norm(*state, 1, 1, NULL), "group_norm", "[N,1,...]"},
        {attention, "multihead_attention", "[T,N,4]"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_graph *g = lehr_begin(*state);
        lehr_call(g, cases[c].layer, zeros_in(g, LEHR_F32, LEHR_INTS(2, 3, 5)));
        assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, cases[c].op, "f32[2,3,5]", cases[c].remedy);
    }
    lehr_graph *g = lehr_begin(*state);
    lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 2, 4));
    lehr_attend(g, attention, x, x, x,
                &(lehr_attend_options){.key_padding_mask = zeros_in(g, LEHR_BOOL, LEHR_INTS(3, 2))});
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "key_padding_mask is bool[3,2]", "bool[2,3]");
    g = lehr_begin(*state);
    x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 2, 4));
    lehr_attend(g, attention, zeros_in(g, LEHR_F32, LEHR_INTS(3, 1, 4)), x, x, NULL);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "one batch size", "batch_first is off");
    g = lehr_begin(*state);
    x = zeros_in(g, LEHR_F32, LEHR_INTS(3, 4));
    lehr_attend(g, cases[0].layer, x, x, x, NULL);
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "attend", "LayerNorm");
}

static void dropout_acts_only_in_training(void **state) {
    lehr_module *dropout = lehr_nn_dropout(*state, 1);
    lehr_module *attention =
        lehr_nn_multihead_attention(*state, 1, 1, &(lehr_multihead_attention_options){.dropout = 1});
    lehr_tensor_fill(lehr_get_tensor(attention, "in_proj_weight"), 1);
    lehr_tensor_fill(lehr_get_tensor(attention, "out_proj.weight"), 1);
    lehr_tensor *x = tensor_of(*state, LEHR_F32, LEHR_INTS(1, 1), NUMBERS(3));
    lehr_module *const layers[] = {dropout, attention};
    for (int i = 0; i < LEHR_LENGTH(layers); i++) {
        assert_holds(apply(*state, layers[i], x), 0);
        lehr_set_training(layers[i], false);
        assert_holds(apply(*state, layers[i], x), 3);
    }
}

static void masked_attention_serves_every_batch_and_length_with_one_program(void **state) {
    lehr_module *layer =
        lehr_nn_multihead_attention(*state, 2, 2, &(lehr_multihead_attention_options){.batch_first = true});
    lehr_tensor *x = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(1, 1, 2));
    lehr_tensor *hidden = lehr_tensor_create(*state, LEHR_BOOL, LEHR_INTS(1, 1));
    for (int axis = 0; axis < 2; axis++) {
        lehr_mark_dynamic(x, axis, axis ? "length" : "batch");
        lehr_mark_dynamic(hidden, axis, axis ? "length" : "batch");
    }
    for (int size = 1; size <= 3; size++) {
        assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(4 - size, size, 2)), LEHR_OK);
        assert_int_equal(lehr_tensor_resize(hidden, LEHR_INTS(4 - size, size)), LEHR_OK);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value in = lehr_input(g, x);
        lehr_value weights;
        lehr_attend(g, layer, in, in, in,
                    &(lehr_attend_options){.key_padding_mask = lehr_input(g, hidden), .weights = &weights});
        const lehr_tensor *result = output_of(g, weights);
        run_step(g);
        assert_shape(result, 4 - size, size, size);
        assert_true(is_close(lehr_tensor_get(result, 0), 1.0 / size, 1e-6));
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(weights_start_uniform_within_the_root_of_the_fan_in),
        context_test(wrong_settings_are_refused),
        backend_test(batch_norm_tracks_in_training_and_recalls_in_evaluation),
        backend_test(batch_norm_heeds_its_options_and_tracks_each_call),
        backend_test(batch_norm_passes_an_empty_batch_and_refuses_a_single_value),
        context_test(batch_norm_refuses_another_number_of_channels),
        context_test(embeddings_start_normal_and_attention_as_xavier_has_it),
        context_test(inputs_of_the_wrong_shape_are_refused),
        context_test(dropout_acts_only_in_training),
        backend_test(masked_attention_serves_every_batch_and_length_with_one_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
