/* A warp's checked accesses to memory. Values lie lane after lane, `size` bytes each: 1, 2, 4, 8 or 16. */
#ifndef GPU_SIM_ACCESS_H
#define GPU_SIM_ACCESS_H

#include "execute/lanes.h"

typedef struct {
    /* A lane that takes no part repeats the address of one that does, so reading needs no mask. */
    _Alignas(64) u64 address[SIM_LANES];
    u32 lanes, size;
} sim_access;

enum { SIM_ACCESS_BYTES = SIM_LANES * 16 };

INLINE void limit_to_lanes(sim_access *access, u32 lanes) {
    const u64 some_address = access->address[__builtin_ctz(lanes)];
    access->lanes = lanes;
    if (lanes != SIM_ALL_LANES)
        EACH_LANE(l) { access->address[l] = lanes & lane_bits[l] ? access->address[l] : some_address; }
}

/* The addresses in operand `i`, which is the instruction's first or second address. A 32-bit address wraps. */
INLINE void find_addresses(const sim_warp *w, const sim_instruction *in, int i, int which, sim_access *access) {
    const u64 offset = in->offset[which], *wide = OPERAND(u64, i);
    const u32 *narrow = OPERAND(u32, i);
    if (IS_WIDE(i))
        EACH_LANE(l) { access->address[l] = wide[l] + offset; }
    else
        EACH_LANE(l) { access->address[l] = narrow[l] + (u32)offset; }
    limit_to_lanes(access, w->active);
}

/* Runs a statement in which `constant` is a size's value, and known to the compiler. */
#define WITH_CONSTANT(constant, size, statement)                                                                       \
    switch (size) {                                                                                                    \
        CONSTANT_CASE(constant, 1, statement)                                                                          \
        CONSTANT_CASE(constant, 2, statement)                                                                          \
        CONSTANT_CASE(constant, 4, statement)                                                                          \
        CONSTANT_CASE(constant, 8, statement)                                                                          \
        CONSTANT_CASE(constant, 16, statement)                                                                         \
    }
#define CONSTANT_CASE(constant, value, statement)                                                                      \
    case value: {                                                                                                      \
        const size_t constant = value;                                                                                 \
        statement;                                                                                                     \
        break;                                                                                                         \
    }

#define sim_read_global FOR_ISA(sim_read_global)
#define sim_write_global FOR_ISA(sim_write_global)
#define sim_read_shared FOR_ISA(sim_read_shared)
#define sim_write_shared FOR_ISA(sim_write_shared)
#define sim_check_global FOR_ISA(sim_check_global)

void sim_read_global(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values);
void sim_write_global(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values);
void sim_read_shared(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values);
void sim_write_shared(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values,
                      bool is_async);

/* The exact check of one lane's access, which may have any size. */
typedef enum { SIM_READS = 1, SIM_WRITES = 2 } sim_use;
void sim_check_global(sim_warp *w, const sim_instruction *in, int lane, u64 address, u32 size, u32 alignment,
                      sim_use use);

#endif
