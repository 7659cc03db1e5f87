#include "nccl/communicator.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver/call.h"

#define ID_PREFIX "gpu-sim-nccl-"

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {"no error",
                                        "unhandled cuda error",
                                        "unhandled system error",
                                        "internal error",
                                        "invalid argument",
                                        "invalid usage",
                                        "remote process exited or there was a network error"};
    return result < SIM_COUNT(texts) ? texts[result] : "unknown result code";
}

ncclResult_t ncclGetVersion(int *version) {
    if (!version)
        return ncclInvalidArgument;
    *version = 22703; /* 2.27.3 */
    return ncclSuccess;
}

bool sim_send_bytes(int socket, const void *bytes, size_t size) {
    for (ssize_t sent; size > 0; bytes = (const char *)bytes + sent, size -= (size_t)sent)
        if ((sent = TEMP_FAILURE_RETRY(send(socket, bytes, size, MSG_NOSIGNAL))) <= 0)
            return false;
    return true;
}

bool sim_receive_bytes(int socket, void *bytes, size_t size) {
    for (ssize_t got; size > 0; bytes = (char *)bytes + got, size -= (size_t)got)
        if ((got = TEMP_FAILURE_RETRY(recv(socket, bytes, size, 0))) <= 0)
            return false;
    return true;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = (ncclUniqueId){0};
    (void)snprintf(id->internal, sizeof id->internal, ID_PREFIX "%d-%.9f", getpid(), sim_seconds());
    return ncclSuccess;
}

/* A name in Linux's abstract namespace, which leaves no file behind. */
static struct sockaddr_un address_of(const ncclUniqueId *id, int rank) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.64s-%d", id->internal, rank);
    return address;
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

/* It waits for the peer to come, as the real library does. */
static int connect_to(const ncclUniqueId *id, int peer) {
    const struct sockaddr_un address = address_of(id, peer);
    const int socket = new_socket();
    while (connect(socket, (const struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED)
        (void)usleep(1000);
    return socket;
}

typedef struct {
    int rank, rank_count;
    CUuuid gpu;
} greeting;

static ncclResult_t greet(ncclComm_t comm, int socket) {
    greeting mine = {comm->rank, comm->rank_count}, theirs;
    if (cuDeviceGetUuid_v2(&mine.gpu, comm->device) || !sim_send_bytes(socket, &mine, sizeof mine) ||
        !sim_receive_bytes(socket, &theirs, sizeof theirs))
        return ncclSystemError;
    comm->sockets[theirs.rank] = socket;
    if (theirs.rank_count != mine.rank_count)
        return SIM_NCCL_REPORT(ncclInvalidUsage, "rank %d counts %d ranks, and rank %d counts %d", mine.rank,
                               mine.rank_count, theirs.rank, theirs.rank_count);
    if (memcmp(&mine.gpu, &theirs.gpu, sizeof mine.gpu) == 0)
        return SIM_NCCL_REPORT(ncclInvalidUsage, "ranks %d and %d have the same GPU", mine.rank, theirs.rank);
    return ncclSuccess;
}

/* Each rank calls the lower ones, and is called by the higher ones. */
static ncclResult_t connect_all(ncclComm_t comm, const ncclUniqueId *id) {
    const struct sockaddr_un address = address_of(id, comm->rank);
    const int listener = new_socket();
    ncclResult_t result = ncclSuccess;
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) != 0 || listen(listener, SIM_MAX_RANKS) != 0)
        result = SIM_NCCL_REPORT(ncclInvalidUsage, "two processes are rank %d", comm->rank);
    for (int peer = 0; peer < comm->rank_count - 1 && !result; peer++)
        result = greet(comm, peer < comm->rank ? connect_to(id, peer) : accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    (void)close(listener);
    return result;
}

/* A communicator is never freed, so that its use after an abort is seen. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int rank_count, ncclUniqueId id, int rank) {
    static struct sim_communicator communicators[SIM_MAX_RANKS];
    static atomic_size_t used;
    *comm = NULL;
    if (rank < 0 || rank >= rank_count || rank_count > SIM_MAX_RANKS)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "there is no rank %d of %d", rank, rank_count);
    if (strncmp(id.internal, ID_PREFIX, strlen(ID_PREFIX)) != 0)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "the id is not from ncclGetUniqueId");
    const size_t index = used++;
    if (index >= SIM_COUNT(communicators))
        return SIM_NCCL_REPORT(ncclInternalError, "the stand-in has only %zu communicators", SIM_COUNT(communicators));
    ncclComm_t made = &communicators[index];
    *made = (struct sim_communicator){rank, rank_count};
    memset(made->sockets, -1, sizeof made->sockets);
    const ncclResult_t result = cuCtxGetDevice(&made->device) ? ncclUnhandledCudaError : connect_all(made, &id);
    *comm = result ? NULL : made;
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (comm->is_aborted)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "a communicator is aborted twice");
    comm->is_aborted = true;
    for (int peer = 0; peer < comm->rank_count; peer++)
        if (comm->sockets[peer] >= 0)
            (void)close(comm->sockets[peer]);
    gpu_sim_end_hang();
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    if (!comm || comm->is_aborted)
        return SIM_NCCL_REPORT(ncclInvalidArgument, "the communicator is null, or was aborted");
    *error = comm->async_error;
    return ncclSuccess;
}
