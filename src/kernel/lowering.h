/* From nodes to scalar expressions. A stored node becomes a load; any other is inlined through its op's rule. */
#ifndef LEHR_KERNEL_LOWERING_H
#define LEHR_KERNEL_LOWERING_H

#include "kernel/buffer.h"
#include "kernel/expr.h"

/* An element of a value. Wherever the guard holds, each index is within its axis. */
typedef struct lehr_point {
    lehr_size index[LEHR_MAX_RANK];
    const lehr_expr *guard; /* NULL: everywhere */
    int64_t serial_loops;   /* how many serial loops enclose it */
} lehr_point;

/* A permutation of a value's axes, from the outermost in memory to the innermost. */
typedef struct {
    int8_t axis[LEHR_MAX_RANK];
} lehr_layout;

lehr_layout lehr_row_major(void);
/* The innermost axis whose size is not 1, or -1. */
int lehr_innermost_axis(const lehr_type *type, const lehr_layout *layout);
/* An element's offset in a dense buffer. */
lehr_size lehr_offset(lehr_sizes *s, const lehr_type *type, const lehr_layout *layout, const lehr_point *at);
/* The inverse of lehr_offset for some of the axes: sets their indices from a position among only those axes. */
void lehr_unravel(lehr_sizes *s, const lehr_type *type, const lehr_layout *layout, lehr_axes axes, lehr_size position,
                  lehr_point *at);

typedef struct {
    lehr_buffer *buffer; /* NULL for a node that is not stored */
    lehr_layout layout;
} lehr_storage;

typedef struct lehr_lowering {
    lehr_graph *g;
    lehr_exprs *exprs;
    lehr_storage *storage; /* by node */
    lehr_map known;        /* a cache of the expressions of inlined nodes */
} lehr_lowering;

const lehr_expr *lehr_element(lehr_lowering *l, const lehr_node *n, const lehr_point *at);

/* One term of a reduction. `counter` has an index for each reduced axis. The rule may change `at`. */
typedef const lehr_expr *lehr_term_rule(lehr_lowering *l, const lehr_size *counter, lehr_point *at, const void *user);

typedef struct {
    lehr_function function;
    int rank;
    lehr_size extent[LEHR_MAX_RANK]; /* outermost first */
    lehr_term_rule *term;
    const void *user;
} lehr_serial_reduction;

/* Combines the terms one after another: in loops, or unrolled if there are few. */
const lehr_expr *lehr_reduce_serially(lehr_lowering *l, const lehr_serial_reduction *r, const lehr_point *at);

#endif
