/* Global memory.
 *
 * Device addresses lie in a range that the host cannot touch. Their bytes are kept in a second range, and a third, the
 * shadow, says of each byte whether it was written. Only allocated bytes are ever marked, so a load that finds its
 * shadow written needs no other check. */
#ifndef GPU_SIM_MEMORY_H
#define GPU_SIM_MEMORY_H

#include "base.h"

#define SIM_ADDRESS_SPACE (UINT64_C(1) << 38)
enum { SIM_WRITTEN = 0xff, SIM_MAX_DEVICES = 16 };

typedef struct {
    uint64_t start, size;
    int device;
} sim_allocation;

extern struct sim_memory {
    uint64_t base;
    uint8_t *data, *shadow;
    uint64_t used[SIM_MAX_DEVICES];
} sim_memory;

static inline uint8_t *sim_data_at(uint64_t address) { return sim_memory.data + (address - sim_memory.base); }
static inline uint8_t *sim_shadow_at(uint64_t address) { return sim_memory.shadow + (address - sim_memory.base); }
static inline bool sim_is_device_address(uint64_t address) { return address - sim_memory.base < SIM_ADDRESS_SPACE; }

bool sim_memory_start(void);
uint64_t sim_memory_allocate(int device, uint64_t size); /* 0 if no addresses are left */
bool sim_memory_free(uint64_t address);                  /* false unless an allocation starts there */
bool sim_is_allocated(uint64_t address, uint64_t size);

/* Says where an address lies, such as "16 bytes past the end of an allocation of 400 bytes". */
typedef struct {
    char text[160];
} sim_place;
sim_place sim_describe_address(uint64_t address);

#endif
