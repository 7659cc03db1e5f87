/* Faults in the use of the driver. One pipelined step, as a trainer would run it, has each planted in turn. */
#include "harness.h"

#include <signal.h>

#include "driver/driver.h"

enum { COUNT = 64, BYTES = COUNT * sizeof(int) };

static const char source[] = "extern \"C\" __global__ void __launch_bounds__(256) twice(const int *in, int *out) {"
                             "  out[threadIdx.x] = 2 * in[threadIdx.x]; }";
static CUmodule module;
static CUfunction twice;

typedef enum {
    NONE,
    KERNEL_IGNORES_UPLOAD,
    UPLOAD_IGNORES_KERNEL,
    PINNED_REUSED_EARLY,
    RESULT_READ_EARLY,
    DEFAULT_STREAM_FILL,
    HOST_READS_DEVICE,
    INPUT_FREED,
    KERNEL_GETS_HOST_MEMORY,
    NO_KERNEL,
    UPLOAD_TOO_LONG,
    DIRECTION_SWAPPED,
    MODULE_UNLOADED,
    STREAM_DESTROYED,
    NO_CONTEXT,
} fault;

typedef struct {
    fault planted;
    CUresult result;
    const char *message;
} fault_case;

typedef struct {
    CUstream copying, computing;
    CUevent uploaded, computed;
    CUdeviceptr in, out;
    int *batch, *result;
} pipeline;

static CUresult create(pipeline *p) {
    SIM_TRY(cuStreamCreate(&p->copying, CU_STREAM_NON_BLOCKING));
    SIM_TRY(cuStreamCreate(&p->computing, CU_STREAM_NON_BLOCKING));
    SIM_TRY(cuEventCreate(&p->uploaded, CU_EVENT_DISABLE_TIMING));
    SIM_TRY(cuEventCreate(&p->computed, CU_EVENT_DISABLE_TIMING));
    SIM_TRY(cuMemAlloc_v2(&p->in, BYTES));
    SIM_TRY(cuMemAlloc_v2(&p->out, BYTES));
    SIM_TRY(cuMemHostAlloc((void **)&p->batch, BYTES, 0));
    return cuMemHostAlloc((void **)&p->result, BYTES, 0);
}

static CUresult upload(const pipeline *p, int step, fault planted) {
    SIM_TRY(planted == PINNED_REUSED_EARLY ? 0 : cuEventSynchronize(p->uploaded));
    for (int i = 0; i < COUNT; i++)
        p->batch[i] = step + i;
    SIM_TRY(planted == UPLOAD_IGNORES_KERNEL ? 0 : cuStreamWaitEvent(p->copying, p->computed, 0));
    SIM_TRY(cuMemcpyHtoDAsync_v2(p->in, p->batch, BYTES + (planted == UPLOAD_TOO_LONG), p->copying));
    return cuEventRecord(p->uploaded, p->copying);
}

static CUresult compute(const pipeline *p, fault planted) {
    const CUdeviceptr in = planted == KERNEL_GETS_HOST_MEMORY ? (uintptr_t)p->batch : p->in;
    SIM_TRY(planted == KERNEL_IGNORES_UPLOAD ? 0 : cuStreamWaitEvent(p->computing, p->uploaded, 0));
    SIM_TRY(planted == DEFAULT_STREAM_FILL ? cuMemsetD8_v2(p->out, 0, BYTES) : 0);
    SIM_TRY(planted == INPUT_FREED ? cuMemFree_v2(p->in) : 0);
    SIM_TRY(planted == MODULE_UNLOADED ? cuModuleUnload(module) : 0);
    SIM_TRY(planted == STREAM_DESTROYED ? cuStreamDestroy_v2(p->computing) : 0);
    SIM_TRY(planted == NO_CONTEXT ? cuCtxSetCurrent(NULL) : 0);
    SIM_TRY(planted == NO_KERNEL ? 0 : launch(twice, 1, COUNT, p->computing, in, p->out));
    SIM_TRY(planted == INPUT_FREED ? cuCtxSynchronize() : 0);
    return cuEventRecord(p->computed, p->computing);
}

/* A wrong result with no error gives CUDA_ERROR_NOT_READY, which no case expects. */
static CUresult run_steps(const void *argument) {
    const fault planted = ((const fault_case *)argument)->planted;
    pipeline p;
    SIM_TRY(create(&p));
    for (int step = 0; step < 3; step++) {
        SIM_TRY(upload(&p, step, planted));
        SIM_TRY(compute(&p, planted));
    }
    int *device_pointer = (int *)(uintptr_t)p.out;
    SIM_TRY(cuMemcpyDtoHAsync_v2(planted == DIRECTION_SWAPPED ? device_pointer : p.result, p.out, BYTES, p.computing));
    SIM_TRY(planted == RESULT_READ_EARLY ? 0 : cuStreamSynchronize(p.computing));
    const int last = ((volatile int *)(planted == HOST_READS_DEVICE ? device_pointer : p.result))[COUNT - 1];
    SIM_TRY(cuCtxSynchronize());
    return last == 2 * (2 + COUNT - 1) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static void load_kernel(scratch *s) {
    start_driver();
    module = load_module(compile_cuda(s, source, false));
    twice = kernel_of(module, "twice");
}

static void each_fault_in_a_step_is_named(void **state) {
    static const fault_case cases[] = {
        {NONE, CUDA_SUCCESS, ""},
        {KERNEL_IGNORES_UPLOAD, 719, "race with a copy on another stream"},
        {UPLOAD_IGNORES_KERNEL, 719, "race with a copy on another stream"},
        {PINNED_REUSED_EARLY, 719, "the host changed a pinned buffer before it waited for its upload"},
        {RESULT_READ_EARLY, 719, "the host used the result of a download before it waited for its stream"},
        {DEFAULT_STREAM_FILL, 719, "race with a copy on another stream"},
        {HOST_READS_DEVICE, 0, "the host read or wrote device memory"},
        {INPUT_FREED, 700, "which is freed or was never allocated"},
        {KERNEL_GETS_HOST_MEMORY, 700, "which is not in device memory"},
        {NO_KERNEL, 719, "a download reads what was never written, at offset 0 of an allocation of 256 bytes"},
        {UPLOAD_TOO_LONG, 1, "an upload of 257 bytes is out of bounds"},
        {DIRECTION_SWAPPED, 1, "as its host memory, which is device memory"},
        {MODULE_UNLOADED, 400, "is no kernel of a module that is loaded"},
        {STREAM_DESTROYED, 400, "is no stream, or was destroyed"},
        {NO_CONTEXT, 201, "cuLaunchKernel: this thread has no current context"},
    };
    load_kernel(*state);
    for (size_t i = 0; i < SIM_COUNT(cases); i++) {
        const outcome seen = in_child(*state, run_steps, &cases[i]);
        assert_contains(seen.message, cases[i].message);
        assert_int_equal(count_lines(seen.message), cases[i].planted != NONE);
        assert_int_equal(seen.result, cases[i].result);
        assert_int_equal(seen.signal, cases[i].planted == HOST_READS_DEVICE ? SIGSEGV : 0);
    }
}

typedef struct {
    unsigned grid[2], threads, shared_bytes, opted_bytes;
    const char *message;
} launch_case;

static CUresult try_launch(const void *argument) {
    const launch_case *c = argument;
    CUdeviceptr nothing = 0;
    if (c->opted_bytes)
        SIM_TRY(cuFuncSetAttribute(twice, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)c->opted_bytes));
    return cuLaunchKernel(twice, c->grid[0], c->grid[1], 1, c->threads, 1, 1, c->shared_bytes, NULL,
                          (void *[]){&nothing, &nothing}, NULL);
}

static void a_launch_past_a_limit_is_refused(void **state) {
    static const launch_case cases[] = {
        {{INT32_MAX, 65535}, 256, 48 << 10},
        {{1, 1}, 1, 163 << 10, 163 << 10},
        {{0, 1}, 32, .message = "kernel twice: the grid is 0 along x"},
        {{1, 65536}, 32, .message = "the grid is 65536 along y, but must be from 1 to 65535"},
        {{1, 1}, 1025, .message = "the block is 1025 along x"},
        {{1, 1}, 257, .message = "a block of 257 threads is past its limit of 256"},
        {{1, 1}, 32, (48 << 10) + 1, .message = "past its limit of 49152, which cuFuncSetAttribute raises"},
        {{1, 1}, 32, 0, 164 << 10, "past the device's limit of 166912"},
    };
    scratch_setenv(*state, "GPU_SIM_ARCH", "80");
    load_kernel(*state);
    for (size_t i = 0; i < SIM_COUNT(cases); i++) {
        const outcome seen = in_child(*state, try_launch, &cases[i]);
        assert_int_equal(seen.result, cases[i].message ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
        assert_contains(seen.message, cases[i].message ? cases[i].message : "");
    }
}

static void work_runs_only_when_it_is_waited_for(void **state) {
    pipeline p;
    CUevent start, end;
    float milliseconds;
    load_kernel(*state);
    assert_ok(create(&p));
    assert_ok(cuEventCreate(&start, 0));
    assert_ok(cuEventCreate(&end, 0));
    assert_ok(cuEventRecord(start, p.computing));
    assert_ok(cuMemsetD32Async(p.out, 0x01020304, COUNT, p.computing));
    assert_ok(cuMemcpyDtoHAsync_v2(p.result, p.out, sizeof(int), p.computing));
    assert_ok(cuEventRecord(end, p.computing));
    p.result[1] = 5; /* on the page of the download, but no part of it */
    assert_ok(cuStreamSynchronize(p.copying));
    assert_int_equal(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_NOT_READY);
    assert_int_equal(cuEventQuery(end), CUDA_ERROR_NOT_READY);
    assert_ok(cuEventQuery(end));
    assert_ok(cuEventElapsedTime(&milliseconds, start, end));
    assert_int_equal(p.result[0], 0x01020304);
    CUevent events[] = {start, end, p.uploaded, p.computed};
    for (size_t i = 0; i < SIM_COUNT(events); i++)
        assert_ok(cuEventDestroy_v2(events[i]));
}

static void the_environment_describes_the_machine(void **state) {
    scratch *s = *state;
    int value;
    CUdeviceptr first, second;
    scratch_setenv(s, "GPU_SIM_DEVICES", "0");
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    scratch_setenv(s, "GPU_SIM_DEVICES", "2");
    scratch_setenv(s, "GPU_SIM_ARCH", "75");
    scratch_setenv(s, "GPU_SIM_DRIVER", "11080");
    scratch_setenv(s, "GPU_SIM_MEMORY_MB", "3");
    start_driver();
    assert_ok(cuDriverGetVersion(&value));
    assert_int_equal(value, 11080);
    assert_ok(cuDeviceGetAttribute(&value, 76, 1));
    assert_int_equal(value, 5);
    assert_int_equal(cuDeviceGet(&value, 2), CUDA_ERROR_INVALID_DEVICE);
    assert_ok(cuMemAlloc_v2(&first, 2 << 20));
    assert_int_equal(cuMemAlloc_v2(&second, 2 << 20), CUDA_ERROR_OUT_OF_MEMORY);
    assert_ok(cuMemFree_v2(first));
    assert_ok(cuMemAlloc_v2(&second, 2 << 20));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_fault_in_a_step_is_named),
        scratch_test(a_launch_past_a_limit_is_refused),
        scratch_test(work_runs_only_when_it_is_waited_for),
        scratch_test(the_environment_describes_the_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
