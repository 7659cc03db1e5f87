/* lehr eval and lehr predict, and going on from an earlier run's weights. */
#include <string.h>

#include "support/command.h"
#include "support/datasets.h"
#include "support/digits.h"

#define train(s, ...) expect_success(run_lehr(s, "train", "recipe.yaml", "backend=eager", __VA_ARGS__))
#define output_of_lehr(s, ...) expect_success(run_lehr(s, __VA_ARGS__)).out

/* The last line of the log, without its step. */
static const char *last_results(scratch *s) {
    const char *log = scratch_read(s, "run/metrics.jsonl", NULL);
    return lehr_format(&s->arena, "{%s", strstr(strrchr(log, '{'), "\"loss/eval\""));
}

static void eval_repeats_the_runs_evaluations(void **state) {
    scratch *s = *state;
    write_digits_recipe(s);
    expect_one_line(run_lehr(s, "eval", "recipe.yaml"), 1, "there is no run/model.safetensors; train first");
    expect_one_line(run_lehr(s, "eval", "digits"), 2, "digits has no resolved.yaml");
    train(s, "max_duration=1ep", "algorithms.ema.half_life=2ba");
    const char *first = last_results(s);
    const char *summary = train(s, "resume=true", "algorithms.ema.half_life=2ba").out;
    assert_string_not_equal(first, last_results(s));
    assert_string_equal(output_of_lehr(s, "eval", "run", "--json"), last_results(s));
    assert_string_equal(
        output_of_lehr(s, "eval", "run", "--json", "--weights", "run/checkpoints/step-00000003.safetensors"), first);
    assert_contains(summary, output_of_lehr(s, "eval", "recipe.yaml", "backend=eager", "-n", "2"));
    expect_one_line(run_lehr(s, "eval", "run", "model.num_classes=3"), 2, "but run was trained with 10");
    expect_one_line(run_lehr(s, "eval", "run", "data={name: synthetic, input_shape: [1, 9, 9]}"), 2,
                    "no data to evaluate on");
}

static void write_grey(scratch *s, const char *name, int side, uint8_t level) {
    uint8_t *pixels = LEHR_NEW(&s->arena, uint8_t, side * side);
    write_png(s, name, (test_image){side, side, 1, .pixels = memset(pixels, level, (size_t)side * (size_t)side)});
}

static void predict_names_classes_without_the_data(void **state) {
    scratch *s = *state;
    for (int i = 0; i < 8; i++)
        write_grey(s, lehr_format(&s->arena, "images/%s/%d.png", i % 2 ? "day \"light\"" : "night", i), 9,
                   (uint8_t)(i % 2 * 200 + i));
    scratch_write_text(s, "recipe.yaml",
                       "model: mnist_model\n"
                       "data: {name: images, path: images, channels: 1, resize: 6, mean: 0.4, std: 0.3}\n"
                       "batch_size: 8\nmax_duration: 30ba\nsave_interval: 0\nout: run\n");
    train(s, "seed=0");
    write_grey(s, "a=dark.png", 20, 3);
    write_grey(s, "bright.png", 7, 210);
    const char *from_recipe =
        output_of_lehr(s, "predict", "recipe.yaml", "backend=eager", "a=dark.png", "bright.png", "--top", "5");
    scratch_remove(s, "images");
    assert_string_equal(output_of_lehr(s, "predict", "run", "a=dark.png", "bright.png", "--top", "5"), from_recipe);
    assert_contains(from_recipe, "a=dark.png: night (");
    assert_contains(from_recipe, "%)\nbright.png: day \"light\" (");
    assert_contains(output_of_lehr(s, "predict", "run", "bright.png", "--json"),
                    "{\"file\": \"bright.png\", \"classes\": [{\"class\": 0, \"name\": \"day \\\"light\\\"\", "
                    "\"probability\": 0.9");
    expect_one_line(run_lehr(s, "predict", "run", "recipe.yaml"), 1, "recipe.yaml");
    expect_one_line(run_lehr(s, "predict", "run", "seed=1"), 2, "needs files or a text");
    scratch_write_text(s, "run/preprocessing.json", "{\"channels\": 1}");
    expect_one_line(run_lehr(s, "predict", "run", "bright.png"), 1, "preprocessing.json lacks a proper");
}

static void names_of_classes_and_files_stay_text(void **state) {
    scratch *s = *state;
    write_grey(s, "images\xff/\033[2J\xc2\x9b\n\xff/0.png", 6, 0);
    write_grey(s, "images\xff/plain/1.png", 6, 200);
    scratch_write_text(s, "recipe.yaml",
                       "model: mnist_model\ndata: {name: images, channels: 1, resize: 6}\n"
                       "batch_size: 2\nmax_duration: 1ba\nout: run\n");
    train(s, "data.path=images\xff");
    write_grey(s, "\033\xff.png", 6, 0);
    const char *line = output_of_lehr(s, "predict", "run", "\033\xff.png", "--top", "2");
    assert_contains(line, "??.png: ");
    assert_contains(line, " ?[2J???? (");
    assert_contains(output_of_lehr(s, "predict", "run", "\033\xff.png", "--top", "2", "--json"), "\"?[2J????\"");
}

static void a_language_model_goes_on_and_can_be_tuned_further(void **state) {
    scratch *s = *state;
    lehr_text text = {.arena = &s->arena};
    for (int i = 0; i < 8; i++)
        lehr_append(&text, "{\"text\": \"x=12 the\"}\n");
    scratch_write_text(s, "text.jsonl", lehr_string(&text));
    write_tokenizer(s, "tokens/mine.json", "{}");
    scratch_write_text(
        s, "recipe.yaml",
        "model: {name: llama, vocab_size: 270, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1}\n"
        "data: {name: jsonl, path: text.jsonl, tokenizer: tokens/mine.json, max_length: 4}\n"
        "optimizer: {name: adamw, lr: 0.05}\nbatch_size: 2\nmax_duration: 40ba\nsave_interval: 0\nout: run\n");
    train(s, "out=first");
    scratch_remove(s, "tokens");
    train(s, "model={pretrained: first, freeze: [model], reinitialize: lm_head}",
          "data={name: jsonl, path: text.jsonl}");
    scratch_remove(s, "first");
    assert_string_equal(output_of_lehr(s, "predict", "run", "x", "--tokens", "2"), "x=12\n");
    assert_string_equal(output_of_lehr(s, "predict", "run", "--json", "--", "x="),
                        "{\"prompt\": \"x=\", \"text\": \"12 the\", \"tokens\": [260, 258]}\n");

    const char *drawn = output_of_lehr(s, "predict", "run", "x", "--temperature", "100", "--tokens", "9", "--json");
    assert_string_equal(output_of_lehr(s, "predict", "run", "x", "--temperature", "100", "--tokens", "9", "--json"),
                        drawn);
    assert_string_not_equal(
        output_of_lehr(s, "predict", "run", "x", "--temperature", "100", "--tokens", "9", "--json", "seed=1"), drawn);
    assert_string_equal(output_of_lehr(s, "predict", "run", "x", "--temperature", "100", "--top", "1"), "x=12 the\n");
    expect_one_line(run_lehr(s, "predict", "run", ""), 2, "the text is empty");
    expect_one_line(run_lehr(s, "predict", "run", "x", "--temperature", "-1"), 2, "--temperature is \"-1\"");
    expect_one_line(run_lehr(s, "train", "recipe.yaml", "model={name: gpt2, pretrained: run}"), 2, "describes a llama");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(eval_repeats_the_runs_evaluations),
        scratch_test(predict_names_classes_without_the_data),
        scratch_test(names_of_classes_and_files_stay_text),
        scratch_test(a_language_model_goes_on_and_can_be_tuned_further),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
