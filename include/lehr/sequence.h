/* Ops that run along a sequence: scans, recurrent layers and CTC. Each is compiled once for all lengths. */
#ifndef LEHR_SEQUENCE_H
#define LEHR_SEQUENCE_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Scans. lehr_cumsum is in ops.h. */

/* y[0] = b[0], and y[t] = a[t] * y[t - 1] + b[t] along the axis, as in a state-space model. The floats a and b
 * broadcast, and the running value is an f64. */
lehr_value lehr_linear_scan(lehr_graph *g, lehr_value a, lehr_value b, int axis);
/* These two take floats. */
lehr_value lehr_cumprod(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_logcumsumexp(lehr_graph *g, lehr_value x, int axis);
/* The running extreme, and its position: that of the last among equal elements, or of the last NaN. */
lehr_value lehr_cummax(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_cummin(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_argcummax(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_argcummin(lehr_graph *g, lehr_value x, int axis);

/* Recurrent layers. They have a first gradient only. */

/* An LSTM has 4 gates and 2 states, h and c. A GRU has 3 gates and the state h, and the others 1 gate and h. */
typedef enum { LEHR_CELL_LSTM, LEHR_CELL_GRU, LEHR_CELL_TANH, LEHR_CELL_RELU } lehr_cell;

typedef struct {
    lehr_value bias;    /* PyTorch's bias_hh; default zeros */
    lehr_value initial; /* [states, N, H]; default zeros */
    lehr_cell cell;
    bool reverse; /* runs from the last step to the first */
} lehr_recurrence_options;

/* One direction of one layer. `inputs` is [T, N, gates * H], as lehr_linear makes it with weight_ih and bias_ih, and
 * `weight` is weight_hh. The result is [states, T + 1, N, H]: the initial states and then those after each step, or in
 * reverse those after each step and then the initial ones. */
lehr_value lehr_recurrence(lehr_graph *g, lehr_value inputs, lehr_value weight, const lehr_recurrence_options *options);

typedef struct {
    int64_t num_layers; /* default 1 */
    double dropout;     /* between the layers, in training */
    bool bidirectional;
    bool batch_first; /* x is [N, T, inputs], and otherwise [T, N, inputs] */
    bool no_bias;
} lehr_recurrent_options;

/* lehr_call starts from states of zeros, and gives the last layer's h at each step, for both directions side by side.
 */
lehr_module *lehr_nn_lstm(lehr_context *context, int64_t inputs, int64_t hidden, const lehr_recurrent_options *options);
lehr_module *lehr_nn_gru(lehr_context *context, int64_t inputs, int64_t hidden, const lehr_recurrent_options *options);

/* Connectionist temporal classification. */

typedef struct {
    int64_t blank;
    lehr_reduction reduction; /* the mean first divides each sample's loss by the length of its target */
    bool zero_infinity;       /* a target that is too long for its input costs 0, and not infinity */
} lehr_ctc_options;

/* log_probs is [T, N, classes], `targets` [N, S], and each length [N]. Targets past their length may be anything. It
 * has a first gradient only. */
lehr_value lehr_ctc_loss(lehr_graph *g, lehr_value log_probs, lehr_value targets, lehr_value input_lengths,
                         lehr_value target_lengths, const lehr_ctc_options *options);

#ifdef __cplusplus
}
#endif
#endif
