/* The counts of bank conflicts and of sectors, for accesses whose cost CUDA's programming guide gives. */
#include <jansson.h>

#include "harness.h"

/* A warp writes shared memory and then global memory, with STEP elements from lane to lane. */
static const char source[] = "template <class T, int STEP, int SHIFT> __device__ void touch(T *out) {"
                             "  __shared__ T room[1024];"
                             "  room[threadIdx.x * STEP] = T{(short)blockIdx.x};"
                             "  __syncthreads();"
                             "  out[threadIdx.x * STEP + SHIFT] = room[threadIdx.x * STEP]; }\n"
                             "#define KERNEL(name, T, ...) extern \"C\" __global__ void name(T *out, T *) "
                             "{ touch<T, __VA_ARGS__>(out); }\n"
                             "KERNEL(dense, int, 1, 0) KERNEL(shifted, int, 1, 1) KERNEL(one_word, int, 0, 0)"
                             "KERNEL(every_other, int, 2, 0) KERNEL(one_bank, int, 32, 0) KERNEL(halves, short, 1, 0)"
                             "KERNEL(vectors, int4, 1, 0) KERNEL(sparse_vectors, int4, 2, 0)";

static const struct {
    const char *kernel;
    int shared_accesses, conflicts, sectors, whole_sectors, used_bytes; /* the first two of the write alone */
} cases[] = {
    {"dense", 1, 0, 4, 4, 128},       {"shifted", 1, 0, 5, 3, 128},         {"one_word", 1, 0, 1, 0, 4},
    {"every_other", 1, 1, 8, 0, 128}, {"one_bank", 1, 31, 32, 0, 128},      {"halves", 1, 0, 2, 2, 64},
    {"vectors", 4, 0, 16, 16, 512},   {"sparse_vectors", 4, 4, 32, 0, 512},
};

static json_int_t count_of(const json_t *line, const char *name) {
    return json_integer_value(json_object_get(line, name));
}

static void each_pattern_has_its_cost(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "GPU_SIM_TRACE", scratch_path(s, "trace"));
    start_driver();
    CUmodule module = load_module(compile_cuda(s, source, false));
    const CUdeviceptr out = on_device(NULL, 4096);
    for (size_t i = 0; i < SIM_COUNT(cases); i++) {
        scratch_write_text(s, "trace", "");
        assert_ok(cuInit(0)); /* it opens the file anew */
        assert_ok(launch(kernel_of(module, cases[i].kernel), 1, 32, NULL, out, 0));
        assert_ok(cuCtxSynchronize());
        json_t *line = json_loads(scratch_read(s, "trace", NULL), JSON_DISABLE_EOF_CHECK, NULL);
        assert_string_equal(json_string_value(json_object_get(line, "kernel")), cases[i].kernel);
        assert_int_equal(count_of(line, "shared_accesses"), 2 * cases[i].shared_accesses);
        assert_int_equal(count_of(line, "conflicts"), 2 * cases[i].conflicts);
        assert_int_equal(count_of(line, "sectors"), cases[i].sectors);
        assert_int_equal(count_of(line, "whole_sectors"), cases[i].whole_sectors);
        assert_int_equal(count_of(line, "used_bytes"), cases[i].used_bytes);
        json_decref(line);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_pattern_has_its_cost)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
