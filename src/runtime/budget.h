/* The two ways of lehr_compile. */
#ifndef LEHR_RUNTIME_BUDGET_H
#define LEHR_RUNTIME_BUDGET_H

#include "runtime/context.h"

/* With the graph's own recompute_level, on that device or else, if it allows that, on the eager one. */
lehr_program *lehr_compile_on(lehr_context *context, lehr_device *device, const lehr_graph *g,
                              lehr_description *description);
lehr_program *lehr_compile_within_budget(lehr_context *context, const lehr_graph *g, lehr_description *description);

/* What the node's elements take at these sizes. It sets the graph's error if they are past counting. */
int64_t lehr_node_bytes(const lehr_graph *g, const lehr_node *n, const int64_t *symbols);

#endif
