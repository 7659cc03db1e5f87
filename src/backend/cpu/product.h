/* A contraction at one step's sizes: how it is cut into tasks, and the tasks themselves.
 *
 * It runs in up to three rounds. The first packs B into panels, if several tasks need them. In the second, each
 * task computes a block of the product. If the blocks are few and the sum is long, several tasks share a block, each
 * with a part of the sum, and a third round adds the parts in order. How a sum is cut follows from the sizes
 * alone, so the number of threads never changes a bit. */
#ifndef LEHR_BACKEND_CPU_PRODUCT_H
#define LEHR_BACKEND_CPU_PRODUCT_H

#include "backend/cpu/direct_output.h"
#include "backend/cpu/isa.h"
#include "ir/link.h"
#include "kernel/kernel.h"

/* So that an f32 total has few terms, and stays accurate. */
enum { LEHR_ROWS_PER_SLOT = 128 };
/* How many rows a chain takes at a time. Many sizes of block divide it. */
enum { LEHR_CHAIN_ROWS = 768 };

/* first, first + step, ... */
typedef struct {
    int64_t first, count, step;
} lehr_series;

/* Positions on a window's row axis that have the same terms in bounds. */
typedef struct {
    lehr_series rows, terms;
} lehr_span;

typedef struct {
    int64_t row_factor, sum_factor, shift, divisor, a_stride, extent;
    int sum_axis;
    int64_t first_used, end_of_used; /* terms outside meet only padding, for every row */
    LEHR_LIST(lehr_span) spans;
} lehr_bound_window;

typedef struct {
    int64_t extent, a_stride, b_stride;
    int64_t source_stride;     /* B's before it is packed */
    lehr_bound_window *window; /* NULL for a plain axis */
    bool ends_alone;           /* its terms are pairs, and the last has no second element */
} lehr_bound_axis;

/* Some axes, cut into pieces of consecutive positions: one position on each axis before `split`, a range on that one,
 * and all of the later ones. */
typedef struct {
    int rank, split;
    lehr_bound_axis axis[LEHR_MAX_RANK];
    int64_t size;          /* positions in all */
    int64_t range, ranges; /* along the split axis */
    int64_t inner;         /* positions after it */
    int64_t pieces;
} lehr_cut;

/* An axis of A, in the copy that a task makes of it. A window has both a row axis and a summed one. */
typedef struct {
    int row, term; /* its places in the cuts, or -1 */
    int64_t source_stride, stride;
} lehr_staged_axis;

typedef enum {
    LEHR_PACK_NEVER,
    LEHR_PACK_AHEAD,   /* all of B, in a round of its own */
    LEHR_PACK_IN_TASK, /* a chunk at a time, in scratch: no other task needs it, so it need not go through memory */
} lehr_packing_time;

typedef struct {
    const lehr_isa *isa;
    lehr_reading a_reading, b_reading;
    int64_t a_start, b_start; /* in elements */
    lehr_cut rows, sum;

    int64_t columns, source_column_stride;
    int vectors;
    int64_t width, panels, panel_stride; /* of B as the tile reads it */
    bool uses_dots;                      /* its vectors run along the sum, and nothing is packed */
    lehr_packing_time packs;
    bool packs_a;    /* a chunk at a time, in scratch */
    int64_t batches; /* how many different matrices B holds */
    int64_t panels_per_pack, pack_pieces, pack_tasks;
    int pack_axis; /* of the sum, along which those pieces are cut */

    /* An A that does not lie in memory as words is converted into scratch: the part that a block meets in a chunk. */
    bool stages_a;
    int staged_rank;
    lehr_staged_axis staged[2 * LEHR_MAX_RANK]; /* innermost first */

    int64_t panels_per_block, column_blocks, blocks;
    bool is_direct;                     /* the blocks are computed where they are to end up */
    int64_t block_stride, block_floats; /* there, or in scratch */
    int64_t parts;                      /* into which each block's sum is split */
    bool is_in_memory;                  /* the blocks are computed ahead of the last round, and kept in shared memory */
    int64_t slices;                     /* of rows, in which such a block is finished */

    int64_t packed_floats, chunk_floats, staged_floats, a_floats, shared_bytes, thread_bytes;
} lehr_product;

typedef struct {
    const lehr_isa *isa;
    int threads;
    const lehr_direct_output *direct;
    bool is_member,
        is_tail; /* of a chain that is in use, whose passes must then hold whole pieces of the rows, or of the sum */
} lehr_product_setting;

/* Use it within lehr_protect. */
lehr_product lehr_plan_product(const lehr_kernel *k, const lehr_sizes *sizes, const int64_t *symbols,
                               const lehr_product_setting *setting, lehr_arena *arena);

/* Two steps of that plan. The first needs bound axes, and the second needs the cuts. */
void lehr_choose_words(lehr_product *p);
void lehr_plan_staging(lehr_product *p);

static inline int64_t lehr_terms_per_word(const lehr_product *p) { return p->a_reading.pairs ? 2 : 1; }

typedef struct {
    const void *a, *b;
    float *direct;
    float *shared; /* packed B, and then the parts */
    void *scratch; /* the thread's own */
} lehr_product_memory;

/* Packs a range of each axis of the sum, for some panels of one batch, counted through all batches. `to` is the place
 * of the first of those terms. */
void lehr_pack_terms(const lehr_product *p, const void *b, lehr_range panels, const lehr_series *terms, float *to);
/* Stages what those rows meet in those terms. Gives the offset from `to` that A's first element would have. */
int64_t lehr_stage_a(const lehr_product *p, const void *a, const lehr_series *rows, const lehr_series *terms,
                     float *to);
void lehr_pack_task(const lehr_product *p, const lehr_product_memory *m, int64_t task);

/* A block of the product, or of a plain loop. */
typedef struct {
    int64_t row_piece, column_piece;
} lehr_block_place;

/* These two compute into shared memory: one part of a split sum, or some more chunks of a whole one. */
void lehr_multiply_part(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, int64_t part);
void lehr_multiply_more(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, lehr_range chunks);
/* Computes a block, or adds up a slice of its parts, and says in `block` which it is and where it lies. */
void lehr_finish_block(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, int64_t slice,
                       lehr_block *block);

#endif
