/* Passes change a graph by building a new one from its live nodes. Use these within lehr_protect. */
#ifndef LEHR_IR_REWRITE_H
#define LEHR_IR_REWRITE_H

#include "ir/graph.h"

/* Returns the replacement for `n`, or LEHR_NO_VALUE to keep it. `n` is not in `g` yet, but its operands are. */
typedef lehr_value lehr_rule(lehr_graph *g, const lehr_node *n, void *state);

typedef enum {
    LEHR_KEEP_EQUAL_NODES, /* before autodiff, where equal values may have different gradients */
    LEHR_MERGE_EQUAL_NODES,
} lehr_merging;

void lehr_rewrite(lehr_graph *g, lehr_rule *rule, void *state, lehr_merging merging);

/* Copies the live part of `g` into `arena`, without the fields that only a recording has. */
lehr_graph lehr_graph_copy(const lehr_graph *g, lehr_arena *arena);

#endif
