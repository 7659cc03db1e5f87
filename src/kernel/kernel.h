/* The kernel IR: a step as a list of kernels over buffers.
 *
 * Every kernel is a loop over rows and columns. Tasks take blocks of it, and columns are vectorised. Its statements run
 * in stages: an odd stage is one sweep along the row, and an even stage runs once for the row, between sweeps. A kernel
 * with a contraction runs its loop on each block of the product, while that is still in cache. */
#ifndef LEHR_KERNEL_KERNEL_H
#define LEHR_KERNEL_KERNEL_H

#include "kernel/buffer.h"
#include "kernel/expr.h"

typedef enum {
    LEHR_STORE,      /* buffer[index] = value, in each row and column */
    LEHR_ROW_STORE,  /* the same, once in each row */
    LEHR_ROW_REDUCE, /* buffer[index] = the row's values, combined by function */
    /* buffer[slot, column] = the partial result of a block of rows; a later kernel combines the slots */
    LEHR_COLUMN_REDUCE,
    LEHR_SCATTER_ADD, /* buffer[index] += value, where the guard holds */
} lehr_statement_kind;

typedef struct {
    lehr_statement_kind kind;
    lehr_function function;
    int stage;
    lehr_buffer *buffer;
    lehr_size index;
    const lehr_expr *value, *guard;
    const lehr_node *node;        /* what it computes */
    const lehr_buffer *waits_for; /* the statement runs after the writer of this buffer; may be NULL */
} lehr_statement;

/* An axis of a contraction, with the strides of both operands along it. A's is 0 on the two axes of a window. */
typedef struct {
    lehr_size extent, a_stride, b_stride;
} lehr_product_axis;

/* An axis of A that is read at (row_factor * row + sum_factor * k + shift) / divisor, for a position `row` on one row
 * axis and `k` on one summed axis. Terms for which that is not whole, or not in [0, extent), are left out. */
typedef struct {
    int row_axis, sum_axis;
    int64_t row_factor, sum_factor, shift, divisor;
    lehr_size extent, a_stride;
} lehr_product_window;

/* product[row, column] = sum over k of A[row, k] * B[row, k, column], in f32. B varies only along rows that are
 * batches. */
typedef struct {
    lehr_buffer *a, *b;
    lehr_dtype dtype; /* of the factors; an element of a buffer with another dtype is converted to it */
    lehr_size a_start, b_start, b_column_stride;
    int row_rank, sum_rank, window_count;
    lehr_product_axis row[LEHR_MAX_RANK], sum[LEHR_MAX_RANK]; /* outermost first */
    lehr_product_window window[LEHR_MAX_RANK];
} lehr_contraction;

/* A strided view of a buffer. */
typedef struct {
    lehr_buffer *buffer;
    lehr_type type;
    lehr_size start, stride[LEHR_MAX_RANK];
} lehr_strided;

/* A call of a routine, with symbolic sizes. An unused result has no buffer. */
typedef struct {
    const lehr_node *node; /* of one of the results */
    int operand_count, result_count;
    lehr_strided *arrays; /* the operands, and then the results */
} lehr_invocation;

/* The start or the finish of a transfer between ranks. Its buffers are in use from the start to the finish. */
typedef struct {
    const lehr_node *node;
    bool starts;
    lehr_buffer *whole, *result;
    LEHR_LIST(lehr_buffer *) sources; /* the parts of the whole that this rank fills in */
} lehr_transfer_step;

typedef enum {
    LEHR_KERNEL_LOOP,
    LEHR_KERNEL_CONTRACTION, /* whose loop is its epilogue */
    LEHR_KERNEL_ROUTINE,
    LEHR_KERNEL_TRANSFER,
} lehr_kernel_kind;

typedef struct {
    lehr_kernel_kind kind;
    union {
        const lehr_contraction *contraction;
        const lehr_invocation *invocation;
        const lehr_transfer_step *transfer;
    };
    /* The loop. A routine and a transfer have no statements. */
    lehr_size rows, columns;
    LEHR_LIST(lehr_statement) statements;
    lehr_size slots; /* with column reductions, the number of partial results: a symbol that the backend sets; else 0 */
    bool sums_columns; /* a column reduction is a sum, so the grouping of rows into slots affects rounding */
    bool whole_rows, whole_columns; /* a task must take whole rows, or whole columns */
    int chain, sums_chain;          /* the chain of which it is a member, or a tail; see schedule/chain.c. 0 for none */
} lehr_kernel;

static inline bool lehr_is_contraction(const lehr_kernel *k) { return k->kind == LEHR_KERNEL_CONTRACTION; }
static inline bool lehr_is_routine(const lehr_kernel *k) { return k->kind == LEHR_KERNEL_ROUTINE; }
static inline bool lehr_is_transfer(const lehr_kernel *k) { return k->kind == LEHR_KERNEL_TRANSFER; }

typedef struct {
    LEHR_LIST(lehr_kernel *) kernels; /* in the order that they run */
    LEHR_LIST(lehr_buffer *) buffers; /* by id */
    lehr_exprs exprs;
} lehr_schedule;

/* Visits each expression that the statement needs and that has no mark in `seen`. */
void lehr_statement_walk(const lehr_exprs *x, const lehr_statement *s, lehr_map *seen, lehr_expr_visitor *visit,
                         void *user);

/* "conv2: contract, add, reduce" */
const char *lehr_kernel_name(const lehr_kernel *k, lehr_arena *arena);
const char *lehr_schedule_text(const lehr_schedule *schedule, lehr_arena *arena);

#endif
