#include "support/generation.h"

#include "base/integers.h"
#include "runtime/context.h"

static bool enlarge(void *unused, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)unused, (void)name, (void)is_parameter;
    lehr_tensor_fill_normal(tensor, lehr_tensor_shape(tensor).count == 1 ? 0.5 : 0, 0.5);
    return true;
}

static lehr_module *enlarged(lehr_module *model) {
    assert_true(lehr_visit_state(model, enlarge, NULL));
    return model;
}

lehr_module *tiny_gpt2(lehr_context *context, int64_t positions) {
    const lehr_gpt2_options options = {TINY_VOCABULARY, positions,   .n_embd = 8,
                                       .n_layer = 2,    .n_head = 2, .attn_pdrop = 0.5};
    return enlarged(lehr_gpt2(context, &options));
}

lehr_module *tiny_llama(lehr_context *context, lehr_llama_variant variant) {
    const lehr_llama_options options = {TINY_VOCABULARY,          .hidden_size = 16,        .intermediate_size = 12,
                                        .num_hidden_layers = 2,   .num_attention_heads = 4, .num_key_value_heads = 2,
                                        .rope_scaling.factor = 2, .variant = variant};
    return enlarged(lehr_llama(context, &options));
}

lehr_tensor *random_prompt(lehr_context *context, int64_t length, uint64_t seed) {
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(length));
    lehr_random random = {.seed = seed};
    for (int64_t i = 0; i < length; i++)
        lehr_tensor_set(tokens, i, (double)lehr_random_below(&random, TINY_VOCABULARY));
    return tokens;
}

/* For the `count` tokens from `first` on. */
static lehr_tensor *plain_logits(lehr_module *model, lehr_tensor *tokens, int64_t first, int64_t count) {
    lehr_graph *g = lehr_begin(lehr_module_context(model));
    const lehr_value seen = lehr_narrow(g, lehr_input(g, tokens), 0, lehr_fixed(first), lehr_fixed(count));
    lehr_tensor *logits = output_of(g, lehr_call(g, model, lehr_unsqueeze(g, seen, 0)));
    run_step(g);
    return logits;
}

static void expect_likeliest(lehr_module *model, lehr_tensor *tokens, int64_t prompt_length, int64_t window) {
    const int64_t length = lehr_tensor_count(tokens);
    const lehr_tensor *logits = plain_logits(model, tokens, 0, lehr_min(length - 1, window));
    for (int64_t place = prompt_length; place < length; place++) {
        if (place > window)
            logits = plain_logits(model, tokens, place - window, window);
        const int64_t row = (lehr_min(place, window) - 1) * TINY_VOCABULARY;
        const double chosen = lehr_tensor_get(logits, row + (int64_t)lehr_tensor_get(tokens, place));
        for (int64_t other = 0; other < TINY_VOCABULARY; other++)
            assert_true(lehr_tensor_get(logits, row + other) <= chosen + 1e-4);
    }
}

void expect_likeliest_tokens(lehr_context *context, lehr_module *model, lehr_ints lengths,
                             lehr_generation_options options, int64_t window) {
    lehr_tensor **sequences = LEHR_NEW(&context->arena, lehr_tensor *, lengths.count);
    for (int i = 0; i < lengths.count; i++)
        sequences[i] = random_prompt(context, lengths.at[i], (uint64_t)i);
    if (lehr_generate(context, model, sequences, lengths.count, &options) != LEHR_OK)
        fail_msg("%s", lehr_error_message(context));
    lehr_device *const device = context->device;
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    for (int i = 0; i < lengths.count; i++) {
        assert_int_equal(lehr_tensor_count(sequences[i]), lengths.at[i] + options.max_new_tokens);
        expect_likeliest(model, sequences[i], lengths.at[i], window);
    }
    context->device = device;
}
