/* A node that needs a loop statement. Its indices are built only once the kernel that it joins is known. */
#ifndef LEHR_SCHEDULE_PENDING_STATEMENT_H
#define LEHR_SCHEDULE_PENDING_STATEMENT_H

#include "kernel/lowering.h"
#include "schedule/placement.h"

typedef struct {
    lehr_graph *g;
    lehr_lowering lowering;
    lehr_placement placement;
    int column_reductions;
    /* By node: */
    bool *is_assigned;
    const lehr_node **overwritten; /* the input that an all_gather fills in place */
    bool *is_gathered;             /* whether it is such an input */

    lehr_map results; /* the nodes of each invocation */
} lehr_fuser;

typedef struct lehr_pending_statement lehr_pending_statement;
struct lehr_pending_statement {
    lehr_statement statement; /* without its index, value and guard */
    const lehr_node *domain;  /* the loops run over its elements, in its layout */
    lehr_axes row_axes;       /* may be rows; an axis that is neither a row nor a column is reduced serially */
    lehr_axes column_axes;    /* may be columns, as far as they are innermost */
    void (*write)(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at, lehr_axes serial,
                  lehr_statement *s);
    lehr_layout target; /* of the statement's buffer */
    lehr_buffer *source;
    lehr_size start; /* of an assignment, in its buffer */
    lehr_size slots;
};

static inline const lehr_layout *lehr_layout_of(const lehr_fuser *f, const lehr_node *n) {
    return &f->lowering.storage[n->id].layout;
}

/* A statement that writes the elements of `n` to the buffer. They are computed inline unless `n` is stored. */
lehr_pending_statement lehr_pending_copy(lehr_fuser *f, const lehr_node *n, lehr_buffer *buffer);
/* Overwrites an input's buffer with a stored value, if the gate is open. */
lehr_pending_statement lehr_pending_assignment(lehr_fuser *f, const lehr_node *value, lehr_buffer *buffer);

/* Finds inputs that are overwritten by the whole result of an all_gather, and are not read after it. The gather then
 * fills them in place, and the assignment writes only this rank's shard. */
void lehr_gather_in_place(lehr_fuser *f, const bool *gate_needs);
void lehr_fuse_transfer(lehr_fuser *f, const lehr_node *n);

/* Writes the statement into a kernel that covers the same elements, if it can join one, and else into a new one. */
lehr_kernel *lehr_place_statement(lehr_fuser *f, const lehr_pending_statement *pending);
/* Always starts a new kernel, with the contraction if that is not NULL. Also gives the axes that form its columns. */
lehr_kernel *lehr_place_statement_alone(lehr_fuser *f, const lehr_pending_statement *pending,
                                        const lehr_contraction *contraction, lehr_axes *column_axes);

#endif
