/* A recurrent layer's loop over time. Its input products and its weight's gradient are ordinary contractions. */
#ifndef LEHR_OPS_RECURRENCE_H
#define LEHR_OPS_RECURRENCE_H

#include <lehr/sequence.h>

#include "kernel/routine.h"
#include "ops/ops.h"

/* Forward: inputs [T, N, gates H], weight [gates H, H], bias [gates H] and initial [states, N, H] give the tape
 * [planes, T + 1, N, H]. Its first planes are the states, and the others what backward needs of each step: an LSTM's
 * four gates, or a GRU's r, z, n and the hidden state's part of n.
 *
 * Backward: the states' gradient, the weight and the tape give [T + 1, N, parts H]. A step has the gradient of each
 * gate's sum from the hidden state, and for a GRU also that of n's sum from the input. The last row has the initial
 * states'. */
extern const lehr_op lehr_op_recurrence, lehr_op_recurrence_backward;

enum { LEHR_RECURRENT_INPUTS, LEHR_RECURRENT_WEIGHT, LEHR_RECURRENT_BIAS, LEHR_RECURRENT_INITIAL };
enum { LEHR_RECURRENT_DY, LEHR_RECURRENT_TAPE = 2 };
/* A task has up to the first number of samples, and room for a multiple of the second. */
enum { LEHR_MOST_SWEPT_ROWS = 32, LEHR_SWEPT_TILE_ROWS = 4 };

typedef struct {
    lehr_cell cell;
    int reverse;
} lehr_recurrence_attributes;

typedef struct {
    int gates, states, planes, parts;
} lehr_cell_counts;

static inline lehr_cell_counts lehr_counts_of(lehr_cell cell) {
    static const lehr_cell_counts lstm = {4, 2, 6, 4}, gru = {3, 1, 5, 4}, plain = {1, 1, 1, 1};
    return cell == LEHR_CELL_LSTM ? lstm : cell == LEHR_CELL_GRU ? gru : plain;
}

/* Each task of a sweep has a block of the samples and of the hidden features. */
typedef struct {
    int64_t rows, row_blocks;
    int64_t column_blocks; /* if there are several, each step is a round, since it needs all of the last one's state */
} lehr_sweep_split;

lehr_sweep_split lehr_split_sweep(int64_t samples, int64_t weights, int64_t most_column_blocks, int threads);

/* Copies some columns of the weight into panels, each [terms, width]. The last is filled up with zeros. */
typedef struct {
    const lehr_routine_array *weight;
    int64_t start, terms, term_stride, columns, column_stride;
    void *panels;
    int64_t panel_stride;
} lehr_sweep_packing;

/* Some rows of `a` times panels that follow one another. Each width of the columns has a group of panels. */
typedef struct {
    const lehr_routine_array *a;
    int64_t start, stride, rows, terms, columns, group_panels;
    const void *panels;
    void *products;
    int64_t product_stride;
} lehr_sweep_product;

/* In plain C, for f32 and f64 on any backend. The CPU has a faster one for f32. */
extern const lehr_routine lehr_portable_recurrence;

#endif
