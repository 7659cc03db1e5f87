/* Runs a block: each warp in turn as far as it can go, and then the barrier at which they all stand. */
#include "machine/block.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptx/forms.h"

void sim_fault(const sim_warp *w, const sim_instruction *in, int lane, CUresult result, const char *format, ...) {
    sim_block *block = w->block;
    char what[SIM_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    (void)snprintf(block->message, sizeof block->message,
                   "kernel %s, block (%u, %u, %u), thread %u, `%s` on PTX line %d: %s", block->launch->kernel->name,
                   block->index[0], block->index[1], block->index[2], w->first_thread + lane, in->mnemonic, in->line,
                   what);
    block->result = result;
    longjmp(block->failed, 1);
}

static void fill(sim_warp *w, const sim_preset *preset, uint64_t value) {
    uint64_t *wide = (uint64_t *)(w->registers + preset->place);
    uint32_t *narrow = (uint32_t *)wide;
    if (preset->is_wide)
        for (int l = 0; l < SIM_LANES; l++)
            wide[l] = value;
    else
        for (int l = 0; l < SIM_LANES; l++)
            narrow[l] = value;
}

static void set_preset(sim_warp *w, const sim_preset *preset) {
    const sim_block *block = w->block;
    uint32_t *lanes = (uint32_t *)(w->registers + preset->place);
    switch (preset->source) {
    case SIM_CONSTANT:
        fill(w, preset, preset->value);
        break;
    case SIM_BLOCK_SIZE:
        fill(w, preset, block->launch->block[preset->value]);
        break;
    case SIM_GRID_SIZE:
        fill(w, preset, block->launch->grid[preset->value]);
        break;
    case SIM_BLOCK_INDEX:
        fill(w, preset, block->index[preset->value]);
        break;
    case SIM_WARP_INDEX:
        fill(w, preset, w->first_thread / SIM_LANES);
        break;
    case SIM_THREAD_INDEX:
        memcpy(lanes, block->thread_index[w->first_thread / SIM_LANES][preset->value], SIM_NARROW_BYTES);
        break;
    case SIM_LANE_INDEX:
    case SIM_LANES_BELOW:
        for (uint32_t l = 0; l < SIM_LANES; l++)
            lanes[l] = preset->source == SIM_LANE_INDEX ? l : (1U << l) - 1;
        break;
    }
}

static sim_warp *new_warp(sim_block *block) {
    const sim_kernel *kernel = block->launch->kernel;
    sim_warp *w = sim_allocate_aligned(sizeof *w + kernel->register_bytes);
    memset(w, 0, sizeof *w + kernel->register_bytes);
    w->block = block;
    w->local = sim_allocate_aligned((size_t)SIM_LANES * kernel->local_bytes);
    for (size_t i = 0; i < kernel->launch_presets.count; i++)
        set_preset(w, &kernel->launch_presets.items[i]);
    return w;
}

sim_block *sim_new_block(const sim_launch *launch) {
    sim_block *block = sim_allocate(sizeof *block);
    const uint32_t *size = launch->block;
    block->launch = launch;
    block->thread_count = size[0] * size[1] * size[2];
    block->warp_count = (block->thread_count + SIM_LANES - 1) / SIM_LANES;
    block->thread_index = sim_allocate(block->warp_count * sizeof *block->thread_index);
    for (uint32_t t = 0; t < block->thread_count; t++) {
        const uint32_t index[3] = {t % size[0], t / size[0] % size[1], t / size[0] / size[1]};
        for (int axis = 0; axis < 3; axis++)
            block->thread_index[t / SIM_LANES][axis][t % SIM_LANES] = index[axis];
    }
    for (uint32_t i = 0; i < (launch->kernel->has_barrier ? block->warp_count : 1); i++)
        block->warps[i] = new_warp(block);
    sim_new_shared(&block->shared, launch);
    return block;
}

void sim_free_block(sim_block *block) {
    for (int i = 0; i < SIM_LANES && block->warps[i]; i++) {
        free(block->warps[i]->copies.items);
        free(block->warps[i]->local);
        free(block->warps[i]);
    }
    sim_free_shared(&block->shared);
    free(block->thread_index);
    free(block);
}

static void start_warp(sim_warp *w, uint32_t index) {
    const sim_kernel *kernel = w->block->launch->kernel;
    w->first_thread = index * SIM_LANES;
    const uint32_t threads = w->block->thread_count - w->first_thread;
    w->present = w->live = threads >= SIM_LANES ? SIM_ALL_LANES : (1U << threads) - 1;
    w->paths[0] = (sim_path){kernel->code.items, w->present, false};
    w->path_count = 1;
    w->copies.count = 0;
    sim_set_clock(&w->clock, w->block->shared.barrier);
    memset(w->local, 0xff, (size_t)SIM_LANES * kernel->local_bytes); /* what was never written reads as NaN */
    for (size_t i = 0; i < kernel->warp_presets.count; i++)
        set_preset(w, &kernel->warp_presets.items[i]);
}

/* Returns the barrier at which all threads stand, or null if all have ended. */
static const sim_instruction *common_barrier(const sim_block *block) {
    const sim_warp *waiting = NULL;
    for (uint32_t i = 0; i < block->warp_count && !waiting; i++)
        waiting = block->warps[i]->path_count ? block->warps[i] : NULL;
    if (!waiting)
        return NULL;
    const sim_instruction *barrier = waiting->paths[0].at;
    for (uint32_t i = 0; i < block->warp_count; i++) {
        const sim_warp *w = block->warps[i];
        if (!w->path_count || w->paths[0].at != barrier)
            sim_fault(waiting, barrier, 0, CUDA_ERROR_LAUNCH_FAILED, "thread %u never reaches this barrier: it %s",
                      w->first_thread, w->path_count ? "waits at another" : "has returned");
    }
    return barrier;
}

static void pass_barrier(sim_block *block, const sim_instruction *barrier) {
    uint32_t latest = 0;
    block->votes = 0;
    for (uint32_t i = 0; i < block->warp_count; i++) {
        const sim_warp *w = block->warps[i];
        const uint32_t *votes = (const uint32_t *)(w->registers + barrier->operand[2]);
        latest = SIM_MAX(latest, w->clock.now);
        SIM_EACH_BIT(l, barrier->result_count ? w->present : 0) { block->votes += votes[l] != 0; }
    }
    sim_shared_barrier(&block->shared, latest);
    for (uint32_t i = 0; i < block->warp_count; i++) {
        sim_warp *w = block->warps[i];
        sim_set_clock(&w->clock, block->shared.barrier);
        barrier->run(w, barrier);
        w->paths[0] = (sim_path){barrier + 1, w->present, false};
    }
}

static void run_warps(sim_block *block) {
    void (*const run_warp)(sim_warp *) = sim_host_interpreter()->run_warp;
    const bool has_barrier = block->launch->kernel->has_barrier;
    for (uint32_t i = 0; i < block->warp_count; i++) {
        sim_warp *w = block->warps[has_barrier ? i : 0];
        start_warp(w, i);
        run_warp(w);
    }
    for (const sim_instruction *barrier; has_barrier && (barrier = common_barrier(block));) {
        pass_barrier(block, barrier);
        for (uint32_t i = 0; i < block->warp_count; i++)
            run_warp(block->warps[i]);
    }
}

CUresult sim_run_block(sim_block *block, uint64_t index) {
    const uint32_t *grid = block->launch->grid;
    block->number = (uint32_t)index;
    block->index[0] = index % grid[0];
    block->index[1] = index / grid[0] % grid[1];
    block->index[2] = index / grid[0] / grid[1];
    sim_reset_shared(&block->shared, block->launch);
    if (setjmp(block->failed))
        return block->result;
    run_warps(block);
    return CUDA_SUCCESS;
}
