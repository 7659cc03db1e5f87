#include <string.h>

#include <jansson.h>

#include "support/command.h"
#include "support/digits.h"

#define explain(s, ...) run_lehr(s, "explain", "recipe.yaml", __VA_ARGS__)

static scratch *with_recipe(void **state) {
    write_digits_recipe(*state);
    return *state;
}

static void the_json_has_the_fixed_keys_and_the_whole_step(void **state) {
    scratch *s = with_recipe(state);
    const char *out = expect_success(explain(s, "--json", "-n", "1")).out;
    json_t *report = json_loads(out, 0, NULL), *kernels = NULL, *kernel;
    const char *symbol = NULL, *name, *where;
    json_int_t graphs = 0, batch = 0, peak_bytes = 0, total = 0, flops, bytes;
    assert_int_equal(json_unpack(report, "{s:I, s:[!], s:[{s:s, s:I}!], s:o, s:[!], s:I, s:I}", "graphs", &graphs,
                                 "breaks", "symbols", "name", &symbol, "value", &batch, "kernels", &kernels, "buckets",
                                 "peak_bytes", &peak_bytes, "flops", &total),
                     0);
    assert_string_equal(symbol, "batch");
    assert_true(graphs == 1 && batch == 16 && peak_bytes > 0 && total > 0);
    size_t i;
    json_array_foreach(kernels, i, kernel) {
        assert_int_equal(json_unpack(kernel, "{s:s, s:s, s:I, s:I}", "name", &name, "where", &where, "flops", &flops,
                                     "bytes", &bytes),
                         0);
        total -= flops;
    }
    json_decref(report);
    assert_int_equal(total, 0);
    assert_contains(out, "cutmix.c");
    assert_contains(out, "updates conv1");
    assert_null(strstr(out, "seconds"));
    assert_false(scratch_exists(s, "run"));
}

static void buckets_are_explained_with_no_launch(void **state) {
    scratch *s = *state;
    const char *recipe = LEHR_SOURCE_DIR "/recipes/mlp.yaml";
    const scratch_result result = expect_success(run_lehr(s, "explain", recipe, "model.widths=[320,512,512,320]",
                                                          "batch_size=64", "bucket_cap_mb=1", "-n", "64", "--json"));
    json_t *report = json_loads(result.out, 0, NULL), *buckets = NULL, *bucket;
    int graphs = 0;
    assert_int_equal(json_unpack(report, "{s:i, s:[!], s:o}", "graphs", &graphs, "breaks", "buckets", &buckets), 0);
    json_int_t total = 0;
    size_t i;
    json_array_foreach(buckets, i, bucket) { total += json_integer_value(json_object_get(bucket, "bytes")); }
    assert_true(graphs == 1 && json_array_size(buckets) == 3);
    assert_int_equal(total, 4 * (321 * 512 + 513 * 512 + 513 * 320));
    json_decref(report);
}

static void text_picture_and_dumps_come_from_one_run(void **state) {
    scratch *s = with_recipe(state);
    const char *text = expect_success(explain(s, "--dot", "step.dot", "--dump", "a/b")).out;
    assert_contains(text, "batch is 16 here");
    assert_contains(text, "peak memory");
    for (const char *line = text; *line; line = strchr(line, '\n') + 1)
        assert_true(strcspn(line, "\n") <= 120);
    assert_contains(scratch_read(s, "step.dot", NULL), " -> k");
    assert_contains(scratch_read(s, "a/b/00-recording.ir", NULL), " = grad ");
    assert_null(strstr(scratch_read(s, "a/b/01-differentiate.ir", NULL), " = grad "));
    assert_int_equal(scratch_find(s, "a/b/*-schedule.txt", NULL), 1);
    assert_int_equal(scratch_find(s, "a/b/*-kernels.c", NULL), 1);
}

static void a_profile_adds_times(void **state) {
    scratch *s = with_recipe(state);
    const char *out = expect_success(explain(s, "--profile", "--json", "backend=eager")).out;
    assert_contains(out, "\"backend\": \"eager\"");
    assert_contains(out, "\"flops_share\"");
    assert_contains(out, "\"peak_bytes_per_second\"");
}

static void faults_get_one_line(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(explain(s, "batch_sise=4"), 2, "did you mean batch_size?");
    expect_one_line(explain(s, "--dump"), 2, "--dump needs a value");
    expect_one_line(explain(s, "backend=eager", "--dump="), 2, "empty name");
    expect_one_line(explain(s, "backend=eager", "--dump", "recipe.yaml"), 1, "recipe.yaml");
    expect_one_line(explain(s, "backend=eager", "--dot", "none/step.dot"), 1, "none/step.dot");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_json_has_the_fixed_keys_and_the_whole_step),
        scratch_test(buckets_are_explained_with_no_launch),
        scratch_test(text_picture_and_dumps_come_from_one_run),
        scratch_test(a_profile_adds_times),
        scratch_test(faults_get_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
