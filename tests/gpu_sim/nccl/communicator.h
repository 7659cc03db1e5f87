/* The ranks are processes of one machine, with a socket between each two. */
#ifndef GPU_SIM_NCCL_COMMUNICATOR_H
#define GPU_SIM_NCCL_COMMUNICATOR_H

#include <stdatomic.h>

#include "nccl/api.h"

enum { SIM_MAX_RANKS = 64 };

struct sim_communicator {
    int rank, rank_count;
    CUdevice device;
    int sockets[SIM_MAX_RANKS]; /* by peer; -1 for the rank itself */
    long groups;                /* that have run */
    bool is_aborted;
    _Atomic ncclResult_t async_error;
};

/* False once the peer is gone. */
bool sim_send_bytes(int socket, const void *bytes, size_t size);
bool sim_receive_bytes(int socket, void *bytes, size_t size);

/* Prints one line on standard error, and gives `result`. */
#define SIM_NCCL_REPORT(result, ...) (sim_report(CUDA_SUCCESS, "NCCL: " __VA_ARGS__), result)

#endif
