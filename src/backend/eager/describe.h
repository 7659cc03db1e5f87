/* Tells lehr_explain about an eager program, where each op that computes is a kernel. */
#ifndef LEHR_BACKEND_EAGER_DESCRIBE_H
#define LEHR_BACKEND_EAGER_DESCRIBE_H

#include "ir/description.h"
#include "ir/graph.h"

/* Sources and views count with the kernel that follows them. */
static inline bool lehr_is_eager_kernel(const lehr_node *n) {
    return n->op->kind != LEHR_OP_SOURCE && n->op->kind != LEHR_OP_VIEW;
}

/* `last_reader` is by node. Use it within lehr_protect. */
void lehr_eager_describe(const lehr_graph *g, const int *last_reader, lehr_description *description);

#endif
