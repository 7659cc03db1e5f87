/* Each model's names, shapes and initial values, against the originals'. */
#include <math.h>
#include <string.h>

#include "support/state.h"

static const lehr_llama_options small_llama = {.vocab_size = 11,
                                               .hidden_size = 8,
                                               .intermediate_size = 12,
                                               .num_hidden_layers = 1,
                                               .num_attention_heads = 4,
                                               .num_key_value_heads = 2};
static const lehr_gpt2_options small_gpt2 = {
    .vocab_size = 11, .n_positions = 5, .n_embd = 4, .n_layer = 1, .n_head = 2};

static void states_have_the_originals_names_and_shapes(void **state) {
    lehr_context *context = *state;
    assert_state(lehr_mlp(context, LEHR_INTS(3, 5, 2), NULL),
                 "layers.0.weight[5,3] layers.0.bias[5] layers.2.weight[2,5] layers.2.bias[2]");
    assert_state(lehr_mlp(context, LEHR_INTS(3, 5, 2), &(lehr_mlp_options){.no_activation = true}),
                 "layers.0.weight[5,3] layers.0.bias[5] layers.1.weight[2,5] layers.1.bias[2]");
    assert_state(lehr_embedhead(context, 7, 3), "vocab_embed.weight[7,3] head.weight[7,3] head.bias[7]");
    assert_state(lehr_spatialnet(context, &(lehr_spatialnet_options){.hidden_size = 8, .num_layers = 1}),
                 "encoder.weight[8,12,5] encoder.bias[8] layers.0.0.weight[8] layers.0.0.bias[8] "
                 "layers.0.1.in_proj_weight[24,8] layers.0.1.in_proj_bias[24] layers.0.1.out_proj.weight[8,8] "
                 "layers.0.1.out_proj.bias[8] decoder.weight[4,8] decoder.bias[4]");
    assert_state(lehr_llama(context, &small_llama),
                 "model.embed_tokens.weight[11,8] model.layers.0.self_attn.q_proj.weight[8,8] "
                 "model.layers.0.self_attn.k_proj.weight[4,8] model.layers.0.self_attn.v_proj.weight[4,8] "
                 "model.layers.0.self_attn.o_proj.weight[8,8] model.layers.0.mlp.gate_proj.weight[12,8] "
                 "model.layers.0.mlp.up_proj.weight[12,8] model.layers.0.mlp.down_proj.weight[8,12] "
                 "model.layers.0.input_layernorm.weight[8] model.layers.0.post_attention_layernorm.weight[8] "
                 "model.norm.weight[8] lm_head.weight[11,8]");
    assert_state(
        lehr_gpt2(context, &small_gpt2),
        "transformer.wte.weight[11,4] transformer.wpe.weight[5,4] transformer.h.0.ln_1.weight[4] "
        "transformer.h.0.ln_1.bias[4] transformer.h.0.attn.c_attn.weight[4,12] "
        "transformer.h.0.attn.c_attn.bias[12] transformer.h.0.attn.c_proj.weight[4,4] "
        "transformer.h.0.attn.c_proj.bias[4] transformer.h.0.ln_2.weight[4] transformer.h.0.ln_2.bias[4] "
        "transformer.h.0.mlp.c_fc.weight[4,16] transformer.h.0.mlp.c_fc.bias[16] "
        "transformer.h.0.mlp.c_proj.weight[16,4] transformer.h.0.mlp.c_proj.bias[4] transformer.ln_f.weight[4] "
        "transformer.ln_f.bias[4] lm_head.weight[11,4]");
}

static bool count_entry(void *count, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)tensor, (void)is_parameter;
    ++*(int *)count;
    return true;
}

static void resnets_have_torchvision_s_blocks(void **state) {
    static const struct {
        int depth, entries;
        const char *strided, *last;
        int64_t channels;
    } cases[] = {
        {18, 122, "layer2.0.conv1", "layer3.1.conv2.weight", 16},
        {34, 218, "layer3.0.conv1", "layer3.5.conv2.weight", 16},
        {50, 320, "layer2.0.conv2", "layer3.5.conv3.weight", 64},
        {101, 626, "layer3.0.conv2", "layer3.22.conv3.weight", 64},
        {152, 932, "layer4.0.conv2", "layer3.35.conv3.weight", 64},
    };
    lehr_context *context = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_module *model = lehr_resnet(context, cases[c].depth, &(lehr_resnet_options){.width = 2});
        int entries = 0;
        lehr_visit_state(model, count_entry, &entries);
        assert_int_equal(entries, cases[c].entries);
        assert_int_equal(lehr_conv2d_options_of(lehr_get_module(model, cases[c].strided))->stride[0], 2);
        assert_int_equal(lehr_tensor_shape(lehr_get_tensor(model, cases[c].last)).at[0], cases[c].channels / 2);
        assert_shape(lehr_get_tensor(model, "conv1.weight"), 2, 3, 7, 7);
        assert_shape(lehr_get_tensor(model, "layer4.0.downsample.1.running_var"), cases[c].channels);
        assert_shape(lehr_get_tensor(model, "fc.weight"), 1000, cases[c].channels);

        lehr_graph *g = lehr_begin(context);
        const lehr_value logits = lehr_call(g, model, zeros_in(g, LEHR_F32, LEHR_INTS(2, 3, 33, 20)));
        assert_int_equal(lehr_size_now(g, lehr_size_of(g, logits, 1)), 1000);
    }
}

static void assert_deviation(lehr_module *model, const char *name, double want) {
    const lehr_tensor *tensor = lehr_get_tensor(model, name);
    double squares = 0;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        squares += pow(lehr_tensor_get(tensor, i), 2);
    const double got = sqrt(squares / (double)lehr_tensor_count(tensor));
    if (!is_close(got, want, 0.1 * want))
        fail_msg("%s has the deviation %g, not %g", name, got, want);
}

static void weights_start_as_the_originals_do(void **state) {
    lehr_context *context = *state;
    lehr_module *resnet = lehr_resnet(context, 18, &(lehr_resnet_options){.width = 8});
    assert_deviation(resnet, "conv1.weight", sqrt(2.0 / (8 * 49)));
    assert_deviation(resnet, "layer4.0.downsample.0.weight", sqrt(2.0 / 64));
    lehr_module *llama = lehr_llama(context, &(lehr_llama_options){.vocab_size = 32, .hidden_size = 32});
    assert_deviation(llama, "model.embed_tokens.weight", 0.02);
    assert_deviation(llama, "model.layers.3.mlp.down_proj.weight", 0.02);
    assert_deviation(llama, "lm_head.weight", 0.02);
    lehr_module *gpt2 = lehr_gpt2(context, &(lehr_gpt2_options){.vocab_size = 32, .n_embd = 36, .n_layer = 2});
    assert_deviation(gpt2, "transformer.wpe.weight", 0.02);
    assert_deviation(gpt2, "transformer.h.1.mlp.c_fc.weight", 0.02);
    assert_deviation(gpt2, "transformer.h.1.attn.c_proj.weight", 0.01);
    assert_deviation(gpt2, "transformer.h.1.mlp.c_fc.bias", 0);
}

static void heads_are_tied_on_request(void **state) {
    lehr_context *context = *state;
    lehr_llama_options options = small_llama;
    lehr_module *untied = lehr_llama(context, &options);
    options.tie_word_embeddings = true;
    lehr_module *tied = lehr_llama(context, &options), *gpt2 = lehr_gpt2(context, &small_gpt2);
    assert_ptr_not_equal(lehr_get_tensor(untied, "lm_head.weight"),
                         lehr_get_tensor(untied, "model.embed_tokens.weight"));
    assert_ptr_equal(lehr_get_tensor(tied, "lm_head.weight"), lehr_get_tensor(tied, "model.embed_tokens.weight"));
    assert_ptr_equal(lehr_get_tensor(gpt2, "lm_head.weight"), lehr_get_tensor(gpt2, "transformer.wte.weight"));
}

static lehr_tensor *logits_of(lehr_module *model, numbers tokens) {
    lehr_context *context = lehr_module_context(model);
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = lehr_input(g, tensor_of(context, LEHR_I64, LEHR_INTS(1, tokens.count), tokens));
    lehr_tensor *logits = output_of(g, lehr_call(g, model, x));
    run_step(g);
    return logits;
}

static bool same_rows(const lehr_tensor *a, const lehr_tensor *b, int first, int count) {
    const size_t row = (size_t)lehr_tensor_shape(a).at[2] * sizeof(float), offset = (size_t)first * row;
    return memcmp((char *)lehr_tensor_data(a) + offset, (char *)lehr_tensor_data(b) + offset, (size_t)count * row) == 0;
}

static void a_token_sees_the_order_of_those_before_it_and_none_after(void **state) {
    lehr_module *const models[] = {lehr_llama(*state, &small_llama), lehr_gpt2(*state, &small_gpt2)};
    for (int m = 0; m < LEHR_LENGTH(models); m++) {
        const lehr_tensor *plain = logits_of(models[m], NUMBERS(1, 2, 3, 4));
        assert_true(same_rows(plain, logits_of(models[m], NUMBERS(1, 2, 3, 9)), 0, 3));
        assert_false(same_rows(plain, logits_of(models[m], NUMBERS(2, 1, 3, 4)), 3, 1));
    }
}

static void gpt2_drops_out_in_training_alone(void **state) {
    lehr_gpt2_options options[] = {small_gpt2, small_gpt2, small_gpt2};
    options[0].embd_pdrop = options[1].attn_pdrop = options[2].resid_pdrop = 0.5;
    for (int c = 0; c < LEHR_LENGTH(options); c++) {
        lehr_module *model = lehr_gpt2(*state, &options[c]);
        for (int training = 0; training <= 1; training++) {
            lehr_set_training(model, training);
            const lehr_tensor *first = logits_of(model, NUMBERS(1, 2, 3, 4));
            assert_int_equal(same_rows(first, logits_of(model, NUMBERS(1, 2, 3, 4)), 0, 4), !training);
        }
    }
}

static void complex_l1_is_the_distance_in_the_plane(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value outputs =
        lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(1, 1, 2, 2, 2), NUMBERS(4, 4, 3, 0, 7, 12, 4, -2)));
    const lehr_value targets = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(1, 2, 1, 2), NUMBERS(1, 2, 3, 4)));
    const lehr_score score = lehr_score_complex_l1(g, outputs, targets);
    const lehr_tensor *sum = output_of(g, score.sum), *weight = output_of(g, score.weight);
    run_step(g);
    assert_holds(sum, 5 + 0 + 13 + 2);
    assert_holds(weight, 4);
}

static void wrong_options_and_inputs_are_named(void **state) {
    lehr_context *context = *state;
    assert_null(lehr_resnet(context, 19, NULL));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "the depth is 19");
    assert_null(lehr_resnet(context, 18, &(lehr_resnet_options){.width = -1}));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "resnet: width is -1");
    assert_null(lehr_mlp(context, LEHR_INTS(3), NULL));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "mlp", "the input's and the output's");
    assert_null(lehr_llama(context, &(lehr_llama_options){.num_key_value_heads = 3}));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "num_attention_heads is 4 and num_key_value_heads is 3");
    assert_null(lehr_llama(context, &(lehr_llama_options){.hidden_size = 12}));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "head_dim", "is 3; make it even");
    assert_null(lehr_gpt2(context, &(lehr_gpt2_options){.n_embd = 10}));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "n_embd is 10 and n_head is 12");

    lehr_module *gpt2 = lehr_gpt2(context, &small_gpt2);
    lehr_graph *g = lehr_begin(context);
    lehr_call(g, gpt2, zeros_in(g, LEHR_I64, LEHR_INTS(4)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "gpt2", "tokens of [N,T]");
    g = lehr_begin(context);
    output_of(g, lehr_call(g, gpt2, zeros_in(g, LEHR_I64, LEHR_INTS(1, 6))));
    assert_error(context, lehr_run(g), LEHR_ERROR_VALUE, "6", "n_positions");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(states_have_the_originals_names_and_shapes),
        context_test(resnets_have_torchvision_s_blocks),
        context_test(weights_start_as_the_originals_do),
        context_test(heads_are_tied_on_request),
        context_test(a_token_sees_the_order_of_those_before_it_and_none_after),
        context_test(gpt2_drops_out_in_training_alone),
        context_test(complex_l1_is_the_distance_in_the_plane),
        context_test(wrong_options_and_inputs_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
