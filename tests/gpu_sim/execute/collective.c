/* What threads do together: barriers, shuffles and votes. */
#include "execute/lanes.h"

typedef enum { UP, DOWN, BUTTERFLY, INDEX } shuffle_mode;

INLINE void shuffle(sim_warp *w, const sim_instruction *in, shuffle_mode mode) {
    const int first = in->result_count;
    const u32 *value = OPERAND(u32, first), *step = OPERAND(u32, first + 1), *bounds = OPERAND(u32, first + 2);
    const u32 *members = OPERAND(u32, first + 3), active = w->active;
    u32 source[SIM_LANES], is_inside[SIM_LANES], is_absent[SIM_LANES], received[SIM_LANES];
    EACH_LANE(l) {
        const s32 segment = bounds[l] >> 8 & 31, b = step[l] & 31;
        const s32 limit = (l & segment) | (bounds[l] & 31 & ~segment);
        const s32 other = mode == UP          ? l - b
                          : mode == DOWN      ? l + b
                          : mode == BUTTERFLY ? l ^ b
                                              : (l & segment) | (b & ~segment);
        is_inside[l] = predicate(mode == UP ? other >= limit : other <= limit);
        source[l] = is_inside[l] ? other : l;
        is_absent[l] = predicate(!((active & members[l]) >> source[l] & 1));
    }
    SIM_EACH_BIT(l, lanes_where(is_absent) & active) {
        sim_fault(w, in, l, CUDA_ERROR_LAUNCH_FAILED, "it reads from lane %u, which takes no part", source[l]);
    }
    EACH_LANE(l) { received[l] = value[source[l]]; }
    memcpy(OPERAND(u32, 0), received, sizeof received);
    if (in->result_count == 2)
        memcpy(OPERAND(u32, 1), is_inside, sizeof is_inside);
}

HANDLER(shuffle_up) { shuffle(w, in, UP); }
HANDLER(shuffle_down) { shuffle(w, in, DOWN); }
HANDLER(shuffle_butterfly) { shuffle(w, in, BUTTERFLY); }
HANDLER(shuffle_index) { shuffle(w, in, INDEX); }

enum { BALLOT, ANY, ALL, COUNT };

HANDLER(vote) {
    const u32 active = w->active, yes = lanes_where(OPERAND(u32, 1)) & active, *members = OPERAND(u32, 2);
    const int kind = in->variant;
    u32 *result = OPERAND(u32, 0);
    EACH_LANE(l) {
        const u32 votes = yes & members[l];
        result[l] = kind == BALLOT ? votes : predicate(kind == ANY ? votes != 0 : votes == (active & members[l]));
    }
}

HANDLER(match_any) {
    u64 values[SIM_LANES], matches[SIM_LANES] = {0};
    const u32 *members = OPERAND(u32, 2);
    widen(w, in, 1, values);
    for (int other = 0; other < SIM_LANES; other++)
        EACH_LANE(l) { matches[l] |= values[l] == values[other] ? lane_bits[other] & members[l] & w->active : 0; }
    set_result(w, in, 0, matches);
}

enum { SUM, MINIMUM, MAXIMUM };

HANDLER(reduce) {
    u64 values[SIM_LANES], totals[SIM_LANES] = {0};
    widen(w, in, 1, values);
    extend(values, in->is.type);
    SIM_EACH_BIT(l, w->active) {
        s64 total = in->variant == SUM ? 0 : (s64)values[l];
        for (u32 others = OPERAND(u32, 2)[l] & w->active; others; others &= others - 1) {
            const s64 x = (s64)values[__builtin_ctz(others)];
            total = in->variant == SUM ? total + x : in->variant == MINIMUM ? SIM_MIN(total, x) : SIM_MAX(total, x);
        }
        totals[l] = total;
    }
    set_result(w, in, 0, totals);
}

HANDLER(sync_warp) { sim_sync_lanes(w, in, OPERAND(u32, 0)); }

HANDLER(active_mask) {
    EACH_LANE(l) { OPERAND(u32, 0)[l] = w->active; }
}

/* This runs once the whole block has come. */
HANDLER(count_votes) {
    const u32 votes = w->block->votes;
    const u32 value =
        in->variant == COUNT ? votes : predicate(in->variant == ANY ? votes != 0 : votes == w->block->thread_count);
    EACH_LANE(l) { OPERAND(u32, 0)[l] = value; }
}

HANDLER(do_nothing) { (void)w, (void)in; }
HANDLER(trap) { sim_fault(w, in, __builtin_ctz(w->active), CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped"); }

// clang-format off
#define SHUFFLE(mode, handler) \
    {"shfl.sync." mode ".b32", "wp=wwww", handler, 0, SIM_COLLECTIVE}, \
    {"shfl.sync." mode ".b32", "w=wwww", handler, 0, SIM_COLLECTIVE}
// clang-format on

const sim_form FOR_ISA(sim_collective_forms)[] = {
    {"{bar,barrier}{.cta,}.sync{.aligned,}", "w", do_nothing, 0, SIM_BARRIER},
    {"bar.red.popc.u32", "w=wp", count_votes, COUNT, SIM_BARRIER},
    {"bar.red.or.pred", "p=wp", count_votes, ANY, SIM_BARRIER},
    {"bar.red.and.pred", "p=wp", count_votes, ALL, SIM_BARRIER},
    {"bar.warp.sync", "w", sync_warp, 0, SIM_COLLECTIVE},
    SHUFFLE("up", shuffle_up),
    SHUFFLE("down", shuffle_down),
    SHUFFLE("bfly", shuffle_butterfly),
    SHUFFLE("idx", shuffle_index),
    {"vote.sync.ballot.b32", "w=pw", vote, BALLOT, SIM_COLLECTIVE},
    {"vote.sync.any.pred", "p=pw", vote, ANY, SIM_COLLECTIVE},
    {"vote.sync.all.pred", "p=pw", vote, ALL, SIM_COLLECTIVE},
    {"match.any.sync.{b32,b64}", "w=xw", match_any, 0, SIM_COLLECTIVE},
    {"redux.sync.add.{s32,u32}", "w=ww", reduce, SUM, SIM_COLLECTIVE},
    {"redux.sync.min.{s32,u32}", "w=ww", reduce, MINIMUM, SIM_COLLECTIVE},
    {"redux.sync.max.{s32,u32}", "w=ww", reduce, MAXIMUM, SIM_COLLECTIVE},
    {"activemask.b32", "w=", active_mask},
    {"membar.{cta,gl,sys}", "", do_nothing},
    {"fence{.sc,.acq_rel,}.{cta,gpu,sys}", "", do_nothing},
    {"trap", "", trap},
    {"exit", "", NULL, 0, SIM_EXIT},
    {NULL},
};
