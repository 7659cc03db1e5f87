/* Runs a warp's lanes in lockstep. Where they branch apart, those furthest behind go first, until they meet again. */
#include "execute/lanes.h"

static void add_path(sim_warp *w, const sim_instruction *at, u32 lanes, bool is_waiting) {
    for (int i = 0; i < w->path_count; i++) {
        if (w->paths[i].at == at) {
            w->paths[i] = (sim_path){at, lanes | w->paths[i].lanes, false};
            return;
        }
    }
    if (lanes)
        w->paths[w->path_count++] = (sim_path){at, lanes, is_waiting};
}

static void restore_inactive(sim_warp *w, const sim_instruction *in, int i, const void *saved) {
    const u32 active = w->active;
    u32 *narrow = OPERAND(u32, i);
    u64 *wide = OPERAND(u64, i);
    if (IS_WIDE(i))
        EACH_LANE(l) { wide[l] = active & lane_bits[l] ? wide[l] : ((const u64 *)saved)[l]; }
    else
        EACH_LANE(l) { narrow[l] = active & lane_bits[l] ? narrow[l] : ((const u32 *)saved)[l]; }
}

static void run_on_lanes(sim_warp *w, const sim_instruction *in, u32 active) {
    _Alignas(64) u64 saved[SIM_MAX_RESULTS][SIM_LANES];
    const int results = active == w->live ? 0 : in->result_count;
    w->active = active;
    for (int i = 0; i < results; i++) {
        if (IS_WIDE(i))
            memcpy(saved[i], OPERAND(u8, i), SIM_WIDE_BYTES);
        else
            memcpy(saved[i], OPERAND(u8, i), SIM_NARROW_BYTES);
    }
    in->run(w, in);
    for (int i = 0; i < results; i++)
        restore_inactive(w, in, i, saved[i]);
}

static u32 awaited_lanes(const sim_warp *w, const sim_instruction *in, u32 active) {
    if (in->flow != SIM_COLLECTIVE)
        return in->flow == SIM_PLAIN ? 0 : w->present;
    const u32 *members = OPERAND(u32, in->operand_count - 1);
    u32 awaited = 0, left_out = 0;
    for (int l = 0; l < SIM_LANES; l++) {
        awaited |= members[l] & predicate(active & lane_bits[l]);
        left_out |= ~members[l] & active & lane_bits[l];
    }
    if (left_out)
        sim_fault(w, in, __builtin_ctz(left_out), CUDA_ERROR_ILLEGAL_INSTRUCTION, "its mask leaves the thread out");
    return awaited & w->present;
}

/* Runs some lanes until they end, must wait, branch away from others, or come to the instruction `meeting`. */
static void follow_path(sim_warp *w, const sim_instruction *in, u32 lanes, const sim_instruction *meeting) {
    const sim_instruction *const code = w->block->launch->kernel->code.items;
    for (;;) {
        if (lanes == w->live) {
            w->active = lanes;
            for (; in->is_straight; in++)
                in->run(w, in);
        } else if (in == meeting) {
            add_path(w, in, lanes, false);
            return;
        }
        u32 active = lanes;
        if (in->guard)
            active &= lanes_where((const u32 *)(w->registers + in->guard)) ^ predicate(in->guard_is_negated);
        if (!active) {
            in++;
            continue;
        }
        switch (in->flow) {
        case SIM_PLAIN:
        case SIM_COLLECTIVE:
        case SIM_WHOLE_WARP:
        case SIM_BARRIER:
            if (in->flow == SIM_BARRIER || awaited_lanes(w, in, active) & ~active) {
                add_path(w, in, active, true);
                add_path(w, in + 1, lanes & ~active, false);
                return;
            }
            run_on_lanes(w, in++, active);
            break;
        case SIM_BRANCH:
            if (active != w->live) {
                add_path(w, code + in->target, active, false);
                add_path(w, in + 1, lanes & ~active, false);
                return;
            }
            in = code + in->target;
            break;
        case SIM_EXIT:
            w->live &= ~active;
            add_path(w, in + 1, lanes & ~active, false);
            return;
        }
    }
}

/* No lane can go on. That is right only if all stand at one barrier, or all have ended. */
static void check_standstill(const sim_warp *w) {
    for (const sim_path *path = w->paths; path < w->paths + w->path_count; path++) {
        const u32 missing = awaited_lanes(w, path->at, path->lanes) & ~path->lanes;
        if (missing)
            sim_fault(w, path->at, __builtin_ctz(path->lanes), CUDA_ERROR_LAUNCH_FAILED,
                      "thread %u never reaches this %s: it %s", w->first_thread + __builtin_ctz(missing),
                      path->at->flow == SIM_BARRIER ? "barrier" : "instruction of the warp",
                      w->live & missing & -missing ? "waits elsewhere" : "has returned");
    }
}

static void run_warp(sim_warp *w) {
    for (;;) {
        sim_path *first = NULL;
        for (sim_path *path = w->paths; path < w->paths + w->path_count; path++)
            if (!path->is_waiting && (!first || path->at < first->at))
                first = path;
        if (!first)
            break;
        const sim_path taken = *first;
        *first = w->paths[--w->path_count];
        const sim_instruction *meeting = NULL;
        for (const sim_path *path = w->paths; path < w->paths + w->path_count; path++)
            if (path->at > taken.at && (!meeting || path->at < meeting))
                meeting = path->at;
        follow_path(w, taken.at, taken.lanes, meeting);
    }
    check_standstill(w);
}

const sim_interpreter FOR_ISA(sim_interpreter) = {
    .tables = {FOR_ISA(sim_integer_forms), FOR_ISA(sim_float_forms), FOR_ISA(sim_memory_forms),
               FOR_ISA(sim_conversion_forms), FOR_ISA(sim_collective_forms), FOR_ISA(sim_matrix_forms),
               FOR_ISA(sim_atomic_forms)},
    .run_modified = FOR_ISA(sim_run_modified),
    .run_warp = run_warp,
};
