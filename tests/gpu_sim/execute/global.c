/* Access to global memory. A quick check clears the whole warp at once, and only what it doubts is checked by lane. */
#include "execute/access.h"
#include "machine/memory.h"

static _Noreturn void fail(sim_warp *w, const sim_instruction *in, int lane, u64 address, CUresult result,
                           const char *what) {
    sim_fault(w, in, lane, result, "%s, at %s", what, sim_describe_address(address).text);
}

static bool meets_hazard(const sim_launch *launch, u64 start, u64 end, sim_use use) {
    for (const sim_hazard *h = launch->hazards; h != launch->hazards + launch->hazard_count; h++)
        if (start < h->start + h->size && h->start < end && (h->is_written || use & SIM_WRITES))
            return true;
    return false;
}

void sim_check_global(sim_warp *w, const sim_instruction *in, int lane, u64 address, u32 size, u32 alignment,
                      sim_use use) {
    if (address % alignment)
        fail(w, in, lane, address, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access");
    if (!sim_is_allocated(address, size))
        fail(w, in, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    if (meets_hazard(w->block->launch, address, address + size, use))
        fail(w, in, lane, address, CUDA_ERROR_LAUNCH_FAILED,
             "race with a copy on another stream, which no event orders before or after the kernel");
    const u8 *unwritten = use & SIM_READS ? memchr(sim_shadow_at(address), 0, size) : NULL;
    if (unwritten)
        fail(w, in, lane, address + (unwritten - sim_shadow_at(address)), CUDA_ERROR_LAUNCH_FAILED,
             "read of what was never written");
}

static void check_each_lane(sim_warp *w, const sim_instruction *in, const sim_access *access, sim_use use) {
    SIM_EACH_BIT(l, access->lanes) { sim_check_global(w, in, l, access->address[l], access->size, access->size, use); }
}

typedef struct {
    u64 start, end;
    bool is_contiguous;
} span;

/* After this, all addresses are aligned and in device memory, and meet no hazard. */
INLINE span survey(sim_warp *w, const sim_instruction *in, const sim_access *access, size_t size, sim_use use) {
    const u64 first = access->address[0], base = sim_memory.base;
    u64 offset_bits = 0, gaps = 0;
    s64 lowest = INT64_MAX, highest = 0;
    for (u64 l = 0; l < SIM_LANES; l++) {
        offset_bits |= access->address[l] - base;
        gaps |= access->address[l] - first - l * size;
    }
    span touched = {first, first + SIM_LANES * size, gaps == 0};
    const sim_launch *launch = w->block->launch;
    if (launch->traffic)
        sim_count_global(launch->traffic, access->address, access->lanes, size);
    if (gaps && (launch->hazard_count || use == SIM_WRITES)) {
        for (int l = 0; l < SIM_LANES; l++) {
            lowest = SIM_MIN(lowest, (s64)access->address[l]);
            highest = SIM_MAX(highest, (s64)access->address[l]);
        }
        touched = (span){lowest, highest + size, false};
    }
    if (offset_bits & (size - 1) || offset_bits >= SIM_ADDRESS_SPACE ||
        meets_hazard(launch, touched.start, touched.end, use))
        check_each_lane(w, in, access, use);
    return touched;
}

INLINE bool is_written(const u8 *shadow, size_t size) {
    u64 all = UINT64_MAX;
    for (size_t i = 0; i < size; i += 8) {
        u64 word = UINT64_MAX;
        memcpy(&word, shadow + i, SIM_MIN(size, 8));
        all &= word;
    }
    return all == UINT64_MAX;
}

INLINE void read_lanes(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values, size_t size) {
    const struct sim_memory *memory = &sim_memory;
    const u8 *const data = memory->data, *const shadow = memory->shadow;
    const u64 base = memory->base, first = access->address[0] - base;
    bool is_fine = true;
    if (survey(w, in, access, size, SIM_READS).is_contiguous) {
        is_fine = is_written(shadow + first, SIM_LANES * size);
        memcpy(values, data + first, SIM_LANES * size);
    } else {
        for (int l = 0; l < SIM_LANES; l++) {
            const u64 offset = access->address[l] - base;
            is_fine &= is_written(shadow + offset, size);
            memcpy(values + l * size, data + offset, size);
        }
    }
    if (!is_fine)
        check_each_lane(w, in, access, SIM_READS);
    if (w->block->history.cells)
        sim_follow_global(w, in, access->address, access->lanes, size, NULL);
}

INLINE void write_lanes(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values,
                        size_t size) {
    const span touched = survey(w, in, access, size, SIM_WRITES);
    if (!sim_is_allocated(touched.start, touched.end - touched.start))
        check_each_lane(w, in, access, SIM_WRITES);
    if (w->block->history.cells)
        sim_follow_global(w, in, access->address, access->lanes, size, values);
    u8 *const data = sim_memory.data, *const shadow = sim_memory.shadow;
    const u64 base = sim_memory.base;
    if (touched.is_contiguous) {
        memcpy(data + (touched.start - base), values, SIM_LANES * size);
        memset(shadow + (touched.start - base), SIM_WRITTEN, SIM_LANES * size);
        return;
    }
    SIM_EACH_BIT(l, access->lanes) {
        const u64 offset = access->address[l] - base;
        memcpy(data + offset, values + l * size, size);
        memset(shadow + offset, SIM_WRITTEN, size);
    }
}

void sim_read_global(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values) {
    WITH_CONSTANT(size, access->size, read_lanes(w, in, access, values, size))
}

void sim_write_global(sim_warp *w, const sim_instruction *in, const sim_access *access, const u8 *values) {
    WITH_CONSTANT(size, access->size, write_lanes(w, in, access, values, size))
}
