#include "machine/global_races.h"

#include <string.h>
#include <sys/mman.h>

#include "machine/block.h"
#include "machine/memory.h"

typedef struct {
    uint32_t block; /* 1 more than its number, or 0 if there was no access */
    uint32_t stamp;
} access;
#define MANY_BLOCKS UINT32_MAX

typedef struct sim_global_cell {
    access written, read;
} cell;

static size_t bytes_of(const sim_global_history *history) {
    return (SIM_ADDRESS_SPACE >> history->cell_shift) * sizeof(cell);
}

/* Atomics can order accesses in ways that stamps do not show, so a kernel that has any is not followed. */
void sim_start_history(sim_global_history *history, const sim_launch *launch) {
    *history = (sim_global_history){NULL, __builtin_ctz(launch->kernel->narrowest_global_access), launch->race_budget};
    if (*history->budget <= 0 || launch->kernel->has_global_atomics)
        return;
    void *cells =
        mmap(NULL, bytes_of(history), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    history->cells = cells == MAP_FAILED ? NULL : cells;
}

void sim_end_history(sim_global_history *history) {
    if (history->cells)
        munmap(history->cells, bytes_of(history));
    history->cells = NULL;
}

static void check_order(sim_warp *w, const sim_instruction *in, int lane, uint64_t address, access earlier,
                        const char *verb) {
    if (earlier.block != w->block->number + 1)
        sim_fault(w, in, lane, CUDA_ERROR_LAUNCH_FAILED, "race: another block %s this in the same launch, at %s", verb,
                  sim_describe_address(address).text);
    if (!sim_happened_before(w, lane, earlier.stamp))
        sim_fault(w, in, lane, CUDA_ERROR_LAUNCH_FAILED, "race: thread %u%s %s this with no barrier since, at %s",
                  earlier.stamp & SIM_THREAD_BITS,
                  earlier.stamp & (SIM_MANY_LANES | SIM_MANY_WARPS) ? " and others" : "", verb,
                  sim_describe_address(address).text);
}

static access merge_reads(const sim_warp *w, access earlier, access later) {
    if (earlier.block == later.block)
        later.stamp = sim_merge_stamps(&w->block->shared, earlier.stamp, later.stamp, w->clock.whole_sync);
    else if (earlier.block)
        later.block = MANY_BLOCKS;
    return later;
}

void sim_follow_global(sim_warp *w, const sim_instruction *in, const uint64_t *addresses, uint32_t lanes, uint32_t size,
                       const uint8_t *values) {
    sim_global_history *history = &w->block->history;
    const uint32_t cell_count = size >> history->cell_shift;
    w->clock.has_accessed = true;
    SIM_EACH_BIT(l, lanes) {
        const access now = {w->block->number + 1, w->clock.now | (w->first_thread + l)};
        cell *first = history->cells + ((addresses[l] - sim_memory.base) >> history->cell_shift);
        const uint8_t *value = values ? values + (size_t)l * size : NULL;
        /* Threads may write the same value in any order. */
        const bool is_same = value && memcmp(sim_data_at(addresses[l]), value, size) == 0;
        for (cell *c = first; c < first + cell_count; c++) {
            if (c->written.block && in->is.is_noncoherent)
                sim_fault(
                    w, in, l, CUDA_ERROR_LAUNCH_FAILED,
                    "the read-only cache may miss what this launch wrote, at %s; is the pointer wrongly __restrict__?",
                    sim_describe_address(addresses[l]).text);
            if (c->written.block && !is_same)
                check_order(w, in, l, addresses[l], c->written, "wrote");
            if (c->read.block && value)
                check_order(w, in, l, addresses[l], c->read, "read");
            if (value)
                c->written = now;
            else
                c->read = merge_reads(w, c->read, now);
        }
        if (value) /* now, for the next lane to compare with */
            memcpy(sim_data_at(addresses[l]), value, size);
    }
    *history->budget -= (int64_t)SIM_LANES * cell_count;
    const bool time_may_start_again = w->block->shared.barrier >= UINT32_MAX / 4;
    if (*history->budget <= 0 || time_may_start_again)
        sim_end_history(history);
}
