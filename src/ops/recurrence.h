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
enum { LEHR_MOST_SWEPT_ROWS = 32 /* samples that one task takes through all steps */ };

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

/* In plain C, for f32 and f64 on any backend. The CPU has a faster one for f32. */
extern const lehr_routine lehr_portable_recurrence;

#endif
