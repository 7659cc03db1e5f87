/* Access to shared memory. What was last touched before the last barrier is cleared at once, and the rest goes to the
 * exact checks of machine/shared.c. */
#include "execute/access.h"

typedef struct {
    u32 first, count;
} chunks;

/* Checks alignment and the outer bounds, and gives the addresses in 32 bits. */
static chunks survey(sim_warp *w, const sim_instruction *in, const sim_access *access, u32 *address) {
    u64 bits = 0;
    u32 lowest = UINT32_MAX, highest = 0;
#pragma omp simd reduction(| : bits) reduction(min : lowest) reduction(max : highest)
    for (int l = 0; l < SIM_LANES; l++) {
        const u32 narrow = (u32)access->address[l];
        bits |= access->address[l];
        address[l] = narrow;
        lowest = SIM_MIN(lowest, narrow);
        highest = SIM_MAX(highest, narrow);
    }
    if (bits & (access->size - 1) || bits >> 32 || highest >= w->block->shared.size) {
        SIM_EACH_BIT(l, access->lanes) { sim_check_shared_bounds(w, in, l, access->address[l], access->size); }
    }
    w->clock.has_accessed = true;
    return (chunks){lowest / SIM_CHUNK, highest / SIM_CHUNK - lowest / SIM_CHUNK + 1};
}

/* Whether any of the lanes' cells has a stamp outside [low, low + count). */
INLINE bool any_outside(const u32 *stamps, const u32 *address, int shift, size_t cells, u32 low, u32 count) {
    _Alignas(64) u32 gathered[SIM_LANES * 16];
    u32 furthest = 0;
    for (int l = 0; l < SIM_LANES; l++)
        memcpy(gathered + l * cells, stamps + (address[l] >> shift), cells * sizeof *stamps);
#pragma omp simd reduction(max : furthest)
    for (size_t i = 0; i < SIM_LANES * cells; i++)
        furthest = SIM_MAX(furthest, gathered[i] - low);
    return furthest >= count;
}

INLINE void gather(const u8 *data, const u32 *address, u8 *values, size_t size) {
    for (int l = 0; l < SIM_LANES; l++)
        memcpy(values + l * size, data + address[l], size);
}

void sim_read_shared(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values) {
    sim_shared *shared = &w->block->shared;
    if (shared->log_count == SIM_LOG_CAPACITY)
        sim_stamp_logged_reads(shared);
    _Alignas(64) u32 address[SIM_LANES];
    const chunks touched = survey(w, in, access, address);
    bool is_doubtful = true;
    WITH_CONSTANT(cells, access->size >> shared->cell_shift,
                  is_doubtful =
                      any_outside(shared->written, address, shared->cell_shift, cells, 1, shared->barrier - 1))
    SIM_EACH_BIT(l, is_doubtful ? access->lanes : 0) { sim_check_shared_read(w, in, l, address[l], access->size); }
    WITH_CONSTANT(size, access->size, gather(shared->data, address, values, size))

    sim_logged_read *entry = &shared->log[shared->log_count++];
    memcpy(entry->address, address, sizeof address);
    entry->lanes = access->lanes;
    entry->size = access->size;
    entry->stamp = w->clock.now | w->first_thread;
    entry->whole_sync = w->clock.whole_sync;
    memset(shared->is_logged + touched.first, true, touched.count);
}

/* Lanes go one by one, so each sees the stamps of those before it. */
INLINE void scatter(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values, bool is_async,
                    size_t size, size_t cells) {
    const sim_shared shared = w->block->shared;
    const u32 stamp = w->clock.now | w->first_thread;
    SIM_EACH_BIT(l, access->lanes) {
        const u32 address = access->address[l];
        u32 *written = shared.written + address / (size / cells), latest = 0;
        const u32 *read = shared.read + address / (size / cells);
        for (size_t i = 0; i < cells; i++)
            latest = SIM_MAX(latest, SIM_MAX(written[i], read[i]));
        if (latest >= shared.barrier)
            sim_check_shared_write(w, in, l, address, size, values + l * size, is_async);
        for (size_t i = 0; i < cells; i++)
            written[i] = is_async ? SIM_IN_FLIGHT : stamp + l;
        memcpy(shared.data + address, values + l * size, size);
    }
}

void sim_write_shared(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values,
                      bool is_async) {
    sim_shared *shared = &w->block->shared;
    _Alignas(64) u32 address[SIM_LANES];
    const chunks touched = survey(w, in, access, address);
    if (memchr(shared->is_logged + touched.first, true, touched.count))
        sim_stamp_logged_reads(shared);
    if (shared->cell_shift == 2)
        WITH_CONSTANT(size, access->size, scatter(w, in, access, values, is_async, size, SIM_MAX(size / 4, 1)))
    else if (shared->cell_shift == 1)
        WITH_CONSTANT(size, access->size, scatter(w, in, access, values, is_async, size, SIM_MAX(size / 2, 1)))
    else
        WITH_CONSTANT(size, access->size, scatter(w, in, access, values, is_async, size, size))
}
