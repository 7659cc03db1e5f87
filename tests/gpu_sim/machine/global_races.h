/* Races on global memory within one launch: between blocks, and between threads with no barrier between them.
 *
 * Each cell gets the stamps of shared.h, with its block's number above them. That is slow, so only a kernel's first
 * accesses are followed, up to a budget. It covers a test's small arrays whole. */
#ifndef GPU_SIM_GLOBAL_RACES_H
#define GPU_SIM_GLOBAL_RACES_H

#include "machine/launch.h"

typedef struct {
    struct sim_global_cell *cells; /* null once nothing is followed */
    int cell_shift;
    int64_t *budget;
} sim_global_history;

void sim_start_history(sim_global_history *history, const sim_launch *launch);
void sim_end_history(sim_global_history *history);

/* Notes an access that is in bounds, or ends the block if it races. `values` is null for a read. */
void sim_follow_global(sim_warp *w, const sim_instruction *in, const uint64_t *addresses, uint32_t lanes, uint32_t size,
                       const uint8_t *values);

#endif
