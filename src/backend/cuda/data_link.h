/* The link between the ranks' GPUs: NCCL, on its own stream. The ranks set it up over their host link. */
#ifndef LEHR_BACKEND_CUDA_DATA_LINK_H
#define LEHR_BACKEND_CUDA_DATA_LINK_H

#include "backend/cuda/gpu.h"

/* The device's `connect`. Afterwards `data_link.uses_nccl` says whether the functions below apply. */
bool lehr_connect_gpus(lehr_device *device, lehr_link *link);
void lehr_close_data_link(lehr_gpu *gpu);
/* The device's `transport_version`. */
const char *lehr_nccl_version(lehr_device *device);

/* Queues a transfer of device memory, which follows earlier work and overlaps later work. `number` identifies it among
 * the transfers in flight. */
bool lehr_queue_transfer(lehr_gpu *gpu, const lehr_transfer *transfer, int number);
/* Makes later work on the GPU wait for that transfer. The host does not wait. */
bool lehr_order_after_transfer(lehr_gpu *gpu, int number);

/* Waits for the work stream. A failed transfer would never finish, so this polls NCCL for errors meanwhile. */
bool lehr_poll_gpu(lehr_gpu *gpu, const char *action);

#endif
