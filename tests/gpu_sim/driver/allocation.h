/* Pinned memory on the host. */
#ifndef GPU_SIM_ALLOCATION_H
#define GPU_SIM_ALLOCATION_H

#include "base.h"

/* How many bytes are pinned from this address on: 0 if it is ordinary memory. */
size_t sim_pinned_bytes_at(const void *memory);

#endif
