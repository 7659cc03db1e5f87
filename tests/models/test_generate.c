/* Generation: the cache against plain passes, and the choice of tokens. */
#include <math.h>

#include "support/generation.h"

#define NEW_TOKENS(count) ((lehr_generation_options){.max_new_tokens = (count)})

/* The cache grows on the way, and the longest prompt takes several steps. */
static void a_cached_llama_gives_the_tokens_of_a_plain_pass(void **state) {
    lehr_module *model = tiny_llama(*state, LEHR_QWEN3);
    expect_likeliest_tokens(*state, model, LEHR_INTS(1, 181, 7), NEW_TOKENS(15), INT64_MAX);
}

static void gpt2_slides_on_past_its_positions(void **state) {
    expect_likeliest_tokens(*state, tiny_gpt2(*state, 70), LEHR_INTS(58), NEW_TOKENS(16), 70);
}

static void each_sequence_of_a_batch_has_its_own_positions_and_window(void **state) {
    expect_likeliest_tokens(*state, tiny_gpt2(*state, 12), LEHR_INTS(2, 9), NEW_TOKENS(13), 12);
    const lehr_generation_options narrow = {.max_new_tokens = 6, .window = 5};
    expect_likeliest_tokens(*state, tiny_llama(*state, LEHR_QWEN2), LEHR_INTS(8, 1), narrow, 5);
}

static void a_model_of_another_kind_is_read_whole(void **state) {
    lehr_module *const layers[] = {tiny_llama(*state, LEHR_PLAIN_LLAMA)};
    const lehr_generation_options narrow = {.max_new_tokens = 5, .window = 4};
    expect_likeliest_tokens(*state, lehr_nn_sequential(*state, layers, 1), LEHR_INTS(2, 6), narrow, 4);
}

static void no_length_compiles_again(void **state) {
    lehr_context *context = *state;
    lehr_set_dynamic(context, LEHR_DYNAMIC_FALSE);
    lehr_module *model = tiny_llama(context, LEHR_PLAIN_LLAMA);
    for (int64_t length = 1; length < 200; length += 62) {
        lehr_tensor *tokens = random_prompt(context, length, 0);
        assert_int_equal(lehr_generate(context, model, &tokens, 1, &NEW_TOKENS(5)), LEHR_OK);
        assert_int_equal(lehr_graph_count(context), 2); /* for a prompt, and for a token */
    }
}

/* Whatever it reads, the tokens 0 to 3 have the probabilities 0.1, 0.4, 0.2 and 0.3. */
static lehr_module *constant_model(lehr_context *context) {
    static const double probabilities[] = {0.1, 0.4, 0.2, 0.3};
    lehr_module *table = lehr_nn_embedding(context, 4, 4, NULL);
    for (int i = 0; i < 16; i++)
        lehr_tensor_set(lehr_get_tensor(table, "weight"), i, log(probabilities[i % 4]));
    return table;
}

static lehr_tensor *continued(lehr_module *model, lehr_generation_options options) {
    lehr_context *context = lehr_module_context(model);
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(1));
    options.window = 1;
    assert_int_equal(lehr_generate(context, model, &tokens, 1, &options), LEHR_OK);
    return tokens;
}

static void tokens_are_drawn_as_the_options_say(void **state) {
    enum { DRAWS = 1500 };
    static const struct {
        lehr_generation_options options;
        double shares[4];
    } cases[] = {
        {{.top_k = 2}, {0, 1, 0, 0}},
        {{.vocab_size = 1}, {1, 0, 0, 0}},
        {{.temperature = 1}, {0.1, 0.4, 0.2, 0.3}},
        {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
        {{.temperature = 1, .top_k = 3}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
        {{.top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
        {{.top_p = 0.75, .top_k = 3}, {0, 4 / 7.0, 0, 3 / 7.0}},
        {{.top_p = 1e-9}, {0, 1, 0, 0}},
    };
    lehr_module *model = constant_model(*state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_generation_options options = cases[c].options;
        options.max_new_tokens = DRAWS;
        const lehr_tensor *tokens = continued(model, options);
        double shares[4] = {0};
        for (int i = 1; i <= DRAWS; i++)
            shares[(int)lehr_tensor_get(tokens, i)] += 1.0 / DRAWS;
        for (int token = 0; token < 4; token++)
            assert_true(is_close(shares[token], cases[c].shares[token], cases[c].shares[token] > 0 ? 0.04 : 0));
    }
}

static bool hear_three(void *count, int sequence, int64_t token) {
    assert_int_equal(sequence, 0);
    assert_int_equal(token, 1);
    return ++*(int *)count < 3;
}

static void an_end_token_or_the_listener_ends_a_sequence(void **state) {
    lehr_module *model = constant_model(*state);
    assert_int_equal(lehr_tensor_count(continued(model, NEW_TOKENS(0))), 65);
    assert_holds(continued(model, (lehr_generation_options){.end_tokens = LEHR_INTS(3, 1)}), 0);
    int heard = 0;
    assert_holds(continued(model, (lehr_generation_options){.on_token = hear_three, .user = &heard}), 0, 1, 1, 1);
}

static void wrong_arguments_and_logits_are_refused(void **state) {
    lehr_context *context = *state;
    lehr_module *model = constant_model(context);
    lehr_tensor *empty = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    assert_error(context, lehr_generate(context, model, &empty, 1, NULL), LEHR_ERROR_ARGUMENT, "sequence 0 is i64[0]");
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(1));
    assert_error(context, lehr_generate(context, model, &tokens, 1, &(lehr_generation_options){.top_p = 2}),
                 LEHR_ERROR_ARGUMENT, "top_p is 2");
    lehr_tensor_set(lehr_get_tensor(model, "weight"), 2, NAN);
    assert_error(context, lehr_generate(context, model, &tokens, 1, NULL), LEHR_ERROR_VALUE, "the logit nan");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_cached_llama_gives_the_tokens_of_a_plain_pass),
        backend_test(gpt2_slides_on_past_its_positions),
        context_test(each_sequence_of_a_batch_has_its_own_positions_and_window),
        context_test(a_model_of_another_kind_is_read_whole),
        context_test(no_length_compiles_again),
        context_test(tokens_are_drawn_as_the_options_say),
        context_test(an_end_token_or_the_listener_ends_a_sequence),
        context_test(wrong_arguments_and_logits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
