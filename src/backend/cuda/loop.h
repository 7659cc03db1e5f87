/* A kernel's statements as CUDA C, in the terms of kernels/loop.cuh. Use it within lehr_protect. */
#ifndef LEHR_BACKEND_CUDA_LOOP_H
#define LEHR_BACKEND_CUDA_LOOP_H

#include "backend/cuda/emitter.h"

/* A block is `depth` teams of `lanes` threads. A lane takes `width` columns at a time, and teams take rows. */
typedef struct {
    int lanes, depth, width;
    bool sweeps_columns;      /* of a region that is wider than a team; only for a loop with no reduction */
    bool shares_serial_loops; /* instead, a block takes one row, and its teams divide each long serial reduction */
} lehr_loop_shape;

/* Writes the statements for the region `block`. Unless the kernel has whole rows or sweeps columns, that is no wider
 * than a team. In a contraction's epilogue, `row_in_kernel` turns the region's rows into the kernel's. */
void lehr_write_statements(lehr_cuda_emitter *e, const lehr_kernel *k, lehr_loop_shape shape);

/* How many slots each region fills, if the kernel reduces columns. */
static inline int lehr_slots_per_region(bool whole_rows, lehr_loop_shape shape) { return whole_rows ? shape.depth : 1; }

/* The lanes of a team that takes whole rows of that length: a power of two, up to a warp. */
int lehr_lanes_for_row(double columns);
/* Whether a block's teams may divide the terms of the statement's value among them. */
bool lehr_may_share_terms(const lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_statement *s);

typedef struct {
    lehr_size rows, columns, slots;
    bool whole_rows;
    lehr_loop_shape shape;
} lehr_loop_space;

/* A loop whose body is written, for the block `block_number` of its own. */
struct lehr_gpu_loop {
    lehr_loop_space space;
    lehr_cuda_emitter *emitter;
};

typedef LEHR_LIST(const lehr_gpu_loop *) lehr_gpu_loops;

/* How many of a launch's arguments the loop takes, if it shares one. The launch needs one more. */
int lehr_words_of_loop(const lehr_gpu_loop *loop);

/* A function that holds the code of some loops, and runs any launch of those. */
typedef struct lehr_loop_function lehr_loop_function;
typedef LEHR_LIST(lehr_loop_function *) lehr_loop_functions;

/* Gives a launch of these loops one of the functions, which may grow, or a new one. */
lehr_loop_function *lehr_choose_loop_function(lehr_gpu_compilation *c, lehr_loop_functions *all, lehr_gpu_loops loops);
/* Once every launch has its function, adds the command that runs the loops in one launch. */
void lehr_finish_loops(lehr_gpu_compilation *c, lehr_loop_function *function, lehr_gpu_loops loops);

/* Adds a statement to a loop of the backend's own, which stores the value in a new, dense buffer. */
lehr_statement lehr_store_in_scratch(lehr_gpu_compilation *c, lehr_kernel *k, const lehr_expr *value);

#endif
