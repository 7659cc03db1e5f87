/* Running a kernel on its grid. */
#ifndef GPU_SIM_LAUNCH_H
#define GPU_SIM_LAUNCH_H

#include "ptx/program.h"

/* Device memory that a copy on another stream may be using at the same time. */
typedef struct {
    uint64_t start, size;
    bool is_written;
} sim_hazard;

typedef struct {
    const sim_kernel *kernel;
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared_bytes;
    uint8_t *parameters;
    int64_t *race_budget; /* how many more of the kernel's cells of global memory are checked for races */
    const sim_hazard *hazards;
    size_t hazard_count;
} sim_launch;

/* Uses up to `threads` of the host's threads. Of several faults it reports that of the first block. */
CUresult sim_run_launch(const sim_launch *launch, int threads);

#endif
