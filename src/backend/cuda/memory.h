/* A GPU's memory, and copies to and from it. */
#ifndef LEHR_BACKEND_CUDA_MEMORY_H
#define LEHR_BACKEND_CUDA_MEMORY_H

#include "backend/cuda/gpu.h"

extern const lehr_memory_ops lehr_gpu_memory;

/* Makes the streams and their pinned memory. Close them whatever the outcome. */
bool lehr_open_gpu_memory(lehr_gpu *gpu);
void lehr_close_gpu_memory(lehr_gpu *gpu);

/* Makes the arena of temporaries that large. Its contents are lost if it grows. */
bool lehr_reserve_workspace(lehr_gpu *gpu, int64_t bytes);
/* Call it after a program's launches. A shared device returns the arena, so the other library can use it between
 * runs. */
bool lehr_end_gpu_run(lehr_gpu *gpu);
/* Waits for all queued work; `action` completes "failed to". */
bool lehr_wait_for_gpu(lehr_gpu *gpu, const char *action);

#endif
