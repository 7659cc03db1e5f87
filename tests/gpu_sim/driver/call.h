/* How the stand-ins for NVIDIA's libraries put work on a stream. The real driver has nothing like it. */
#ifndef GPU_SIM_CALL_H
#define GPU_SIM_CALL_H

#include "driver/api.h"

/* Device memory that a call reads or writes. */
typedef struct {
    uint64_t address, size;
    bool is_written;
    uint8_t *bytes; /* where the host finds it; set when the call runs */
} gpu_sim_range;

/* A result other than success is a fault. With CUDA_ERROR_NOT_READY the device hangs, until gpu_sim_end_hang. */
typedef CUresult gpu_sim_function(const void *details, const gpu_sim_range *ranges, size_t count);

#pragma GCC visibility push(default)

/* Queues a function of the host, which must not call the driver. The details and the ranges are copied. The ranges are
 * checked like those of a copy: for bounds, for bytes that were never written, and for races with other streams. */
CUresult gpu_sim_queue_call(CUstream stream, gpu_sim_function *function, const void *details, size_t detail_bytes,
                            const gpu_sim_range *ranges, size_t count);
void gpu_sim_end_hang(void);

#pragma GCC visibility pop

#endif
