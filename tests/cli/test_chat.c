/* From a file of conversations to answers. */
#include <string.h>

#include "support/command.h"
#include "support/datasets.h"

#define output_of_lehr(s, ...) expect_success(run_lehr(s, __VA_ARGS__)).out
#define EXCHANGE(question, answer)                                                                                     \
    "{\"messages\": [{\"role\": \"user\", \"content\": \"" question "\"}, {\"role\": \"assistant\", \"content\": "     \
    "\"" answer "\"}]"

static void write_recipe(scratch *s) {
    scratch_write_text(s, "chat.jsonl", EXCHANGE("a", "yes") "}\n" EXCHANGE("bbb", "no") ", \"id\": 7}\n");
    scratch_write_text(s, "recipe.yaml",
                       "model: {name: llama, vocab_size: 263, hidden_size: 16, intermediate_size: 16, "
                       "num_hidden_layers: 1, num_attention_heads: 2}\n"
                       "data: {name: chat, path: chat.jsonl, eval_fraction: 0}\noptimizer: {name: adamw, lr: 0.02}\n"
                       "batch_size: 2\nmax_duration: 80ba\nsave_interval: 0\nbackend: eager\nout: run\n");
}

static void a_run_answers_in_the_format_that_it_learned(void **state) {
    scratch *s = *state;
    write_recipe(s);
    write_tokenizer(s, "tokens/tokenizer.json", "{}");
    scratch_write_text(s, "mine.jinja",
                       "{{ strftime_now('%y') }}{% for m in messages %}{{ m.role[0] + m.content + eos_token }}"
                       "{% endfor %}{{ 'a' if add_generation_prompt }}");
    expect_success(run_lehr(s, "train", "recipe.yaml", "data.tokenizer=tokens", "data.template=mine.jinja"));
    assert_contains(scratch_read(s, "run/resolved.yaml", NULL), "date: ");
    assert_true(same_files(s, "mine.jinja", "run/chat_template.jinja"));
    scratch_remove(s, "tokens");
    scratch_remove(s, "mine.jinja");

    assert_string_equal(output_of_lehr(s, "predict", "run", "a", "bbb"), "yes\nno\n");
    assert_string_equal(output_of_lehr(s, "predict", "run", "bbb", "--json", "--top-p", "0.5"),
                        "{\"prompt\": \"bbb\", \"text\": \"no\", \"tokens\": [110, 111]}\n");
    const char *answers = EXCHANGE("a", "yes") ", \"prediction\": \"yes\"}\n" EXCHANGE(
        "bbb", "no") ", \"id\": 7, \"prediction\": \"no\"}\n";
    assert_string_equal(output_of_lehr(s, "predict", "run", "chat.jsonl"), answers);
    assert_string_equal(output_of_lehr(s, "predict", "run", "chat.jsonl", "--output", "answers.jsonl"), "");
    assert_string_equal(scratch_read(s, "answers.jsonl", NULL), answers);

    lehr_context *context = lehr_context_create();
    lehr_predictor *run = lehr_open_run(context, scratch_path(s, "run"), NULL);
    assert_string_equal(lehr_predict_text(run, "a", &(lehr_generation_options){.max_new_tokens = 2}), "ye");
    assert_string_equal(lehr_predict_chat(run, &(lehr_message){"user", "bbb"}, 1, NULL), "no");
    assert_null(lehr_predict_text(run, "", NULL));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "the text is empty");
    lehr_context_destroy(context);

    scratch_write_text(s, "bad.jsonl", EXCHANGE("a", "yes") "}\n{\"text\": \"a\"}\n");
    expect_one_line(run_lehr(s, "predict", "run", "bad.jsonl", "--output", "answers.jsonl"), 1,
                    "bad.jsonl:2: there is no");
    assert_string_equal(scratch_read(s, "answers.jsonl", NULL), answers);
    expect_one_line(run_lehr(s, "predict", "run", "caht.jsonl"), 1, "caht.jsonl");
    expect_one_line(run_lehr(s, "predict", "run", "a", "--top-p", "2"), 2, "--top-p is \"2\"");
}

/* More lines than a batch has, each with draws of its own. */
static void a_file_is_answered_as_its_lines_are_one_by_one(void **state) {
    scratch *s = *state;
    write_recipe(s);
    assert_contains(expect_success(run_lehr(s, "train", "recipe.yaml", "max_duration=1ba")).err,
                    "has no chat template");
    lehr_text lines = {.arena = &s->arena};
    for (int i = 0; i < 18; i++)
        lehr_append(&lines, "{\"messages\": [{\"role\": \"user\", \"content\": \"%0*d\"}]}\n", 1 + i % 3, i);
    scratch_write_text(s, "questions.jsonl", lehr_string(&lines));
    const char *all =
        output_of_lehr(s, "predict", "run", "questions.jsonl", "--temperature=0.1", "--tokens=6", "--system=s");
    const char *last = output_of_lehr(s, "predict", "run", "017", "--temperature=0.1", "--tokens=6", "--system=s",
                                      "seed=17", "--json");
    const char *text = strstr(last, "\"text\": ") + strlen("\"text\": ");
    assert_int_equal(count_lines(all), 18);
    assert_contains(all, lehr_format(&s->arena, "\"017\"}], \"prediction\": %.*s}\n",
                                     (int)(strstr(text, ", \"tokens\"") - text), text));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_run_answers_in_the_format_that_it_learned),
        scratch_test(a_file_is_answered_as_its_lines_are_one_by_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
