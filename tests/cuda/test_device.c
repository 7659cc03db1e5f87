/* Opening a GPU, running out of its memory, and the disk cache of its code. */
#include <string.h>

#include "runtime/context.h"
#include "runtime/devices.h"
#include "support/gpu_sim.h"
#include "support/steps.h"

#define assert_refused(index, ...) assert_refused_with(index, (const char *const[]){__VA_ARGS__, NULL})

static void assert_refused_with(int index, const char *const *parts) {
    lehr_context *context = lehr_context_create();
    assert_null(lehr_open_device(context, LEHR_BACKEND_CUDA, index, NULL));
    assert_error_at(context, lehr_take_status(context), LEHR_ERROR_DEVICE, parts, __FILE__, __LINE__);
    lehr_context_destroy(context);
}

/* For a test that sets what the simulator pretends to be. */
static void need_simulator(void) {
    use_gpu_sim();
    if (!gpu_sim_counters_now())
        skip();
}

/* It comes first, while the simulator is not loaded. */
static void no_driver_is_refused(void **state) {
    (void)state;
    if (dlopen("libcuda.so.1", RTLD_NOW))
        skip();
    assert_refused(0, "no NVIDIA driver", "device=cpu");
}

static void an_old_driver_is_refused(void **state) {
    need_simulator();
    scratch_setenv(*state, "GPU_SIM_DRIVER", "11080");
    assert_refused(0, "CUDA 11.8", "525");
}

static void no_gpu_is_refused(void **state) {
    need_simulator();
    scratch_setenv(*state, "GPU_SIM_DEVICES", "0");
    assert_refused(0, "no GPU", "CUDA_VISIBLE_DEVICES");
}

static void a_wrong_index_is_refused(void **state) {
    need_simulator();
    scratch_setenv(*state, "GPU_SIM_DEVICES", "2");
    assert_refused(2, "no cuda:2", "2 GPUs", "cuda:0 to cuda:1");
}

static void an_old_gpu_is_refused(void **state) {
    need_simulator();
    scratch_setenv(*state, "GPU_SIM_ARCH", "75");
    assert_refused(0, "sm_75", "sm_80 or later");
}

static void no_nvrtc_is_refused(void **state) {
    use_gpu_sim();
    scratch_setenv(*state, "LEHR_NVRTC", scratch_path(*state, "libnvrtc.so.13"));
    assert_refused(0, "no NVRTC", "No such file", "pip install nvidia-cuda-nvrtc");
    scratch_setenv(*state, "LEHR_NVRTC", "libm.so.6");
    assert_refused(0, "no NVRTC", "another library");
}

static void nvrtc_must_not_be_newer_than_the_driver(void **state) {
    need_simulator();
    if (!dlopen("libnvrtc.so.13", RTLD_NOW))
        skip();
    scratch_setenv(*state, "GPU_SIM_DRIVER", "12040");
    scratch_setenv(*state, "LEHR_NVRTC", "libnvrtc.so.13");
    assert_refused(0, "too old for NVRTC 13", "nvidia-cuda-nvrtc-cu12");
}

static void a_wrong_architecture_is_refused(void **state) {
    static const char *const names[] = {"h100", "sm_", "sm_75", "sm_80x", "sm_81", "sm_99999999999"};
    for (int i = 0; i < LEHR_LENGTH(names); i++) {
        assert_null(lehr_open_device(*state, LEHR_BACKEND_CUDA, 0, names[i]));
        assert_pending(*state, LEHR_ERROR_ARGUMENT, "gpu_arch", names[i], "use sm_80");
    }
}

/* Adds to `total` the largest element of a square product, which is a large temporary. */
static lehr_status add_largest_product(lehr_context *context, lehr_tensor *total, int64_t side) {
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(side, 4));
    lehr_tensor_fill(x, 1);
    lehr_mark_dynamic(x, 0, "side");
    lehr_graph *g = lehr_begin(context);
    const lehr_value rows = lehr_input(g, x), square = lehr_matmul(g, rows, lehr_transpose(g, rows, 0, 1));
    lehr_assign(g, total, lehr_add(g, lehr_input(g, total), lehr_amax(g, square, LEHR_ALL_AXES, false)));
    return lehr_run(g);
}

static void too_little_memory_is_refused_and_loses_nothing(void **state) {
    need_simulator();
    scratch_setenv(*state, "GPU_SIM_MEMORY_MB", "8");
    lehr_context *context = open_context(LEHR_BACKEND_CUDA);
    lehr_tensor *total = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(100));
    assert_int_equal(add_largest_product(context, total, 10), LEHR_OK);
    assert_error(context, add_largest_product(context, total, 2048), LEHR_ERROR_MEMORY, "the step needs 16.0 MiB",
                 "cuda:0 has 8.0 MiB free", "microbatch_size=auto");
    assert_error(context, add_largest_product(context, total, 1 << 20), LEHR_ERROR_MEMORY, "a tensor needs 16.0 MiB");
    assert_int_equal(add_largest_product(context, total, 10), LEHR_OK);
    assert_true(lehr_tensor_get(total, 99) == 8);
    close_context(context);
}

static void keep_message(void *text, const char *message) { lehr_append(text, "%s\n", message); }

/* Runs a step in a new context, and returns what it logged. */
static const char *log_of_step(scratch *s) {
    lehr_text log = {.arena = &s->arena};
    lehr_context *context = open_context(LEHR_BACKEND_CUDA);
    lehr_set_log_writer(context, keep_message, &log);
    lehr_graph *g = lehr_begin(context);
    const lehr_tensor *y = output_of(g, lehr_neg(g, lehr_input(g, vector_of(context, 1, 2))));
    run_step(g);
    assert_holds(y, -1, -2);
    close_context(context);
    return lehr_string(&log);
}

static void compiled_code_is_kept_and_checked(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, "cache"));
    scratch_setenv(s, "LEHR_LOG", "compiler");
    assert_contains(log_of_step(s), "NVRTC said");
    assert_null(strstr(log_of_step(s), "NVRTC said"));

    const char **paths;
    assert_int_equal(scratch_find(s, "cache/kernels/*.bin", &paths), 1);
    size_t size;
    char *bytes = scratch_read(s, paths[0], &size);
    bytes[size / 2] ^= 1;
    scratch_write(s, paths[0], bytes, size);
    assert_contains(log_of_step(s), "rebuilding the damaged");

    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_write_text(s, "file", ""));
    assert_contains(log_of_step(s), "every run will compile afresh");
}

static void a_switch_waits_after_each_launch(void **state) {
    need_simulator();
    scratch_setenv(*state, "LEHR_CUDA_SYNC", "1");
    lehr_context *context = open_context(LEHR_BACKEND_CUDA);
    lehr_tensor *total = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(100));
    const gpu_sim_counters before = *gpu_sim_counters_now(), *now = gpu_sim_counters_now();
    assert_int_equal(add_largest_product(context, total, 10), LEHR_OK);
    assert_true(now->launches - before.launches > 1);
    assert_int_equal(now->waits - before.waits, now->launches - before.launches + 1);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_driver_is_refused),
        scratch_test(an_old_driver_is_refused),
        scratch_test(no_gpu_is_refused),
        scratch_test(a_wrong_index_is_refused),
        scratch_test(an_old_gpu_is_refused),
        scratch_test(no_nvrtc_is_refused),
        scratch_test(nvrtc_must_not_be_newer_than_the_driver),
        context_test(a_wrong_architecture_is_refused),
        scratch_test(too_little_memory_is_refused_and_loses_nothing),
        scratch_test(compiled_code_is_kept_and_checked),
        scratch_test(a_switch_waits_after_each_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
