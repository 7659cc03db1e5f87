/* Faults in the use of CUDA graphs. One capture and its replay have each planted in turn. */
#include "harness.h"

#include "driver/driver.h"

static const char source[] = "extern \"C\" __global__ void count(int *n, int *) { ++*n; }";
static const char *ptx;

typedef enum {
    NONE,
    DEFAULT_STREAM,
    WAIT_IN_CAPTURE,
    ALLOCATION_IN_CAPTURE,
    OTHER_STREAM,
    MODULE_UNLOADED,
    MEMORY_FREED,
    GRAPH_DESTROYED,
} fault;

static const struct {
    CUresult result;
    const char *message;
} outcomes[] = {
    [NONE] = {CUDA_SUCCESS, ""},
    [DEFAULT_STREAM] = {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured"},
    [WAIT_IN_CAPTURE] = {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuStreamSynchronize while the thread captures"},
    [ALLOCATION_IN_CAPTURE] = {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuMemAlloc_v2 while the thread captures"},
    [OTHER_STREAM] = {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "work on another stream"},
    [MODULE_UNLOADED] = {CUDA_ERROR_INVALID_HANDLE, "whose module was unloaded"},
    [MEMORY_FREED] = {CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds"},
    [GRAPH_DESTROYED] = {CUDA_ERROR_INVALID_HANDLE, "is no executable graph"},
};

static CUresult capture(fault planted, CUfunction kernel, CUdeviceptr counter, CUgraph *graph) {
    CUstream stream = NULL;
    CUdeviceptr more;
    SIM_TRY(planted == DEFAULT_STREAM ? 0 : cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    SIM_TRY(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    (void)launch(kernel, 1, 1, planted == OTHER_STREAM ? NULL : stream, counter, 0);
    if (planted == WAIT_IN_CAPTURE)
        (void)cuStreamSynchronize(stream);
    if (planted == ALLOCATION_IN_CAPTURE)
        (void)cuMemAlloc_v2(&more, 1);
    return cuStreamEndCapture(stream, graph);
}

/* The capture must run nothing, and each replay once. */
static CUresult capture_and_replay(const void *argument) {
    const fault planted = *(const fault *)argument;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr counter;
    CUgraph graph;
    CUgraphExec executable;
    int count;
    SIM_TRY(cuModuleLoadData(&module, ptx));
    SIM_TRY(cuModuleGetFunction(&kernel, module, "count"));
    SIM_TRY(cuMemAlloc_v2(&counter, sizeof count));
    SIM_TRY(cuMemsetD32_v2(counter, 0, 1));
    SIM_TRY(capture(planted, kernel, counter, &graph));
    SIM_TRY(cuGraphInstantiateWithFlags(&executable, graph, 0));
    SIM_TRY(cuGraphDestroy(graph));
    SIM_TRY(planted == MODULE_UNLOADED ? cuModuleUnload(module) : 0);
    SIM_TRY(planted == MEMORY_FREED ? cuMemFree_v2(counter) : 0);
    SIM_TRY(planted == GRAPH_DESTROYED ? cuGraphExecDestroy(executable) : 0);
    SIM_TRY(cuGraphLaunch(executable, NULL));
    SIM_TRY(cuGraphLaunch(executable, NULL));
    SIM_TRY(cuGraphExecDestroy(executable)); /* its launches still run */
    SIM_TRY(cuCtxSynchronize());
    SIM_TRY(cuMemcpyDtoH_v2(&count, counter, sizeof count));
    return count == 2 ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

static void each_fault_is_named(void **state) {
    start_driver();
    ptx = compile_cuda(*state, source, false);
    for (fault planted = NONE; planted < SIM_COUNT(outcomes); planted++) {
        const outcome seen = in_child(*state, capture_and_replay, &planted);
        assert_contains(seen.message, outcomes[planted].message);
        assert_int_equal(seen.result, outcomes[planted].result);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_fault_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
