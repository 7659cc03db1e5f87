/* What the simulator was asked to do since the process began. The real driver has nothing like it. */
#ifndef GPU_SIM_COUNTERS_H
#define GPU_SIM_COUNTERS_H

#include <stdint.h>

typedef struct {
    int64_t allocations, frees; /* of device memory and pinned memory */
    int64_t waits;              /* calls that block the host until the device has done something */
    int64_t uploads, uploaded_bytes;
    int64_t downloads, downloaded_bytes;
    int64_t launches, modules;                 /* the first of kernels and of the libraries' calls, in graphs too */
    int64_t graphs, destroyed_graphs, replays; /* of executable graphs */
} gpu_sim_counters;

__attribute__((visibility("default"))) extern gpu_sim_counters gpu_sim_counts;

#endif
