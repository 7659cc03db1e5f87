/* The lehr command on a GPU. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "support/command.h"
#include "support/gpu_sim.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", __VA_ARGS__)
#define TOLERANCE 1e-4

static scratch *with_recipe(void **state) {
    use_gpu_sim();
    scratch_write_text(*state, "text",
                       "Pack my box with five dozen liquor jugs.\nSphinx of black quartz, judge my vow.\n"
                       "The quick brown fox jumps over the lazy dog.\nHow vexingly quick daft zebras jump!\n");
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: gpt2, vocab_size: 256, n_positions: 4, n_embd: 8, n_layer: 1, n_head: 2}\n"
                       "data: {name: text, path: text, max_length: 4, shuffle: true}\n"
                       "optimizer: {name: adamw, lr: 0.01}\n"
                       "algorithms: {ema: {half_life: 5ba}}\n"
                       "batch_size: 6\n"
                       "max_duration: 6ba\n"
                       "out: run\n");
    return *state;
}

static json_t *parse(scratch_result result) {
    json_t *object = json_loads(expect_success(result).out, 0, NULL);
    assert_non_null(object);
    return object;
}

static double loss_of(scratch *s, const char *run, const char *device) {
    json_t *results = parse(run_lehr(s, "eval", run, device, "--json"));
    const double loss = json_number_value(json_object_get(results, "loss/eval"));
    json_decref(results);
    assert_true(loss > 0);
    return loss;
}

static void assert_near(double got, double want) {
    if (!(fabs(got - want) <= TOLERANCE * want))
        fail_msg("%.7g is not %.7g", got, want);
}

static void a_run_moves_between_the_devices(void **state) {
    scratch *s = with_recipe(state);
    assert_contains(expect_success(train(s, "out=on_cpu")).err, "add device=cuda");
    assert_null(strstr(expect_success(train(s, "device=cuda", "max_duration=2ba")).err, "add device"));
    expect_success(train(s, "resume=true", "device=cpu", "max_duration=4ba"));
    expect_success(train(s, "resume=true", "device=auto", "max_duration=6ba"));
    const double want = loss_of(s, "on_cpu", "device=cpu");
    assert_near(loss_of(s, "on_cpu", "device=cuda"), want);
    assert_near(loss_of(s, "run", "device=cpu"), want);
    assert_string_equal(expect_success(run_lehr(s, "predict", "run", "device=cuda", "--tokens", "3", "Pack")).out,
                        expect_success(run_lehr(s, "predict", "run", "device=cpu", "--tokens", "3", "Pack")).out);
}

static void a_resumed_run_has_the_bits_of_the_unbroken_one(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "device=cuda", "out=unbroken", "data.workers=0"));
    expect_success(train(s, "device=cuda", "max_duration=3ba"));
    expect_success(train(s, "resume=true", "max_duration=6ba"));
    assert_true(same_files(s, "run/model.safetensors", "unbroken/model.safetensors"));
}

static void the_gpu_s_free_memory_bounds_a_microbatch(void **state) {
    scratch *s = with_recipe(state);
    if (!gpu_sim_counters_now())
        skip();
    expect_success(train(s, "device=cuda", "max_duration=1ba", "out=small")); /* the self-test needs more memory */
    scratch_setenv(s, "GPU_SIM_MEMORY_MB", "1");
    const char *many = "data={name: text, path: long, max_length: 4}";
    lehr_text text = {.arena = &s->arena};
    for (int i = 0; i < 1000; i++)
        lehr_append(&text, "%d ", i);
    scratch_write_text(s, "long", lehr_string(&text));
    const scratch_result refused = train(s, "device=cuda", many, "batch_size=256", "max_duration=1ba");
    assert_int_equal(refused.status, 1);
    assert_contains(refused.err, "set microbatch_size=auto");
    assert_contains(
        expect_success(train(s, "device=cuda", many, "batch_size=256", "max_duration=1ba", "microbatch_size=auto")).err,
        "microbatch_size is ");
}

static void the_doctor_tests_each_gpu(void **state) {
    json_t *report = parse(run_lehr(with_recipe(state), "doctor", "--json"));
    assert_non_null(json_string_value(json_object_get(report, "nccl")));
    const json_t *gpu = json_array_get(json_object_get(report, "devices"), 1);
    assert_string_equal(json_string_value(json_object_get(gpu, "name")), "cuda:0");
    assert_contains(json_string_value(json_object_get(gpu, "identity")), "NVRTC");
    assert_true(json_is_true(json_object_get(gpu, "passed")));
    json_decref(report);
}

/* The same test guards a GPU. The CPU's compiler is the easier one to spoil. */
static void the_self_test_finds_a_wrong_kernel(void **state) {
    scratch *s = with_recipe(state);
    scratch_setenv(s, "LEHR_CC",
                   scratch_write_script(s, "cc",
                                        "for word; do case $word in *.c) sed -i '/^void loop/,$s/_tanh/_sin/' "
                                        "\"$word\";; esac; done; exec cc \"$@\""));
    const scratch_result result = run_lehr(s, "doctor");
    assert_int_equal(result.status, 1);
    assert_contains(result.out, "failed its self-test: elementwise maths gave ");
}

static void a_profile_times_every_kernel(void **state) {
    json_t *report =
        parse(run_lehr(with_recipe(state), "explain", "recipe.yaml", "device=cuda", "--profile", "--json"));
    assert_true(json_integer_value(json_object_get(report, "launches")) > 0);
    assert_true(json_number_value(json_object_get(report, "peak_flops_per_second")) > 0);
    const json_t *kernels = json_object_get(report, "kernels");
    assert_true(json_array_size(kernels) > 0);
    for (size_t i = 0; i < json_array_size(kernels); i++)
        assert_true(json_number_value(json_object_get(json_array_get(kernels, i), "seconds")) > 0);
    json_decref(report);
}

static void wrong_settings_are_named(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(train(s, "device=gpu"), 2, "device is \"gpu\"; use cpu, cuda, cuda:N or auto");
    expect_one_line(train(s, "device=cuda:-1"), 2, "device is \"cuda:-1\"");
    expect_one_line(train(s, "device=cuda:999"), 1, "there is no cuda:999");
    expect_one_line(train(s, "device=cuda", "backend=eager"), 2, "the eager backend runs only on the CPU");
    expect_one_line(train(s, "device=cuda", "gpu_arch=sm_80"), 2, "gpu_arch is only for lehr explain");
    expect_one_line(run_lehr(s, "explain", "recipe.yaml", "device=cuda", "gpu_arch=a100"), 2, "gpu_arch is \"a100\"");
    assert_false(scratch_exists(s, "run"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_run_moves_between_the_devices),
        scratch_test(a_resumed_run_has_the_bits_of_the_unbroken_one),
        scratch_test(the_gpu_s_free_memory_bounds_a_microbatch),
        scratch_test(the_doctor_tests_each_gpu),
        scratch_test(the_self_test_finds_a_wrong_kernel),
        scratch_test(a_profile_times_every_kernel),
        scratch_test(wrong_settings_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
