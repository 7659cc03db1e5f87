/* Memory runs out while conversations are read, an answer is generated, or an adapter is made and saved. */
#include "faults/allocations.h"
#include "support/datasets.h"
#include "support/generation.h"

static lehr_context *eager_context(void) {
    lehr_context *context = lehr_context_create();
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    return context;
}

/* Whether the work succeeded, as it may if only some advice or a cache was lost. */
static bool has_succeeded(lehr_context *context, lehr_status status) {
    stop_faults();
    if (status != LEHR_OK && status != LEHR_ERROR_MEMORY && status != LEHR_ERROR_FILE)
        fail_msg("%s", lehr_error_message(context));
    return status == LEHR_OK;
}

static void conversations_are_read_whole_or_not_at_all(void **state) {
    const char *path = scratch_write_text(*state, "chat.jsonl",
                                          "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}, "
                                          "{\"role\": \"assistant\", \"content\": \"b\"}]}");
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        lehr_context *context = eager_context();
        lehr_tokenizer *bytes = lehr_byte_tokenizer(context);
        lehr_tensor *prompt = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
        start_faults(&s);
        lehr_chat_template *chat = lehr_read_chat_template(context, bytes, NULL);
        const lehr_dataset *data = lehr_chat_dataset(context, path, chat, 0);
        if (has_succeeded(context, lehr_encode_chat(chat, &(lehr_message){"user", "a"}, 1, prompt))) {
            assert_int_equal(data->count, 1);
            assert_string_equal(lehr_decode(bytes, lehr_tensor_data(prompt), lehr_tensor_count(prompt), NULL),
                                "User:\na\x03\nAssistant:\n");
        }
        lehr_context_destroy(context);
    }
}

static void a_model_with_adapters_generates_and_is_saved(void **state) {
    const char *folder = scratch_path(*state, "model");
    double want = 0;
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        lehr_context *context = eager_context();
        lehr_module *model = lehr_gpt2(context, &(lehr_gpt2_options){TINY_VOCABULARY, 8, 2, 1, 1});
        lehr_tensor *tokens = random_prompt(context, 2, 0);
        lehr_set_all_frozen(model, true);
        start_faults(&s);
        lehr_apply_lora(model, &(lehr_lora_options){.rank = 1, .targets = NAMES("c_fc"), .target_count = 1});
        lehr_status status = lehr_generate(context, model, &tokens, 1, &(lehr_generation_options){2, .top_p = 0.9});
        status = status == LEHR_OK ? lehr_save_adapter(context, model, "base", folder) : status;
        status = status == LEHR_OK ? lehr_save_pretrained(context, model, NULL, NULL, folder) : status;
        if (has_succeeded(context, status)) {
            want = is_rehearsal(&s) ? lehr_tensor_get(tokens, 3) : want;
            assert_true(lehr_tensor_get(tokens, 3) == want);
        }
        lehr_context_destroy(context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(conversations_are_read_whole_or_not_at_all),
        scratch_test(a_model_with_adapters_generates_and_is_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
