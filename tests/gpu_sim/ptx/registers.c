/* Gives each value its place in the register file.
 *
 * PTX names a new register for nearly every result, so an unrolled loop would sweep megabytes. Values that live within
 * one basic block therefore share places, which keeps a warp in the host's first cache. */
#include <stdlib.h>

#include "ptx/parser.h"

typedef struct {
    bool is_used, outlives_block;
    uint32_t block, last_use;
    uint32_t place;
} lifetime;

typedef struct {
    sim_kernel *kernel;
    const sim_value *values;
    lifetime *lives;
    SIM_ARRAY(uint32_t) free_places[2]; /* narrow and wide */
} allocator;

static void note_use(lifetime *life, uint32_t block, uint32_t position, bool overwrites) {
    life->outlives_block |= life->is_used ? life->block != block : !overwrites;
    life->is_used = true;
    life->block = block;
    life->last_use = position;
}

static void find_lifetimes(const sim_kernel *kernel, lifetime *lives) {
    bool *is_target = sim_allocate(kernel->code.count);
    for (size_t i = 0; i < kernel->code.count; i++)
        if (kernel->code.items[i].flow == SIM_BRANCH)
            is_target[kernel->code.items[i].target] = true;
    /* A branch out of the middle of a block does no harm: a value that is read elsewhere is seen there. */
    uint32_t block = 0;
    for (size_t i = 0; i < kernel->code.count; i++) {
        const sim_instruction *in = &kernel->code.items[i];
        block += is_target[i];
        note_use(&lives[in->guard], block, i, false);
        for (int k = in->operand_count; k-- > 0;)
            note_use(&lives[in->operand[k]], block, i, k < in->result_count && !in->guard);
    }
    free(is_target);
}

static uint32_t place_of(allocator *a, uint32_t index) {
    lifetime *life = &a->lives[index];
    const sim_value *value = &a->values[index];
    if (life->place || index == 0)
        return life->place;
    if (!life->outlives_block && a->free_places[value->is_wide].count)
        return life->place = a->free_places[value->is_wide].items[--a->free_places[value->is_wide].count];
    life->place = a->kernel->register_bytes;
    a->kernel->register_bytes += value->is_wide ? SIM_WIDE_BYTES : SIM_NARROW_BYTES;
    const sim_preset preset = {value->source, value->constant, value->is_wide, life->place};
    if (value->is_preset && value->source >= SIM_BLOCK_INDEX)
        SIM_APPEND(a->kernel->warp_presets) = preset;
    else if (value->is_preset)
        SIM_APPEND(a->kernel->launch_presets) = preset;
    return life->place;
}

static void release_after(allocator *a, uint32_t index, uint32_t position) {
    lifetime *life = &a->lives[index];
    if (index && life->is_used && !life->outlives_block && life->last_use == position) {
        SIM_APPEND(a->free_places[a->values[index].is_wide]) = life->place;
        life->is_used = false;
    }
}

void sim_allocate_registers(sim_parser *p) {
    allocator a = {p->kernel, p->values.items, sim_allocate(p->values.count * sizeof(lifetime))};
    a.kernel->register_bytes = SIM_SCRATCH_BYTES;
    find_lifetimes(a.kernel, a.lives);
    for (size_t i = 0; i < a.kernel->code.count; i++) {
        sim_instruction *in = &a.kernel->code.items[i];
        const sim_instruction named = *in;
        in->guard = place_of(&a, named.guard);
        for (int k = 0; k < named.operand_count; k++)
            in->operand[k] = place_of(&a, named.operand[k]);
        release_after(&a, named.guard, i);
        for (int k = 0; k < named.operand_count; k++)
            release_after(&a, named.operand[k], i);
    }
    free(a.lives);
    free(a.free_places[0].items);
    free(a.free_places[1].items);
}
