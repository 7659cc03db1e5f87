/* The state of a running block: its warps and its shared memory. One serves many blocks of a launch in turn. */
#ifndef GPU_SIM_BLOCK_H
#define GPU_SIM_BLOCK_H

#include <setjmp.h>

#include "machine/global_races.h"
#include "machine/shared.h"

#define SIM_ALL_LANES UINT32_MAX
#define SIM_EACH_BIT(lane, mask)                                                                                       \
    for (uint32_t left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), true); left_ &= left_ - 1)

typedef struct sim_block sim_block;

/* Lanes that are at the same instruction. */
typedef struct {
    const sim_instruction *at;
    uint32_t lanes;
    bool is_waiting; /* for other lanes, or at a barrier */
} sim_path;

/* A cp.async that has not been waited for. */
typedef struct {
    uint32_t address[SIM_LANES], group[SIM_LANES];
    uint32_t lanes, size;
} sim_async_copy;

struct sim_warp {
    sim_block *block;
    uint32_t first_thread;
    uint32_t present, live, active; /* lanes that exist, have not ended, and run this instruction */
    sim_path paths[SIM_LANES];
    int path_count;
    sim_warp_clock clock;
    SIM_ARRAY(sim_async_copy) copies;
    uint32_t committed_groups[SIM_LANES];
    uint8_t *local; /* lane after lane */
    _Alignas(64) uint8_t registers[];
};

struct sim_block {
    const sim_launch *launch;
    uint32_t number, index[3];
    uint32_t thread_count, warp_count;
    /* With no barrier, each warp runs to its end before the next starts, so all use the first one's state. */
    sim_warp *warps[SIM_LANES];
    uint32_t (*thread_index)[3][SIM_LANES]; /* by warp, axis and lane */
    sim_shared shared;
    sim_global_history history;
    uint32_t votes; /* at bar.red, how many threads said yes */
    jmp_buf failed;
    CUresult result;
    char message[SIM_MESSAGE_SIZE];
};

sim_block *sim_new_block(const sim_launch *launch);
void sim_free_block(sim_block *block);
CUresult sim_run_block(sim_block *block, uint64_t index); /* a fault leaves its line in `message` */

/* Ends the block with a line that says where. */
_Noreturn void sim_fault(const sim_warp *w, const sim_instruction *in, int lane, CUresult result, const char *format,
                         ...) SIM_PRINTF(5);

#endif
