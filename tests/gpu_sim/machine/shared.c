#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine/block.h"

#define EACH_CELL(cell, shared, address, size)                                                                         \
    for (uint32_t cell = (address) >> (shared)->cell_shift; cell < ((address) + (size)) >> (shared)->cell_shift; cell++)

static size_t cell_count(const sim_shared *shared) { return shared->size >> shared->cell_shift; }

void sim_new_shared(sim_shared *shared, const sim_launch *launch) {
    const sim_kernel *kernel = launch->kernel;
    *shared = (sim_shared){.cell_shift = __builtin_ctz(kernel->narrowest_shared_access), .barrier = SIM_TICK};
    if (!kernel->shared_variables.count && !launch->dynamic_shared_bytes)
        return;
    shared->size = sim_round_up(kernel->dynamic_shared_start + launch->dynamic_shared_bytes, SIM_CHUNK);
    shared->data = sim_allocate_aligned(shared->size);
    shared->written = sim_allocate_aligned(cell_count(shared) * sizeof *shared->written);
    shared->read = sim_allocate_aligned(cell_count(shared) * sizeof *shared->read);
    shared->log = sim_allocate_aligned(SIM_LOG_CAPACITY * sizeof *shared->log);
    shared->is_logged = sim_allocate(shared->size / SIM_CHUNK);
}

void sim_free_shared(sim_shared *shared) {
    free(shared->data);
    free(shared->written);
    free(shared->read);
    free(shared->log);
    free(shared->is_logged);
}

static void forget_log(sim_shared *shared) {
    if (shared->log_count)
        memset(shared->is_logged, 0, shared->size / SIM_CHUNK);
    shared->log_count = 0;
}

static void mark_unwritten(sim_shared *shared, sim_extent variable) {
    memset(shared->written + (variable.start >> shared->cell_shift), 0,
           (variable.size >> shared->cell_shift) * sizeof *shared->written);
}

void sim_reset_shared(sim_shared *shared, const sim_launch *launch) {
    shared->barrier = SIM_TICK;
    if (!shared->size)
        return;
    forget_log(shared);
    memset(shared->read, 0, cell_count(shared) * sizeof *shared->read);
    memset(shared->written, 0xff, cell_count(shared) * sizeof *shared->written);
    for (size_t i = 0; i < launch->kernel->shared_variables.count; i++)
        mark_unwritten(shared, launch->kernel->shared_variables.items[i]);
    mark_unwritten(shared, (sim_extent){launch->kernel->dynamic_shared_start, launch->dynamic_shared_bytes});
}

void sim_shared_barrier(sim_shared *shared, uint32_t latest_time) {
    forget_log(shared);
    shared->barrier = latest_time + SIM_TICK;
    if (shared->barrier < UINT32_MAX / 2)
        return;
    /* Time starts again before it can overflow. All that went before is equally long ago. */
    for (size_t cell = 0; cell < cell_count(shared); cell++) {
        shared->read[cell] = 0;
        if (shared->written[cell] && shared->written[cell] < SIM_IN_FLIGHT)
            shared->written[cell] = 1;
    }
    shared->barrier = SIM_TICK;
}

void sim_set_clock(sim_warp_clock *clock, uint32_t time) {
    if (clock->has_partial_syncs)
        memset(clock, 0, sizeof *clock);
    clock->now = clock->whole_sync = time;
    clock->has_accessed = false;
}

void sim_sync_lanes(sim_warp *w, const sim_instruction *in, const uint32_t *partners) {
    sim_warp_clock *clock = &w->clock;
    if (!clock->has_accessed)
        return;
    if (clock->now >= UINT32_MAX - 2 * SIM_TICK)
        sim_fault(w, in, 0, CUDA_ERROR_LAUNCH_FAILED, "the simulator cannot follow so many syncs with no barrier");
    clock->now += SIM_TICK;
    if ((partners[__builtin_ctz(w->active)] & w->present) == w->present) {
        sim_set_clock(clock, clock->now);
        return;
    }
    clock->has_partial_syncs = true;
    SIM_EACH_BIT(l, w->active) {
        clock->partial_sync[l] = clock->now;
        clock->partners[l] = partners[l];
    }
}

bool sim_happened_before(const sim_warp *w, int lane, uint32_t stamp) {
    const uint32_t other = (stamp & SIM_THREAD_BITS) - w->first_thread;
    if (stamp < w->block->shared.barrier)
        return true;
    if (stamp & SIM_MANY_WARPS || other >= SIM_LANES)
        return false;
    if (stamp < w->clock.whole_sync || (other == (uint32_t)lane && !(stamp & SIM_MANY_LANES)))
        return true;
    return stamp < w->clock.partial_sync[lane] && w->clock.partners[lane] >> other & 1;
}

uint32_t sim_merge_stamps(const sim_shared *shared, uint32_t earlier, uint32_t later, uint32_t whole_sync) {
    const uint32_t difference = (earlier ^ later) & SIM_THREAD_BITS;
    if (earlier < shared->barrier)
        return later;
    if (difference >= SIM_LANES || earlier & SIM_MANY_WARPS)
        return later | SIM_MANY_WARPS;
    return earlier >= whole_sync && (difference || earlier & SIM_MANY_LANES) ? later | SIM_MANY_LANES : later;
}

void sim_stamp_logged_reads(sim_shared *shared) {
    for (const sim_logged_read *r = shared->log; r < shared->log + shared->log_count; r++) {
        SIM_EACH_BIT(l, r->lanes) {
            EACH_CELL(cell, shared, r->address[l], r->size) {
                shared->read[cell] = sim_merge_stamps(shared, shared->read[cell], r->stamp + l, r->whole_sync);
            }
        }
    }
    forget_log(shared);
}

/* Names an address as its kernel's author would: the offset in the nearest variable. */
static _Noreturn void fail(sim_warp *w, const sim_instruction *in, int lane, uint64_t address, CUresult result,
                           const char *what) {
    const sim_launch *launch = w->block->launch;
    sim_extent variable = {launch->kernel->dynamic_shared_start, launch->dynamic_shared_bytes};
    for (size_t i = launch->kernel->shared_variables.count; i-- > 0;)
        if (!variable.size || address + SIM_SHARED_GAP / 2 < variable.start)
            variable = launch->kernel->shared_variables.items[i];
    sim_fault(w, in, lane, result, "%s, at offset %" PRId64 " of a shared array of %u bytes", what,
              (int64_t)(address - variable.start), variable.size);
}

void sim_check_shared_bounds(sim_warp *w, const sim_instruction *in, int lane, uint64_t address, uint32_t size) {
    const sim_shared *shared = &w->block->shared;
    if (address % size)
        fail(w, in, lane, address, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access");
    if (address >= shared->size)
        fail(w, in, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    EACH_CELL(cell, shared, address, size) {
        if (shared->written[cell] == SIM_NO_VARIABLE)
            fail(w, in, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    }
}

static void check_order(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t stamp,
                        const char *verb) {
    if (stamp == SIM_IN_FLIGHT)
        fail(w, in, lane, address, CUDA_ERROR_LAUNCH_FAILED, "race with a cp.async that was not waited for");
    if (sim_happened_before(w, lane, stamp))
        return;
    const uint32_t other = stamp & SIM_THREAD_BITS;
    const bool is_in_warp = !(stamp & SIM_MANY_WARPS) && other - w->first_thread < SIM_LANES;
    char what[128];
    (void)snprintf(what, sizeof what, "race: thread %u%s %s this with no %s since", other,
                   stamp & (SIM_MANY_LANES | SIM_MANY_WARPS) ? " and others" : "", verb,
                   is_in_warp ? "__syncwarp" : "__syncthreads");
    fail(w, in, lane, address, CUDA_ERROR_LAUNCH_FAILED, what);
}

static void check_written(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t stamp) {
    if (!stamp)
        fail(w, in, lane, address, CUDA_ERROR_LAUNCH_FAILED,
             "read of what was never written, or is written with no barrier before this");
}

void sim_check_shared_read(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size) {
    const sim_shared *shared = &w->block->shared;
    sim_check_shared_bounds(w, in, lane, address, size);
    EACH_CELL(cell, shared, address, size) {
        check_written(w, in, lane, address, shared->written[cell]);
        check_order(w, in, lane, address, shared->written[cell], "wrote");
    }
}

void sim_check_shared_write(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size,
                            const uint8_t *value, bool is_async) {
    const sim_shared *shared = &w->block->shared;
    sim_check_shared_bounds(w, in, lane, address, size);
    /* Threads may write the same value in any order. */
    const bool is_same = memcmp(shared->data + address, value, size) == 0;
    EACH_CELL(cell, shared, address, size) {
        if (!is_same || (shared->written[cell] == SIM_IN_FLIGHT) != is_async)
            check_order(w, in, lane, address, shared->written[cell], "wrote");
        check_order(w, in, lane, address, shared->read[cell], "read");
    }
}

void sim_note_shared_atomic(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size) {
    sim_shared *shared = &w->block->shared;
    const uint32_t stamp = w->clock.now | SIM_ATOMIC | (w->first_thread + lane);
    sim_stamp_logged_reads(shared);
    w->clock.has_accessed = true;
    EACH_CELL(cell, shared, address, size) {
        const uint32_t last = shared->written[cell];
        const bool follows_atomic = last & SIM_ATOMIC && last != SIM_IN_FLIGHT;
        check_written(w, in, lane, address, last);
        check_order(w, in, lane, address, follows_atomic ? 0 : last, "wrote");
        check_order(w, in, lane, address, shared->read[cell], "read");
        shared->written[cell] = sim_merge_stamps(shared, follows_atomic ? last : 0, stamp, w->clock.whole_sync);
    }
}
