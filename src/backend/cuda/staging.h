/* Copies between a step's buffers on the GPU and the host's workspace, for work that the host does within the step. */
#ifndef LEHR_BACKEND_CUDA_STAGING_H
#define LEHR_BACKEND_CUDA_STAGING_H

#include "backend/cuda/execute.h"
#include "backend/cuda/memory.h"
#include "base/integers.h"

/* A range of a buffer's bytes, and its offset in the workspace. */
typedef struct {
    int buffer;
    int64_t start, bytes, on_host;
} lehr_staged;

static inline char *lehr_staging_address(const lehr_gpu_run *run, int64_t offset) {
    return run->arguments->workspace->bytes + offset;
}

static inline bool lehr_download_staged(const lehr_gpu_run *run, const lehr_staged *s) {
    return lehr_gpu_memory.download(&run->program->gpu->base, lehr_staging_address(run, s->on_host),
                                    lehr_address_of_buffer(run, s->buffer) + s->start, s->bytes);
}

static inline bool lehr_upload_staged(const lehr_gpu_run *run, const lehr_staged *s) {
    return lehr_gpu_memory.upload(&run->program->gpu->base, lehr_address_of_buffer(run, s->buffer) + s->start,
                                  lehr_staging_address(run, s->on_host), s->bytes);
}

/* The workspace that an array takes: at least one cache line, so that even an empty array has an address. */
static inline int64_t lehr_staging_bytes(int64_t bytes) { return lehr_round_up(lehr_max(bytes, 1), LEHR_ALIGNMENT); }

#endif
