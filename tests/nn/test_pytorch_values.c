/* Layers against numbers from PyTorch 2.14 in float64.
 *
 * Input k holds wave k, and parameter k half of wave 10 + k. The loss sums each output k times wave 20 + k. The slope
 * sums each of its gradients, the inputs' and then the parameters', times wave 30 + k. */
#include "support/steps.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_TENSORS = 9 };

static double wave(int k, int64_t i) { return sin(k + (double)i * (0.9 + 0.01 * (double)(i % 7))); }

/* As bools, the wave's crests. */
static lehr_value wave_in(lehr_graph *g, lehr_dtype dtype, lehr_ints shape, int k) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), dtype, shape);
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, dtype == LEHR_BOOL ? wave(k, i) > 0.6 : wave(k, i));
    return lehr_input(g, tensor);
}

static lehr_value weighted_sum(lehr_graph *g, const lehr_value *values, int count, int first_wave) {
    lehr_value total = lehr_constant(g, 0);
    for (int k = 0; k < count; k++) {
        const lehr_value flat = lehr_flatten(g, values[k], 0, -1);
        const lehr_value factors =
            wave_in(g, LEHR_F32, LEHR_INTS(lehr_size_now(g, lehr_size_of(g, flat, 0))), first_wave + k);
        total = lehr_add(g, total, lehr_sum(g, lehr_mul(g, flat, factors), LEHR_ALL_AXES, false));
    }
    return total;
}

typedef struct {
    double loss, slope;
} summary;

typedef struct {
    lehr_graph *g;
    lehr_value wrt[MOST_TENSORS];
    int inputs, parameters;
    char names[128];
    const lehr_tensor *loss, *slope;
} trial;

static lehr_value add_input(trial *t, lehr_ints shape) {
    const int k = t->inputs++;
    return t->wrt[k] = wave_in(t->g, LEHR_F32, shape, k);
}

static bool add_parameter(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    trial *t = user;
    const size_t used = strlen(t->names);
    (void)snprintf(t->names + used, sizeof t->names - used, "%s:%d ", name, (int)lehr_tensor_count(tensor));
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, wave(10 + t->parameters, i) / 2);
    t->wrt[t->inputs + t->parameters++] = lehr_input(t->g, tensor);
    return is_parameter;
}

static void summarise(trial *t, lehr_module *layer, const lehr_value *outputs, int count) {
    lehr_graph *g = t->g;
    lehr_visit_state(layer, add_parameter, t);
    const lehr_value loss = weighted_sum(g, outputs, count, 20);
    lehr_value grads[MOST_TENSORS];
    for (int k = 0; k < t->inputs + t->parameters; k++)
        grads[k] = lehr_grad(g, loss, t->wrt[k]);
    t->loss = output_of(g, loss);
    t->slope = output_of(g, weighted_sum(g, grads, t->inputs + t->parameters, 30));
}

static void check(const trial *t, int row, const char *names, summary want) {
    const double loss = lehr_tensor_get(t->loss, 0), slope = lehr_tensor_get(t->slope, 0);
    assert_string_equal(t->names, names);
    if (!is_close(loss, want.loss, 2e-5) || !is_close(slope, want.slope, 1e-4))
        fail_msg("case %d: the loss is %.7g and the slope %.7g, want %.7g and %.7g", row, loss, slope, want.loss,
                 want.slope);
}

static void layers_of_one_input(void **state) {
    lehr_context *c = *state;
    const struct {
        lehr_module *layer;
        lehr_ints shape;
        const char *names;
        summary want;
    } cases[] = {
        {lehr_nn_conv1d(c, 4, 6, 4, true, &(lehr_conv1d_options){.groups = 2, .same_padding = true}),
         LEHR_INTS(2, 4, 7),
         "weight:48 bias:6 ",
         {-3.868173, -1.818202}},
        {lehr_nn_layer_norm(c, LEHR_INTS(3, 5), NULL), LEHR_INTS(2, 3, 5), "weight:15 bias:15 ", {-7.114291, 5.725537}},
        {lehr_nn_layer_norm(c, LEHR_INTS(5), &(lehr_norm_options){.eps = 0.1, .no_bias = true}),
         LEHR_INTS(3, 5),
         "weight:5 ",
         {0.6694725, 2.35423}},
        {lehr_nn_rms_norm(c, LEHR_INTS(19), NULL), LEHR_INTS(2, 19), "weight:19 ", {-0.7076501, 3.847628}},
        {lehr_nn_group_norm(c, 2, 6, NULL), LEHR_INTS(2, 6, 2, 3), "weight:6 bias:6 ", {1.665715, -0.1121414}},
        {lehr_nn_group_norm(c, 1, 4, &(lehr_norm_options){.no_affine = true}),
         LEHR_INTS(3, 4),
         "",
         {4.158732, -9.933463}},
        {lehr_nn_activation(c, "GELU", lehr_gelu_tanh), LEHR_INTS(7), "", {0.639691, -1.494549}},
        {lehr_nn_leaky_relu(c, 0.3), LEHR_INTS(7), "", {0.789615, -1.692385}},
        {lehr_nn_elu(c, 2), LEHR_INTS(7), "", {1.468152, -4.270252}},
        {lehr_nn_max_pool2d(c,
                            &(lehr_pool2d_options){{2, 2}, .padding = {1, 0}, .dilation = {1, 2}, .ceil_mode = true}),
         LEHR_INTS(1, 5, 6),
         "",
         {1.727175, 0.3451148}},
        {lehr_nn_avg_pool2d(c, &(lehr_pool2d_options){{3, 3}, {2, 2}, {1, 0}, .ceil_mode = true}),
         LEHR_INTS(1, 6, 2),
         "",
         {0.3431318, -0.284996}},
        {lehr_nn_adaptive_max_pool2d(c, 2, 3), LEHR_INTS(1, 5, 7), "", {-0.06897629, 0.1320156}},
        {lehr_nn_max_pool1d(c, &(lehr_pool1d_options){.kernel = 3, .stride = 2}),
         LEHR_INTS(2, 8),
         "",
         {0.8684574, -0.4080721}},
        {lehr_nn_avg_pool1d(c, &(lehr_pool1d_options){.kernel = 3, .padding = 1, .exclude_padding = true}),
         LEHR_INTS(2, 7),
         "",
         {0.2635556, -0.01553415}},
        {lehr_nn_adaptive_avg_pool1d(c, 3), LEHR_INTS(2, 7), "", {0.3661821, -0.05433786}},
        {lehr_nn_adaptive_max_pool1d(c, 2), LEHR_INTS(2, 6), "", {0.6579256, 0.7866352}},
        {lehr_nn_multihead_attention(c, 6, 2, NULL),
         LEHR_INTS(4, 2, 6),
         "in_proj_weight:108 in_proj_bias:18 out_proj.weight:36 out_proj.bias:6 ",
         {1.990823, 20.09465}},
    };
    trial trials[LEHR_LENGTH(cases)];
    lehr_graph *g = lehr_begin(c);
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        trials[i] = (trial){.g = g};
        const lehr_value y = lehr_call(g, cases[i].layer, add_input(&trials[i], cases[i].shape));
        summarise(&trials[i], cases[i].layer, &y, 1);
    }
    run_step(g);
    for (int i = 0; i < LEHR_LENGTH(cases); i++)
        check(&trials[i], i, cases[i].names, cases[i].want);
}

typedef struct {
    lehr_dtype dtype;
    lehr_ints shape; /* none for no mask */
} mask;

static lehr_value mask_in(lehr_graph *g, mask m, int k) {
    return m.shape.count ? wave_in(g, m.dtype, m.shape, k) : LEHR_NO_VALUE;
}

/* PyTorch was given is_causal as part of attn_mask. */
static void attention_with_masks_and_weights(void **state) {
    const struct {
        lehr_multihead_attention_options options;
        lehr_ints shapes[3];
        mask padding, pairs;
        bool is_causal;
        lehr_ints weights;
        const char *names;
        summary want;
    } cases[] = {
        {{.batch_first = true},
         {LEHR_INTS(2, 3, 6), LEHR_INTS(2, 5, 6), LEHR_INTS(2, 5, 6)},
         .padding = {LEHR_BOOL, LEHR_INTS(2, 5)},
         .pairs = {LEHR_BOOL, LEHR_INTS(3, 5)},
         .names = "in_proj_weight:108 in_proj_bias:18 out_proj.weight:36 out_proj.bias:6 ",
         .want = {5.113055, 3.706129}},
        {{.batch_first = true},
         {LEHR_INTS(2, 3, 6), LEHR_INTS(2, 5, 6), LEHR_INTS(2, 5, 6)},
         .padding = {LEHR_BOOL, LEHR_INTS(2, 5)},
         .pairs = {LEHR_F32, LEHR_INTS(4, 3, 5)},
         .weights = LEHR_INTS(2, 3, 5),
         .names = "in_proj_weight:108 in_proj_bias:18 out_proj.weight:36 out_proj.bias:6 ",
         .want = {3.681534, -1.043865}},
        {{.kdim = 4, .vdim = 3},
         {LEHR_INTS(3, 2, 6), LEHR_INTS(5, 2, 4), LEHR_INTS(5, 2, 3)},
         .padding = {LEHR_F32, LEHR_INTS(2, 5)},
         .pairs = {LEHR_BOOL, LEHR_INTS(4, 3, 5)},
         .weights = LEHR_INTS(2, 2, 3, 5),
         .names =
             "q_proj_weight:36 k_proj_weight:24 v_proj_weight:18 in_proj_bias:18 out_proj.weight:36 out_proj.bias:6 ",
         .want = {0.9447074, -4.616225}},
        {{.no_bias = true},
         {LEHR_INTS(3, 6), LEHR_INTS(5, 6), LEHR_INTS(5, 6)},
         .padding = {LEHR_F32, LEHR_INTS(5)},
         .pairs = {LEHR_F32, LEHR_INTS(3, 5)},
         .is_causal = true,
         .weights = LEHR_INTS(3, 5),
         .names = "in_proj_weight:108 out_proj.weight:36 ",
         .want = {-0.1453313, 7.686864}},
        {{.batch_first = true},
         {LEHR_INTS(3, 6), LEHR_INTS(5, 6), LEHR_INTS(5, 6)},
         .padding = {LEHR_BOOL, LEHR_INTS(5)},
         .is_causal = true,
         .names = "in_proj_weight:108 in_proj_bias:18 out_proj.weight:36 out_proj.bias:6 ",
         .want = {0.03602907, 8.842289}},
    };
    trial trials[LEHR_LENGTH(cases)];
    const lehr_tensor *weights[LEHR_LENGTH(cases)];
    lehr_graph *g = lehr_begin(*state);
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        trials[i] = (trial){.g = g};
        lehr_module *layer = lehr_nn_multihead_attention(*state, 6, 2, &cases[i].options);
        lehr_value in[3], out[2];
        for (int k = 0; k < 3; k++)
            in[k] = add_input(&trials[i], cases[i].shapes[k]);
        const lehr_attend_options options = {.key_padding_mask = mask_in(g, cases[i].padding, 3),
                                             .attn_mask = mask_in(g, cases[i].pairs, 4),
                                             .is_causal = cases[i].is_causal,
                                             .weights = cases[i].weights.count ? &out[1] : NULL,
                                             .weights_per_head = cases[i].weights.count == 4};
        out[0] = lehr_attend(g, layer, in[0], in[1], in[2], &options);
        weights[i] = options.weights ? output_of(g, out[1]) : NULL;
        summarise(&trials[i], layer, out, options.weights ? 2 : 1);
    }
    run_step(g);
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        check(&trials[i], i, cases[i].names, cases[i].want);
        if (weights[i])
            assert_shape_at(weights[i], cases[i].weights, __FILE__, __LINE__);
    }
}

/* One matrix is both the embedding and the head. */
static void tied_weights_train_as_one(void **state) {
    lehr_module *model = lehr_module_create(*state, "Tied", NULL);
    lehr_module *embed = lehr_add_module(model, "embed", lehr_nn_embedding(*state, 11, 4, NULL));
    lehr_tensor *weight = lehr_add_parameter(model, "head", lehr_get_tensor(embed, "weight"));
    for (int i = 0; i < 11 * 4; i++)
        lehr_tensor_set(weight, i, wave(0, i));
    lehr_optimizer *optimizer = lehr_adamw(model, 0.1, 0.01, NULL);
    lehr_tensor *tokens = tensor_of(*state, LEHR_I64, LEHR_INTS(3), NUMBERS(1, 1, 3));
    lehr_tensor *targets = tensor_of(*state, LEHR_I64, LEHR_INTS(3), NUMBERS(2, 5, 1));
    static const double losses[] = {3.2925698, 2.8418464, 2.5092105};
    for (int step = 0; step < LEHR_LENGTH(losses); step++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value rows = lehr_call(g, embed, lehr_input(g, tokens));
        const lehr_value logits = lehr_linear(g, rows, lehr_parameter(g, model, "head"), LEHR_NO_VALUE);
        const lehr_value loss = lehr_cross_entropy(g, logits, lehr_input(g, targets), NULL);
        const lehr_tensor *result = output_of(g, loss);
        lehr_minimize(g, optimizer, loss);
        run_step(g);
        assert_holds(result, losses[step]);
    }
    static const struct {
        int position;
        double value;
    } ends[] = {{0, 0.2956763}, {4, -0.2874838}, {13, -0.3763311}, {43, 0.6905988}};
    for (int i = 0; i < LEHR_LENGTH(ends); i++)
        assert_true(is_close(lehr_tensor_get(weight, ends[i].position), ends[i].value, 1e-6));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(layers_of_one_input),
        backend_test(attention_with_masks_and_weights),
        backend_test(tied_weights_train_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
