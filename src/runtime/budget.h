/* The two paths of lehr_compile: without a memory budget, and with one. */
#ifndef LEHR_RUNTIME_BUDGET_H
#define LEHR_RUNTIME_BUDGET_H

#include "runtime/context.h"

/* Compiles at the graph's recompute_level, for that device, or for the eager backend if the device falls back to it. */
lehr_program *lehr_compile_on(lehr_context *context, lehr_device *device, const lehr_graph *g,
                              lehr_description *description);
lehr_program *lehr_compile_within_budget(lehr_context *context, const lehr_graph *g, lehr_description *description);

/* The bytes of the node's result at these sizes. It sets the graph's error on overflow. */
int64_t lehr_node_bytes(const lehr_graph *g, const lehr_node *n, const int64_t *symbols);

#endif
