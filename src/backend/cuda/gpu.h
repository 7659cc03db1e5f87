/* An open GPU. All of its programs run on one stream, and share one arena. If it is shared, the stream is the other
 * library's current one, and each run takes an arena from that library's allocator. */
#ifndef LEHR_BACKEND_CUDA_GPU_H
#define LEHR_BACKEND_CUDA_GPU_H

#include "backend/cuda/cublas.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/nccl.h"
#include "backend/cuda/nvrtc.h"
#include "backend/device.h"
#include "base/map.h"

/* A stream, with double-buffered pinned memory for its copies: the host fills one half while the other is in
 * transit. */
typedef struct {
    CUstream stream;
    char *pinned;
    CUevent is_copied[2]; /* each half */
    bool is_copying[2];
    int half;
    int64_t used; /* of that half */
} lehr_gpu_queue;

/* See data_link.h. */
typedef struct {
    lehr_link *host; /* the ranks' link in host memory */
    bool is_connected, uses_nccl;
    lehr_nccl nccl;
    ncclComm_t comm; /* NULL after a failure */
    CUstream stream;
    LEHR_LIST(CUevent) events; /* by a transfer's number */
} lehr_data_link;

/* Optimisations that an environment variable can turn off. A failure also turns off the last two. */
typedef struct {
    bool merging, vectors, splits, graphs, cublas;
} lehr_gpu_features;

typedef struct lehr_gpu_block lehr_gpu_block;

typedef struct {
    lehr_device base;
    lehr_arena arena;
    lehr_nvrtc nvrtc;
    int architecture; /* that is compiled for, as in 90 */
    lehr_gpu_features uses;

    /* A device that only compiles has none of the rest. */
    lehr_driver driver;
    CUdevice number;
    CUcontext context;
    bool waits_after_each_launch;

    lehr_gpu_queue work, ahead;
    CUevent is_uploaded; /* all that was put on `ahead` */
    CUevent has_run;     /* the latest program of a shared device */
    bool borrows_stream; /* that of `work` */
    int64_t waits;       /* so far, for all queued work */
    lehr_map blocks;     /* by address */
    lehr_gpu_block *spare_blocks;
    int64_t held_bytes;
    char *workspace; /* the arena of temporaries */
    int64_t workspace_bytes;
    lehr_data_link data_link;
    lehr_cublas cublas;
} lehr_gpu;

static inline CUdeviceptr lehr_device_address(const void *pointer) { return (uintptr_t)pointer; }

/* Whether a driver call succeeded. If not, it sets the error; `action` completes "failed to". */
bool lehr_gpu_check(const lehr_gpu *gpu, CUresult result, const char *action);
/* Makes the GPU this thread's current one, as each entry into the backend must. */
bool lehr_gpu_enter(const lehr_gpu *gpu);

#endif
