/* How well a warp's accesses suit the hardware's memories. */
#ifndef GPU_SIM_TRAFFIC_H
#define GPU_SIM_TRAFFIC_H

#include "ptx/program.h"

typedef struct {
    /* Shared memory serves 128 bytes of a warp's request in one access. An access takes one more pass for each further
     * word that it needs of its busiest bank, and each such pass is a conflict. */
    double shared_accesses, conflicts;
    /* A request to global memory moves sectors of 32 bytes. It uses all bytes of a whole one. */
    double sectors, whole_sectors, used_bytes;
} sim_traffic;

/* Of one instruction, in which each of the lanes takes `size` aligned bytes. */
void sim_count_shared(sim_traffic *traffic, const uint64_t *address, uint32_t lanes, uint32_t size);
void sim_count_global(sim_traffic *traffic, const uint64_t *address, uint32_t lanes, uint32_t size);

#endif
