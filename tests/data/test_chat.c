/* Conversations: their tokens, and which of those are targets. */
#include <string.h>

#include "support/datasets.h"

#define TEMPLATE                                                                                                       \
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}<system>\nBe kind{{ eos_token }}\n{% endif %}"   \
    "<{{ m.role }}>\n{{ m.content }}{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif " \
    "%}"
#define USER(text) "{'role': 'user', 'content': '" text "'}"
#define ASSISTANT(text) "{'role': 'assistant', 'content': '" text "'}"
#define LINE(...) "{'messages': [" __VA_ARGS__ "]}\n"

/* The text has ' in place of ". */
static const char *write_json(const workspace *w, const char *name, const char *text) {
    char *json = lehr_arena_string(&w->files->arena, text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return scratch_write_text(w->files, name, json);
}

static lehr_tokenizer *tokenizer_of(const workspace *w) {
    return lehr_read_tokenizer(w->context, write_tokenizer(w->files, "tokenizer.json", "{}"));
}

static lehr_chat_template *template_of(const workspace *w, lehr_tokenizer *tokenizer, const char *source) {
    scratch_write_text(w->files, "chat_template.jinja", source);
    return lehr_read_chat_template(w->context, tokenizer, NULL);
}

/* The first sample's text, with brackets around its targets. */
static const char *marked(const workspace *w, lehr_tokenizer *tokenizer, const lehr_dataset *data) {
    expect_ok(w, lehr_take_status(w->context));
    const lehr_batch batch = try_samples(w, data, LEHR_INTS(0), (lehr_batch){0});
    const int64_t length = lehr_tensor_count(batch.inputs), *inputs = lehr_tensor_data(batch.inputs),
                  *targets = lehr_tensor_data(batch.targets);
    lehr_text text = {.arena = &w->files->arena};
    lehr_append(&text, "%s", lehr_decode(tokenizer, inputs, 1, NULL));
    for (int64_t i = 0; i <= length; i++) {
        const bool is_target = i < length && targets[i] >= 0, was_target = i > 0 && targets[i - 1] >= 0;
        assert_true(!is_target || i + 1 == length || targets[i] == inputs[i + 1]);
        lehr_append(&text, "%s", is_target == was_target ? "" : is_target ? "[" : "]");
        if (is_target || i + 1 < length)
            lehr_append(&text, "%s", lehr_decode(tokenizer, is_target ? &targets[i] : &inputs[i + 1], 1, NULL));
    }
    return lehr_string(&text);
}

static const char *marked_line(const workspace *w, const char *source, const char *line, int64_t max_length) {
    lehr_tokenizer *t = tokenizer_of(w);
    return marked(w, t,
                  lehr_chat_dataset(w->context, write_json(w, "c.jsonl", line), template_of(w, t, source), max_length));
}

static void only_the_assistants_content_and_end_are_targets(void **state) {
    assert_string_equal(
        marked_line(*state, TEMPLATE,
                    LINE(USER("<assistant>") "," ASSISTANT("the 12 ") "," USER("b") "," ASSISTANT("")), 0),
        "<system>\nBe kind<|endoftext|>\n<user>\n<assistant><|endoftext|>\n<assistant>\n[the 12 <|endoftext|>]\n"
        "<user>\nb<|endoftext|>\n<assistant>\n[<|endoftext|>]");
    assert_string_equal(marked_line(*state, TEMPLATE, LINE(ASSISTANT("first")), 0),
                        "<system>\nBe kind<|endoftext|>\n<assistant>\n[first<|endoftext|>]");
}

/* " t" is one token, which starts in the header. */
static void a_token_that_straddles_the_header_is_a_target(void **state) {
    const char *source = "{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}{% endfor %}"
                         "{{ 'assistant: ' if add_generation_prompt }}";
    assert_string_equal(marked_line(*state, source, LINE(USER("a") "," ASSISTANT("to")), 0),
                        "user: a<|endoftext|>assistant:[ to<|endoftext|>]");
}

/* Two line feeds are one token at the end of a prompt, and two before a word. */
static void a_header_is_no_target_whatever_its_tokens(void **state) {
    const char *source = "{% for m in messages %}{{ m.role + '\\n\\n' + m.content + eos_token }}{% endfor %}"
                         "{{ 'assistant\\n\\n' }}";
    assert_contains(marked_line(*state, source, LINE(USER("a") "," ASSISTANT("b")), 0),
                    "assistant\n\n[b<|endoftext|>]");
}

static void keep_warning(void *text, const char *message) { lehr_append(text, "%s", message); }

static void long_conversations_are_cut_with_a_warning(void **state) {
    const workspace *w = *state;
    const char *source = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
    const char *lines = "\n" LINE(USER("abcdefg") "," ASSISTANT("x")) LINE(USER("a") "," ASSISTANT("bcdefg"));
    lehr_text warning = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, keep_warning, &warning);
    assert_string_equal(marked_line(w, source, lines, 4), "a<|endoftext|>[bcd]");
    assert_contains(lehr_string(&warning),
                    "2 of 2 conversations, first on line 2, are cut off after 4 tokens, and 1 of "
                    "those keep no answer and are left out; max_length=9 keeps all");
    lehr_chat_dataset(w->context, scratch_path(w->files, "c.jsonl"), template_of(w, tokenizer_of(w), source), 1);
    assert_pending(w->context, LEHR_ERROR_FILE, "no answer in", "raise it to 9");
}

static void a_bad_line_is_named_with_its_cause(void **state) {
    static const char *const cases[][2] = {
        {"{'conversations': []}", "there is no list of \"messages\""},
        {LINE(USER("a")), "no message has the role assistant"},
        {LINE(USER("a") ",{'role': 'Assistant', 'content': 'b'}"), "message 2 has the role \"Assistant\""},
        {LINE("{'from': 'gpt'}"), "message 1 has no string \"role\""},
        {LINE("{'role': 'user', 'content': [1]}"), "message 1 has no string \"content\""},
        {LINE("{'role': 'tool', 'content': ''}," ASSISTANT("b")), "it says \"No tools\""},
        {"{'messages': [", "cannot read this as JSON"},
    };
    const workspace *w = *state;
    lehr_chat_template *chat =
        template_of(w, tokenizer_of(w), "{{ raise_exception('No tools') if messages[0].role == 'tool' }}" TEMPLATE);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *lines = lehr_format(&w->files->arena, "%s%s", LINE(USER("a") "," ASSISTANT("b")), cases[c][0]);
        assert_null(lehr_chat_dataset(w->context, write_json(w, "c.jsonl", lines), chat, 0));
        assert_pending(w->context, LEHR_ERROR_FILE, "c.jsonl:2: ", cases[c][1]);
    }
    assert_null(template_of(w, tokenizer_of(w), "{{ messages[-1].content }}"));
    assert_pending(w->context, LEHR_ERROR_FILE, "does not write each of the assistant's turns in a loop");
    assert_null(template_of(w, tokenizer_of(w), "{% for m in messages %}{{ m.content[0].text }}.{% endfor %}"));
    assert_pending(w->context, LEHR_ERROR_FILE, "leaves out a content");
}

static const char *prompt_of(const workspace *w, lehr_tokenizer *t, const lehr_chat_options *options, int64_t end) {
    lehr_chat_template *chat = lehr_read_chat_template(w->context, t, options);
    lehr_tensor *ids = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(0));
    expect_ok(w, lehr_encode_chat(chat, &(lehr_message){"user", "hi"}, 1, ids));
    assert_int_equal(lehr_end_of_turn(chat), end);
    return lehr_decode(t, lehr_tensor_data(ids), lehr_tensor_count(ids), NULL);
}

static void the_template_is_found_where_transformers_looks(void **state) {
    const workspace *w = *state;
    assert_string_equal(prompt_of(w, lehr_byte_tokenizer(w->context), NULL, 3), "User:\nhi\x03\nAssistant:\n");
    assert_string_equal(prompt_of(w, tokenizer_of(w), NULL, 262), "User:\nhi<|endoftext|>\nAssistant:\n");
    write_json(w, "tokenizer_config.json",
               "{'bos_token': {'content': '^'}, 'chat_template': [{'name': 'tools', 'template': ''}, {'name': "
               "'default', 'template': '{{ bos_token }}{% for m in messages %}{{ m.content }}.{% endfor %}'}]}");
    assert_string_equal(prompt_of(w, tokenizer_of(w), NULL, -1), "^hi.");
    scratch_write_text(w->files, "chat_template.jinja", "{{ strftime_now('%a %d %b %Y') }}" TEMPLATE);
    assert_contains(prompt_of(w, tokenizer_of(w), &(lehr_chat_options){.date = "2024-02-29"}, 262),
                    "Thu 29 Feb 2024<system>");
    lehr_read_chat_template(w->context, tokenizer_of(w), &(lehr_chat_options){.date = "29.2.2024"});
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "the date is \"29.2.2024\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(only_the_assistants_content_and_end_are_targets),
        workspace_test(a_token_that_straddles_the_header_is_a_target),
        workspace_test(a_header_is_no_target_whatever_its_tokens),
        workspace_test(long_conversations_are_cut_with_a_warning),
        workspace_test(a_bad_line_is_named_with_its_cause),
        workspace_test(the_template_is_found_where_transformers_looks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
