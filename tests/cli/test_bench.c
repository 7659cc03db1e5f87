#include <math.h>
#include <string.h>

#include <jansson.h>
#include <lehr/lehr.h>

#include "data/formats/safetensors.h"
#include "support/command.h"
#include "support/workspace.h"

static void the_line_has_the_peer_s_keys_and_no_cache_stays(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "tmp/mine", "");
    scratch_setenv(s, "TMPDIR", scratch_path(s, "tmp"));
    scratch_setenv(s, "XDG_CACHE_HOME", scratch_path(s, "tmp"));
    scratch_setenv(s, "LEHR_CACHE_DIR", NULL);
    scratch_setenv(s, "OMP_NUM_THREADS", "2");
    const scratch_result result = expect_success(run_lehr(s, "bench", "mnist", "-n", "1", "--rounds", "1"));
    assert_string_equal(result.err, "");
    assert_int_equal(count_lines(result.out), 1);
    assert_int_equal(scratch_find(s, "tmp/*", NULL), 1);

    json_t *line = json_loads(result.out, 0, NULL);
    const char *workload, *backend, *device, *version;
    int ranks, threads, graphs, peak, device_peak;
    double step, compile;
    assert_int_equal(json_unpack(line, "{s:s, s:s, s:i, s:i, s:f, s:f, s:i, s:i, s:i, s:s, s:s!}", "workload",
                                 &workload, "backend", &backend, "ranks", &ranks, "threads", &threads, "step_ms", &step,
                                 "compile_s", &compile, "graphs", &graphs, "peak_rss_mb", &peak, "peak_device_mb",
                                 &device_peak, "device", &device, "lehr", &version),
                     0);
    assert_string_equal(workload, "mnist");
    assert_true(ranks == 1 && threads == 2 && graphs == 1 && peak > 0 && device_peak == 0);
    assert_string_equal(device, "cpu");
    json_decref(line);
}

static void write_batches(const workspace *w, int tensor_count) {
    lehr_named_tensor tensors[] = {
        {"x.0.0", lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(3, 1, 28, 28))},
        {"y.0.0", lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(3))},
        {"x.0.1", lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(2, 1, 28, 28))},
        {"y.0.1", lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(2))},
    };
    assert_true(lehr_safetensors_write(w->context, scratch_path(w->files, "batches"), tensors, tensor_count));
}

/* With its last layer at zero, the model gives every class 1/10. */
static void given_batches_take_one_step_each(void **state) {
    const workspace *w = *state;
    lehr_module *model = lehr_mnist_model(w->context, 10);
    lehr_tensor_fill(lehr_get_tensor(model, "fc2.weight"), 0);
    lehr_tensor_fill(lehr_get_tensor(model, "fc2.bias"), 0);
    expect_ok(w, lehr_save_state(w->context, model, scratch_path(w->files, "start")));
    write_batches(w, 4);
    const scratch_result result = expect_success(
        run_lehr(w->files, "bench", "mnist", "--weights", "start", "--batches", "batches", "--save", "end"));

    json_t *line = json_loads(result.out, 0, NULL);
    int graphs;
    double first, second;
    assert_int_equal(json_unpack(line, "{s:i, s:[f,f!]}", "graphs", &graphs, "losses", &first, &second), 0);
    json_decref(line);
    assert_int_equal(graphs, 1);
    assert_true(fabs(first - log(10)) < 1e-6 && second < first);

    expect_ok(w, lehr_load_state(w->context, model, scratch_path(w->files, "end")));
    assert_true(lehr_tensor_get(lehr_get_tensor(model, "bn.num_batches_tracked"), 0) == 2);
    const double gradient = 0.1 - 0.91, moved = -1e-3 * (gradient + 1.9 * gradient); /* two steps with momentum */
    assert_true(fabs(lehr_tensor_get(lehr_get_tensor(model, "fc2.bias"), 0) / moved - 1) < 1e-3);
}

static double first_loss(const workspace *w, const char *batches, int ranks) {
    const char *count = lehr_format(&w->files->arena, "%d", ranks);
    const scratch_result result = expect_success(
        run_lehr(w->files, "bench", "mnist", "-n", count, "--batches", batches, "--save", count, "--rounds", "1"));
    json_t *line = json_loads(result.out, 0, NULL);
    int found, graphs;
    double loss;
    assert_int_equal(json_unpack(line, "{s:i, s:i, s:[f!]}", "ranks", &found, "graphs", &graphs, "losses", &loss), 0);
    json_decref(line);
    assert_true(found == ranks && graphs == 1);
    return loss;
}

static void each_rank_takes_its_own_batch(void **state) {
    const workspace *w = *state;
    lehr_named_tensor tensors[] = {
        {"x.0.0", lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(3, 1, 28, 28))},
        {"y.0.0", lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(3))},
        {"x.1.0", lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(2, 1, 28, 28))},
        {"y.1.0", lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(2))},
    };
    lehr_tensor_fill_normal(tensors[0].tensor, 0, 1);
    lehr_tensor_fill_normal(tensors[2].tensor, 1, 1);
    lehr_tensor_fill(tensors[3].tensor, 7);
    assert_true(lehr_safetensors_write(w->context, scratch_path(w->files, "both"), tensors, 4));
    tensors[2].name = "x.0.0";
    tensors[3].name = "y.0.0";
    assert_true(lehr_safetensors_write(w->context, scratch_path(w->files, "second"), tensors + 2, 2));

    const double second = first_loss(w, "second", 1), first = first_loss(w, "both", 1);
    assert_true(fabs(first - second) > 1e-3 && fabs(first_loss(w, "both", 2) - (first + second) / 2) < 1e-6);
    const lehr_tensor *alone =
        lehr_find_tensor(lehr_read_safetensors(w->context, scratch_path(w->files, "1")), "bn.running_mean");
    const lehr_tensor *shared =
        lehr_find_tensor(lehr_read_safetensors(w->context, scratch_path(w->files, "2")), "bn.running_mean");
    assert_true(fabs(lehr_tensor_get(alone, 0) - lehr_tensor_get(shared, 0)) < 1e-7);
    expect_one_line(run_lehr(w->files, "bench", "mnist", "-n", "3", "--batches", "both"), 1, "both lacks x.2.0");
}

static void fixed_sizes_take_a_program_each(void **state) {
    const workspace *w = *state;
    write_batches(w, 4);
    const scratch_result result =
        expect_success(run_lehr(w->files, "bench", "mnist", "--batches", "batches", "--fixed-sizes"));
    assert_non_null(strstr(result.out, "\"graphs\": 2,"));
}

static void the_precision_may_be_bf16(void **state) {
    const workspace *w = *state;
    const scratch_result result = expect_success(run_lehr(w->files, "bench", "mnist", "--precision", "bf16", "--json"));
    assert_string_not_equal(result.out, expect_success(run_lehr(w->files, "bench", "mnist", "--json")).out);
    expect_one_line(run_lehr(w->files, "bench", "mnist", "--precision", "f16"), 2, "f32 or bf16");
}

static void wrong_files_get_one_line(void **state) {
    const workspace *w = *state;
    write_batches(w, 3);
    expect_one_line(run_lehr(w->files, "bench", "mnist", "--batches", "batches"), 1, "batches lacks y.0.1");
    expect_one_line(run_lehr(w->files, "bench", "mnist", "--batches", "none"), 1, "cannot read none");
    expect_one_line(run_lehr(w->files, "bench", "mnist", "--weights", "batches"), 1, "which the model lacks");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_line_has_the_peer_s_keys_and_no_cache_stays),
        workspace_test(given_batches_take_one_step_each),
        workspace_test(each_rank_takes_its_own_batch),
        workspace_test(fixed_sizes_take_a_program_each),
        workspace_test(the_precision_may_be_bf16),
        workspace_test(wrong_files_get_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
