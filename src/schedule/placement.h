/* Puts statements into kernels, and keeps the kernels in an order in which they can run. */
#ifndef LEHR_SCHEDULE_PLACEMENT_H
#define LEHR_SCHEDULE_PLACEMENT_H

#include "kernel/kernel.h"

/* A kernel with its dependencies. Each kernel of the schedule is the first member of one of these. */
typedef struct lehr_placed lehr_placed;
typedef LEHR_LIST(lehr_placed *) lehr_placed_list;
struct lehr_placed {
    lehr_kernel kernel;
    int position;
    lehr_placed_list needs; /* kernels that must run before it */
    int search;             /* the number of the latest dependency search that visited it */
};

typedef struct {
    lehr_placed *writer; /* the latest */
    lehr_statement written_by;
    lehr_placed_list readers;
    bool needs_memory;
} lehr_buffer_use;

typedef struct {
    lehr_schedule *schedule;
    const lehr_target *target;
    lehr_arena *arena;
    LEHR_LIST(lehr_buffer_use) uses; /* by buffer */
    int searches;
    lehr_placed *latest_start, *latest_finish; /* of a transfer */
} lehr_placement;

typedef LEHR_LIST(lehr_kernel *) lehr_kernels;

lehr_buffer *lehr_new_buffer(lehr_placement *p, lehr_buffer_kind kind, lehr_dtype dtype, lehr_size count, int slot);

typedef LEHR_LIST(const lehr_expr *) lehr_loads;
lehr_loads lehr_loads_of(lehr_placement *p, const lehr_statement *s);

/* The kernels that the statement could be fused into, best first: those that write what it reads, and then those that
 * read the same buffers. */
lehr_kernels lehr_likely_kernels(lehr_placement *p, const lehr_statement *s);

/* Fuses a statement into the kernel if that is safe and saves memory traffic. It must use the kernel's loop indices. */
bool lehr_try_to_join(lehr_placement *p, lehr_kernel *k, const lehr_statement *s);

/* Starts a kernel, after all others. The contraction may be NULL. */
lehr_kernel *lehr_start_kernel(lehr_placement *p, lehr_size rows, lehr_size columns,
                               const lehr_contraction *contraction, const lehr_statement *s);

void lehr_invoke(lehr_placement *p, const lehr_invocation *invocation);
/* Adds a transfer's start and its finish, each after those of the earlier transfers. */
void lehr_place_transfer(lehr_placement *p, lehr_transfer_step step);

/* Drops the buffers whose every reader gets the value in a register. */
void lehr_finish_placement(lehr_placement *p);

/* These two reorder the finished kernels. The first puts work between the start and the finish of each transfer. */
void lehr_overlap_transfers(lehr_placement *p);
void lehr_find_chains(lehr_placement *p);

#endif
