/* Sends and receives. A group runs when its stream gets to it, which is as late as can be.
 *
 * The real library pairs them by their order alone, and hangs or mixes up data if ranks disagree. Here two ranks first
 * compare what their groups hold for each other, so a disagreement is an error that names both sides. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "driver/call.h"
#include "nccl/communicator.h"

enum { MAX_OPERATIONS = 2 * SIM_MAX_RANKS };

/* An operation is a range of memory, which a receive writes, and a peer. */
typedef struct {
    ncclComm_t comm;
    CUstream stream;
    size_t count;
    int peers[MAX_OPERATIONS];
} group;

static _Thread_local struct {
    int depth;
    group group;
    gpu_sim_range ranges[MAX_OPERATIONS];
} open;

/* A group's one send to a peer and its one receive from it. Each is empty if there is none. */
typedef struct {
    gpu_sim_range sent, received;
} pair;

static pair pair_with(const group *g, const gpu_sim_range *ranges, int peer) {
    pair p = {0};
    for (size_t i = 0; i < g->count; i++)
        if (g->peers[i] == peer)
            *(ranges[i].is_written ? &p.received : &p.sent) = ranges[i];
    return p;
}

static ncclResult_t compare(const group *g, int peer, const pair *mine, const pair *theirs) {
    if (mine->sent.size == theirs->received.size && mine->received.size == theirs->sent.size)
        return ncclSuccess;
    return SIM_NCCL_REPORT(ncclInvalidUsage,
                           "the ranks call in different orders: rank %d sends %" PRIu64 " bytes and receives %" PRIu64
                           ", while rank %d receives %" PRIu64 " and sends %" PRIu64,
                           g->comm->rank, mine->sent.size, mine->received.size, peer, theirs->received.size,
                           theirs->sent.size);
}

/* The lower rank sends first, and all ranks take their peers in rising order, so none waits in a circle. */
static ncclResult_t exchange(const group *g, int peer, const pair *mine) {
    const int socket = g->comm->sockets[peer];
    pair theirs = *mine;
    if (socket >= 0 &&
        !(sim_send_bytes(socket, mine, sizeof *mine) && sim_receive_bytes(socket, &theirs, sizeof theirs)))
        return ncclRemoteError;
    const ncclResult_t result = compare(g, peer, mine, &theirs);
    if (result)
        return result;
    if (socket < 0) {
        memmove(mine->received.bytes, mine->sent.bytes, mine->sent.size);
        return ncclSuccess;
    }
    const bool is_lower = g->comm->rank < peer;
    const bool well = (!is_lower || sim_send_bytes(socket, mine->sent.bytes, mine->sent.size)) &&
                      sim_receive_bytes(socket, mine->received.bytes, mine->received.size) &&
                      (is_lower || sim_send_bytes(socket, mine->sent.bytes, mine->sent.size));
    return well ? ncclSuccess : ncclRemoteError;
}

/* After an error the real library's kernel never ends, until the communicator is aborted. */
static CUresult run_group(const void *details, const gpu_sim_range *ranges, size_t count) {
    (void)count;
    const group *g = details;
    if (g->comm->is_aborted)
        return CUDA_SUCCESS;
    const char *failing = getenv("GPU_SIM_NCCL_FAILS_AT");
    ncclResult_t result = failing && ++g->comm->groups == strtol(failing, NULL, 10) ? ncclSystemError : ncclSuccess;
    for (int peer = 0; peer < g->comm->rank_count && !result; peer++) {
        const pair mine = pair_with(g, ranges, peer);
        if (mine.sent.size || mine.received.size)
            result = exchange(g, peer, &mine);
    }
    g->comm->async_error = result;
    return result ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

ncclResult_t ncclGroupStart(void) {
    open.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (open.depth == 0)
        return SIM_NCCL_REPORT(ncclInvalidUsage, "ncclGroupEnd comes with no ncclGroupStart");
    if (--open.depth > 0 || open.group.count == 0)
        return ncclSuccess;
    const group g = open.group;
    open.group.count = 0;
    return gpu_sim_queue_call(g.stream, run_group, &g, sizeof g, open.ranges, g.count) ? ncclUnhandledCudaError
                                                                                       : ncclSuccess;
}

static ncclResult_t check_operation(const gpu_sim_range *range, ncclDataType_t type, int peer, ncclComm_t comm,
                                    CUstream stream) {
    const group *g = &open.group;
    if (!comm || comm->is_aborted)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "the communicator is null, or was aborted");
    if (peer < 0 || peer >= comm->rank_count)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "there is no rank %d of %d", peer, comm->rank_count);
    const pair earlier = pair_with(g, open.ranges, peer);
    if (type > ncclUint8 || !range->size || (g->count && (comm != g->comm || stream != g->stream)) ||
        (range->is_written ? earlier.received : earlier.sent).size)
        return SIM_NCCL_REPORT(ncclInternalError,
                               "the stand-in's group has one communicator and one stream, and for each peer at most "
                               "one send and one receive, of 1 or more bytes");
    return ncclSuccess;
}

/* An operation outside a group is a group of its own. */
static ncclResult_t add(gpu_sim_range range, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream) {
    const ncclResult_t result = check_operation(&range, type, peer, comm, stream);
    if (result)
        return result;
    ncclGroupStart();
    group *g = &open.group;
    g->comm = comm;
    g->stream = stream;
    g->peers[g->count] = peer;
    open.ranges[g->count++] = range;
    return ncclGroupEnd();
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream) {
    return add((gpu_sim_range){(uintptr_t)from, count, .is_written = false}, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream) {
    return add((gpu_sim_range){(uintptr_t)to, count, .is_written = true}, type, peer, comm, stream);
}
