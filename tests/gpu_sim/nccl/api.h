/* The part of NCCL that the stand-in has, under the names that the real library exports. */
#ifndef GPU_SIM_NCCL_API_H
#define GPU_SIM_NCCL_API_H

#include "driver/api.h"

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
} ncclResult_t;

typedef enum { ncclInt8, ncclUint8 } ncclDataType_t;
typedef struct sim_communicator *ncclComm_t;
typedef struct {
    char internal[128];
} ncclUniqueId;

#pragma GCC visibility push(default)

const char *ncclGetErrorString(ncclResult_t result);
ncclResult_t ncclGetVersion(int *version);
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int rank_count, ncclUniqueId id, int rank);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error);

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream);
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream);

#pragma GCC visibility pop

#endif
