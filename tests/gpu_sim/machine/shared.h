/* Shared memory, and the record of who used it when, from which races are found.
 *
 * Memory is divided into cells as small as the kernel's narrowest access. Each cell has a stamp for its last write and
 * one for its reads. A stamp holds a time and a thread. Time moves on at each barrier, and within a warp at each
 * __syncwarp, so two accesses race unless their stamps show one of those between them. */
#ifndef GPU_SIM_SHARED_H
#define GPU_SIM_SHARED_H

#include "machine/launch.h"

/* The parts of a stamp. It is 0 where nothing has happened. */
enum {
    SIM_THREAD_BITS = 1023,
    SIM_MANY_LANES = 1 << 10, /* other lanes of the thread's warp did the same */
    SIM_MANY_WARPS = 1 << 11,
    SIM_ATOMIC = 1 << 12,
    SIM_TICK = 1 << 13,
};
#define SIM_IN_FLIGHT (UINT32_MAX - 1) /* a cp.async will write it */
#define SIM_NO_VARIABLE UINT32_MAX

typedef struct {
    uint32_t now;
    uint32_t whole_sync; /* the time after the last sync of all lanes */
    /* After that, the last sync of some lanes that each lane took part in. */
    uint32_t partial_sync[SIM_LANES], partners[SIM_LANES];
    bool has_partial_syncs, has_accessed;
} sim_warp_clock;

/* Most reads meet no write before the next barrier. So they are only logged, and reach the stamps if one comes near. */
typedef struct {
    uint32_t address[SIM_LANES];
    uint32_t lanes, size, stamp, whole_sync;
} sim_logged_read;

enum { SIM_LOG_CAPACITY = 2048, SIM_CHUNK = 64 };

typedef struct {
    uint8_t *data;
    uint32_t size;
    int cell_shift;
    uint32_t *written, *read;
    uint32_t barrier; /* the time after the last one */
    sim_logged_read *log;
    uint32_t log_count;
    uint8_t *is_logged; /* for each chunk, whether a logged read may touch it */
} sim_shared;

void sim_new_shared(sim_shared *shared, const sim_launch *launch);
void sim_free_shared(sim_shared *shared);
void sim_reset_shared(sim_shared *shared, const sim_launch *launch);
void sim_shared_barrier(sim_shared *shared, uint32_t latest_time);
void sim_set_clock(sim_warp_clock *clock, uint32_t time);
void sim_sync_lanes(sim_warp *w, const sim_instruction *in, const uint32_t *partners);

bool sim_happened_before(const sim_warp *w, int lane, uint32_t stamp);
/* The stamp for two accesses that do not race with each other, such as reads. */
uint32_t sim_merge_stamps(const sim_shared *shared, uint32_t earlier, uint32_t later, uint32_t whole_sync);

/* The exact checks, for what the quick ones in execute/ cannot clear. Each ends the block if it finds a fault. */
void sim_check_shared_bounds(sim_warp *w, const sim_instruction *in, int lane, uint64_t address, uint32_t size);
void sim_check_shared_read(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size);
void sim_check_shared_write(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size,
                            const uint8_t *value, bool is_async);
void sim_note_shared_atomic(sim_warp *w, const sim_instruction *in, int lane, uint32_t address, uint32_t size);
void sim_stamp_logged_reads(sim_shared *shared);

#endif
