/* Running a kernel on its grid. */
#ifndef GPU_SIM_LAUNCH_H
#define GPU_SIM_LAUNCH_H

#include "machine/traffic.h"

/* Device memory that a copy on another stream may be using at the same time. */
typedef struct {
    uint64_t start, size;
    bool is_written;
} sim_hazard;

enum { SIM_NO_SAMPLE = -1 };

typedef struct {
    const sim_kernel *kernel;
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared_bytes;
    uint32_t parameter_bytes;
    uint8_t *parameters;
    int64_t *race_budget; /* how many more of the kernel's cells of global memory are checked for races */
    const sim_hazard *hazards;
    size_t hazard_count;
    sim_traffic *traffic; /* null if it is not counted */
    /* Unless it is SIM_NO_SAMPLE, blocks from all over the grid run only until they have touched so many sectors, and
     * their traffic is scaled to the whole grid's. */
    int sample;
} sim_launch;

static inline uint64_t sim_block_count(const sim_launch *launch) {
    return (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
}

/* Uses up to `threads` of the host's threads. Of several faults it reports that of the first block. */
CUresult sim_run_launch(const sim_launch *launch, int threads);

#endif
