/* The link between the ranks' GPUs: NCCL, on a stream of its own. The ranks set it up over their link in host memory.
 */
#ifndef LEHR_BACKEND_CUDA_DATA_LINK_H
#define LEHR_BACKEND_CUDA_DATA_LINK_H

#include "backend/cuda/gpu.h"

/* The device's `connect`. Afterwards `data_link.uses_nccl` says whether the functions below apply. */
bool lehr_connect_gpus(lehr_device *device, lehr_link *link);
void lehr_close_data_link(lehr_gpu *gpu);
/* The device's `transport_version`. */
const char *lehr_nccl_version(lehr_device *device);

/* Queues a transfer of device memory, after the work so far and beside later work. `number` tells it from the others
 * that are in flight. */
bool lehr_queue_transfer(lehr_gpu *gpu, const lehr_transfer *transfer, int number);
/* Has later work wait for it. The host does not. */
bool lehr_order_after_transfer(lehr_gpu *gpu, int number);

/* Waits for the stream of work. A transfer that has failed would never end, so this keeps asking NCCL for errors. */
bool lehr_poll_gpu(lehr_gpu *gpu, const char *action);

#endif
