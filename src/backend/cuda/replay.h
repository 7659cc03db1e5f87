/* Replays a run's launches as CUDA graphs, which cost the host one call and leave smaller gaps on the GPU. */
#ifndef LEHR_BACKEND_CUDA_REPLAY_H
#define LEHR_BACKEND_CUDA_REPLAY_H

#include "backend/cuda/program.h"

/* Queues all launches of the run: through graphs, if an earlier run had the same sizes and addresses. */
bool lehr_queue_or_replay(const lehr_gpu_run *run);
void lehr_forget_replays(lehr_gpu_program *p);

#endif
