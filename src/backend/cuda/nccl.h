/* NCCL, NVIDIA's transport between GPUs, loaded at run time. Its types are restated here like the driver's. */
#ifndef LEHR_BACKEND_CUDA_NCCL_H
#define LEHR_BACKEND_CUDA_NCCL_H

#include "backend/cuda/driver.h"

enum { LEHR_NCCL_SUCCESS = 0, LEHR_NCCL_UINT8 = 1, LEHR_NCCL_ID_BYTES = 128 };

typedef unsigned ncclResult_t, ncclDataType_t;
typedef struct ncclComm *ncclComm_t;
#ifndef NCCL_UNIQUE_ID_BYTES
typedef struct {
    char internal[LEHR_NCCL_ID_BYTES];
} ncclUniqueId;
#endif

/* clang-format off */
#define LEHR_NCCL_FUNCTIONS(X)                                                                                         \
    X(version, ncclGetVersion, (int *code))                                                                            \
    X(new_id, ncclGetUniqueId, (ncclUniqueId *id))                                                                     \
    X(join, ncclCommInitRank, (ncclComm_t *comm, int rank_count, ncclUniqueId id, int rank))                           \
    X(abort, ncclCommAbort, (ncclComm_t comm))                                                                         \
    X(async_error, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *error))                                      \
    X(start_group, ncclGroupStart, (void))                                                                             \
    X(end_group, ncclGroupEnd, (void))                                                                                 \
    X(send, ncclSend, (const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,                 \
                       CUstream stream))                                                                               \
    X(receive, ncclRecv, (void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, CUstream stream))
/* clang-format on */

typedef struct {
#define LEHR_FIELD(field, name, parameters) ncclResult_t(*field) parameters;
    LEHR_NCCL_FUNCTIONS(LEHR_FIELD)
#undef LEHR_FIELD
    const char *(*error_string)(ncclResult_t result);
} lehr_nccl;

/* It stays loaded. `cuda_version` is the driver's, for the advice if there is no NCCL. */
bool lehr_load_nccl(lehr_nccl *nccl, int cuda_version, lehr_error *error);

#endif
