/* NCCL's stand-in carries what two ranks agree on, and refuses what would hang or mix up data on hardware. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"
#include "nccl/api.h"

enum { SHORT = 8, LONG = 24 };

typedef struct {
    int devices[2];
    size_t sizes[2][2]; /* of each rank's two exchanges, in its order */
    bool leaves_streams_unordered;
} script;

/* Each exchange sends the start of the rank's bytes, and receives the peer's behind them. */
static ncclResult_t play(const script *s, ncclUniqueId id, int rank) {
    CUcontext context;
    CUstream stream;
    CUdeviceptr memory;
    ncclComm_t comm;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, s->devices[rank]) || cuCtxSetCurrent(context) ||
        cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuMemAlloc_v2(&memory, 2UL * LONG) ||
        cuMemsetD8Async(memory, 1 + rank, LONG, s->leaves_streams_unordered ? NULL : stream))
        return ncclUnhandledCudaError;
    char *bytes = (char *)(uintptr_t)memory, got[LONG];
    ncclResult_t result = ncclCommInitRank(&comm, 2, id, rank);
    for (int i = 0; i < 2 && !result; i++) {
        ncclGroupStart();
        ncclSend(bytes, s->sizes[rank][i], ncclUint8, !rank, comm, stream);
        ncclRecv(bytes + LONG, s->sizes[rank][i], ncclUint8, !rank, comm, stream);
        result = ncclGroupEnd();
    }
    if (result)
        return result;
    if (cuMemcpyDtoHAsync_v2(got, memory + LONG, LONG, stream) == CUDA_SUCCESS)
        return got[0] == 2 - rank && got[LONG - 1] == 2 - rank ? ncclSuccess : ncclInternalError;
    ncclCommGetAsyncError(comm, &result);
    return result ? result : ncclUnhandledCudaError;
}

static CUresult play_both(const void *argument) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    const pid_t other = fork();
    const ncclResult_t result = play(argument, id, other == 0);
    if (other == 0)
        _exit((int)result);
    int status;
    return (CUresult)(waitpid(other, &status, 0) == other && WEXITSTATUS(status) == (int)result ? result
                                                                                                : ncclInternalError);
}

static void expect(scratch *s, const script *played, ncclResult_t result, const char *words) {
    const outcome found = in_child(s, play_both, played);
    assert_int_equal(found.result, result);
    assert_contains(found.message, words);
}

static void ranks_that_agree_get_each_other_s_bytes(void **state) {
    expect(*state, &(script){{0, 1}, {{SHORT, LONG}, {SHORT, LONG}}}, ncclSuccess, "");
}

static void ranks_that_call_in_different_orders_fail(void **state) {
    expect(*state, &(script){{0, 1}, {{SHORT, LONG}, {LONG, SHORT}}}, ncclInvalidUsage,
           "the ranks call in different orders: rank 0 sends 8 bytes");
}

static void two_ranks_on_one_gpu_fail(void **state) {
    expect(*state, &(script){{1, 1}, {{SHORT, LONG}, {SHORT, LONG}}}, ncclInvalidUsage, "have the same GPU");
}

static void a_send_must_follow_what_writes_its_data(void **state) {
    expect(*state, &(script){{0, 1}, {{SHORT, LONG}, {SHORT, LONG}}, .leaves_streams_unordered = true},
           ncclUnhandledCudaError, "which no event orders");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(ranks_that_agree_get_each_other_s_bytes),
        scratch_test(ranks_that_call_in_different_orders_fail),
        scratch_test(two_ranks_on_one_gpu_fail),
        scratch_test(a_send_must_follow_what_writes_its_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
