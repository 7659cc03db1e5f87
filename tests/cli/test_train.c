#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <jansson.h>

#include "base/files.h"
#include "support/command.h"
#include "support/digits.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", __VA_ARGS__)

static scratch *with_recipe(void **state) {
    write_digits_recipe(*state);
    return *state;
}

static int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void a_run_writes_its_metrics_and_weights(void **state) {
    scratch *s = with_recipe(state);
    const scratch_result result = expect_success(train(s, "-n", "1", "max_duration=20ep"));
    assert_contains(result.out, "trained 60 steps");
    assert_contains(result.out, "1 training graph and 1 evaluation graph\n");
    assert_contains(result.out, "accuracy/eval 1.0000\n");
    assert_null(strstr(result.err, "warning"));
    assert_true(scratch_exists(s, "run/model.safetensors"));

    json_int_t steps = 0, evaluations = 0;
    char *rest = scratch_read(s, "run/metrics.jsonl", NULL);
    for (const char *line; *(line = strsep(&rest, "\n"));) {
        json_t *record = json_loads(line, 0, NULL);
        json_int_t step = 0;
        double loss, accuracy;
        if (json_unpack(record, "{s:I, s:f}", "step", &step, "loss/train", &loss) == 0)
            steps++;
        else if (json_unpack(record, "{s:I, s:f, s:f!}", "step", &step, "loss/eval", &loss, "accuracy/eval",
                             &accuracy) == 0)
            assert_int_equal(step, 3 * ++evaluations);
        json_decref(record);
        assert_int_equal(step, steps);
    }
    assert_int_equal(steps, 60);
    assert_int_equal(evaluations, 20);
}

static void the_shipped_recipe_runs(void **state) {
    scratch *s = with_recipe(state);
    const char *recipe = LEHR_SOURCE_DIR "/recipes/mnist.yaml";
    assert_contains(expect_success(run_lehr(s, "train", recipe, "data.path=digits")).out, "trained 2 steps");
    assert_true(scratch_exists(s, "runs/mnist/model.safetensors"));
}

static void the_seed_changes_the_weights_and_the_threads_do_not(void **state) {
    scratch *s = with_recipe(state);
    write_digits(s, "digits", "train", ".gz", (digits){.count = 150, .side = 28, .classes = 10});
    for (int threads = 1; threads <= 3; threads++) {
        scratch_setenv(s, "OMP_NUM_THREADS", lehr_format(&s->arena, "%d", threads));
        expect_success(train(s, "data.shuffle=true", "batch_size=128", lehr_format(&s->arena, "out=%d", threads)));
    }
    expect_success(train(s, "data.shuffle=true", "batch_size=128", "seed=1"));
    assert_true(same_files(s, "1/model.safetensors", "2/model.safetensors"));
    assert_true(same_files(s, "1/model.safetensors", "3/model.safetensors"));
    assert_true(same_files(s, "1/metrics.jsonl", "3/metrics.jsonl"));
    assert_false(same_files(s, "1/model.safetensors", "run/model.safetensors"));
}

static void a_second_run_starts_no_compiler(void **state) {
    scratch *s = with_recipe(state);
    const char *commands = lehr_format(&s->arena, "echo >> '%s'\nexec cc \"$@\"", scratch_path(s, "calls"));
    scratch_setenv(s, "LEHR_CC", scratch_write_script(s, "counting-cc", commands));
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, "cache"));
    assert_null(strstr(expect_success(train(s, "out=cold")).err, "warning"));
    assert_true(scratch_exists(s, "calls"));
    scratch_remove(s, "calls");
    assert_null(strstr(expect_success(train(s, "out=warm")).err, "warning"));
    assert_false(scratch_exists(s, "calls"));
    assert_true(same_files(s, "cold/model.safetensors", "warm/model.safetensors"));
}

static void without_a_compiler_it_warns_once_and_trains_on(void **state) {
    scratch *s = with_recipe(state);
    scratch_setenv(s, "LEHR_CC", "false");
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, "cache"));
    const scratch_result fallback = expect_success(train(s, "out=fallback"));
    assert_int_equal(count_of(fallback.err, "lehr: warning: "), 1);
    assert_int_equal(count_lines(fallback.err), 1 + count_of(fallback.err, "epoch "));
    assert_contains(fallback.err, "LEHR_CC");
    assert_contains(fallback.out, "1 training graph and 1 evaluation graph\n");
    assert_null(strstr(expect_success(train(s, "out=eager", "backend=eager")).err, "warning"));
    assert_true(same_files(s, "fallback/model.safetensors", "eager/model.safetensors"));
}

static void earlier_results_move_aside(void **state) {
    scratch *s = with_recipe(state);
    scratch_write_text(s, "run/notes.txt", "mine");
    assert_null(strstr(expect_success(train(s, "seed=1")).err, "moved"));
    assert_contains(expect_success(train(s, "seed=2")).err, "moved the results of an earlier run to run/earlier/1\n");
    assert_contains(expect_success(train(s, "seed=1")).err, "run/earlier/2\n");
    assert_true(same_files(s, "run/model.safetensors", "run/earlier/1/model.safetensors"));
    assert_true(same_files(s, "run/metrics.jsonl", "run/earlier/1/metrics.jsonl"));
    assert_false(same_files(s, "run/model.safetensors", "run/earlier/2/model.safetensors"));
    assert_true(scratch_exists(s, "run/notes.txt"));
}

static void a_folder_that_cannot_take_results_is_found_first(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(train(s, "out=recipe.yaml/run"), 1, "cannot make the folder recipe.yaml/run");
    scratch_write_text(s, "run/metrics.jsonl", "in use");
    lehr_lock lock;
    assert_int_equal(lehr_take_lock(&lock, scratch_path(s, "run/.lehr-lock"), false), LEHR_LOCK_HELD);
    expect_one_line(train(s, "out=run"), 1, "another run is writing to run");
    lehr_release_lock(&lock);
    assert_false(scratch_exists(s, "run/.lehr-lock"));
    assert_string_equal(scratch_read(s, "run/metrics.jsonl", NULL), "in use");
}

static void bad_data_gets_one_line(void **state) {
    scratch *s = with_recipe(state);
    const char *name = "digits/t10k-images-idx3-ubyte.gz";
    size_t size;
    char *bytes = scratch_read(s, name, &size);
    expect_one_line(train(s, "data.path=nowhere"), 1, "there is no folder nowhere");
    scratch_remove(s, name);
    expect_one_line(train(s, "seed=0"), 1, "digits has no t10k-images-idx3-ubyte");
    scratch_write(s, name, bytes, size / 2);
    expect_one_line(train(s, "seed=0"), 1, "digits/t10k-images-idx3-ubyte.gz is cut off");
    bytes[size / 2] ^= 1;
    scratch_write(s, name, bytes, size);
    expect_one_line(train(s, "seed=0"), 1, "digits/t10k-images-idx3-ubyte.gz is corrupt");
    assert_false(scratch_exists(s, "run"));
}

static void data_that_does_not_fit_the_model_gets_one_line(void **state) {
    scratch *s = with_recipe(state);
    write_digits(s, "digits", "t10k", ".gz", (digits){.count = 20, .side = 12, .classes = 13});
    expect_one_line(train(s, "seed=0"), 1,
                    "go up to 12, but the model has the classes 0 to 9; set model.num_classes=13");
    expect_success(train(s, "model.num_classes=13", "out=more"));
    write_digits(s, "digits", "t10k", ".gz", (digits){.count = 20, .side = 3, .classes = 2});
    const scratch_result result = train(s, "seed=0");
    expect_one_line(result, 1, "[16,1,3,3] from digits/t10k-images-idx3-ubyte.gz does not fit the model");
    assert_contains(result.err, "conv2");
    assert_false(scratch_exists(s, "run"));
}

static void a_diverging_run_names_its_step(void **state) {
    scratch *s = with_recipe(state);
    const scratch_result result = train(s, "optimizer.lr=1e30");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "lehr: error: step 2: the loss is not finite");
    assert_int_equal(count_lines(scratch_read(s, "run/metrics.jsonl", NULL)), 1);
    assert_false(scratch_exists(s, "run/model.safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_run_writes_its_metrics_and_weights),
        scratch_test(the_shipped_recipe_runs),
        scratch_test(the_seed_changes_the_weights_and_the_threads_do_not),
        scratch_test(a_second_run_starts_no_compiler),
        scratch_test(without_a_compiler_it_warns_once_and_trains_on),
        scratch_test(earlier_results_move_aside),
        scratch_test(a_folder_that_cannot_take_results_is_found_first),
        scratch_test(bad_data_gets_one_line),
        scratch_test(data_that_does_not_fit_the_model_gets_one_line),
        scratch_test(a_diverging_run_names_its_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
