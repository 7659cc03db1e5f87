/* Points a plan's launches at this step's memory, and queues them. */
#ifndef LEHR_BACKEND_CUDA_LAUNCH_H
#define LEHR_BACKEND_CUDA_LAUNCH_H

#include "backend/cuda/program.h"

/* Whether it only puts work on a stream, so that a CUDA graph can hold it. */
bool lehr_can_capture(const lehr_gpu_launch *l);
/* Whether it is a cuBLASLt product that has not yet been checked against lehr's own kernel. That check synchronises. */
bool lehr_awaits_check(const lehr_gpu_run *run, const lehr_gpu_launch *l);

/* Any launch, or the host's work. Only what can be captured may go on another stream than that of the GPU's work. */
bool lehr_queue_launch(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream);
/* The launch's own kernel, even if the library could do its work. */
bool lehr_queue_kernel(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream);
/* In library_product.c. It falls back to the launch's own kernel if cuBLASLt refuses, or gives different results. */
bool lehr_queue_library_product(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream);

#endif
