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
    if (w->block->launch->traffic)
        sim_count_shared(w->block->launch->traffic, access->address, access->lanes, access->size);
    w->clock.has_accessed = true;
    return (chunks){lowest / SIM_CHUNK, highest / SIM_CHUNK - lowest / SIM_CHUNK + 1};
}

/* Reads each lane's bytes, and says whether all were written before the last barrier. */
INLINE bool gather(const sim_shared *shared, const u32 *address, u8 *values, size_t size, size_t cell_size) {
    const size_t cells = SIM_MAX(size / cell_size, 1);
    const u8 *data = shared->data;
    const u32 *written = shared->written;
    u32 latest[16] = {0}, overall = 0; /* less one, so that a stamp of 0 is the latest of all */
#pragma GCC unroll 4
    for (int l = 0; l < SIM_LANES; l++) {
        const u32 *stamps = written + address[l] / cell_size;
#pragma omp simd
        for (size_t i = 0; i < cells; i++)
            latest[i] = SIM_MAX(latest[i], stamps[i] - 1);
        memcpy(values + l * size, data + address[l], size);
    }
    for (size_t i = 0; i < cells; i++)
        overall = SIM_MAX(overall, latest[i]);
    return overall < shared->barrier - 1;
}

/* Runs a statement in which `size` and `cell_size` are known to the compiler. */
#define WITH_SIZES(shared, access, statement)                                                                          \
    if ((shared)->cell_shift == 2) {                                                                                   \
        const size_t cell_size = 4;                                                                                    \
        WITH_CONSTANT(size, (access)->size, statement)                                                                 \
    } else if ((shared)->cell_shift == 1) {                                                                            \
        const size_t cell_size = 2;                                                                                    \
        WITH_CONSTANT(size, (access)->size, statement)                                                                 \
    } else {                                                                                                           \
        const size_t cell_size = 1;                                                                                    \
        WITH_CONSTANT(size, (access)->size, statement)                                                                 \
    }

void sim_read_shared(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values) {
    sim_shared *shared = &w->block->shared;
    if (shared->log_count == SIM_LOG_CAPACITY)
        sim_stamp_logged_reads(shared);
    _Alignas(64) u32 address[SIM_LANES];
    const chunks touched = survey(w, in, access, address);
    bool is_clear = false;
    WITH_SIZES(shared, access, is_clear = gather(shared, address, values, size, cell_size))
    SIM_EACH_BIT(l, is_clear ? 0 : access->lanes) { sim_check_shared_read(w, in, l, address[l], access->size); }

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
                    size_t size, size_t cell_size) {
    const size_t cells = SIM_MAX(size / cell_size, 1);
    const sim_shared shared = w->block->shared;
    const u32 stamp = w->clock.now | w->first_thread;
    SIM_EACH_BIT(l, access->lanes) {
        const u32 address = access->address[l];
        u32 *written = shared.written + address / cell_size, latest = 0;
        const u32 *read = shared.read + address / cell_size;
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
    WITH_SIZES(shared, access, scatter(w, in, access, values, is_async, size, cell_size))
}
