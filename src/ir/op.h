/* The rules that define an op. Each op states all of them in one place, in src/ops, and the passes only read them. */
#ifndef LEHR_IR_OP_H
#define LEHR_IR_OP_H

#include "ir/type.h"

typedef struct lehr_node lehr_node;
struct lehr_expr;
struct lehr_lowering;
struct lehr_routine;
struct lehr_point;

typedef enum {
    LEHR_OP_SOURCE,    /* has no operands */
    LEHR_OP_VIEW,      /* picks elements of its one operand, and costs only an index */
    LEHR_OP_ELEMENT,   /* computes each element from a few of its operands' */
    LEHR_OP_KERNEL,    /* combines many elements, so its result is always stored */
    LEHR_OP_ROUTINE,   /* is a kernel of its own; one that has a decomposition too stays whole if the target runs it */
    LEHR_OP_TRANSFER,  /* moves elements between ranks, while other kernels run */
    LEHR_OP_COMPOSITE, /* is replaced by other ops before any backend sees it */
} lehr_op_kind;

typedef struct {
    const char *name;
    lehr_op_kind kind;
    /* Other ranks take part, so no pass may merge two such nodes, or drop or reorder one. */
    bool is_collective;
    /* Its result stays in f32 under autocast. */
    bool needs_f32;
    size_t attribute_bytes;
    /* If above 1, the attributes start with an int64_t that picks one result, and nodes that differ in nothing else are
     * computed together. */
    int results;
    const struct lehr_routine *routine; /* its code, unless the backend brings its own */

    /* Whether the node's type fits its operands and attributes. */
    bool (*verify)(lehr_graph *g, const lehr_node *n);
    /* Writes the name with the attributes. Optional. */
    void (*describe)(lehr_text *text, const lehr_graph *g, const lehr_node *n);
    /* The gradient of operand `wrt`, a float, from the result's; LEHR_NO_VALUE for none. Absent if none ever flows. */
    lehr_value (*grad)(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy);
    /* An equal and cheaper value, or LEHR_NO_VALUE. It may not change a bit of a finite result. Optional. */
    lehr_value (*simplify)(lehr_graph *g, const lehr_node *n);

    /* A composite's meaning, in other ops. */
    lehr_value (*decompose)(lehr_graph *g, const lehr_node *n);
    /* A primitive's meaning: one element, as a scalar expression. */
    const struct lehr_expr *(*lower)(struct lehr_lowering *l, const lehr_node *n, const struct lehr_point *at);

    /* The axis of an operand that an axis of the result runs along, or -1. Absent: the axis of the same number. */
    int (*source_axis)(lehr_graph *g, const lehr_node *n, int operand, int axis);
    /* Whether inlining the operand would be wasteful, since its elements are read often or out of order. Absent: no. */
    bool (*wants_stored)(lehr_graph *g, const lehr_node *n, int operand);
} lehr_op;

#endif
