/* The arithmetic of each node: one FLOP for each operation on floats, and two for a multiply-add. */
#ifndef LEHR_PASSES_FLOPS_H
#define LEHR_PASSES_FLOPS_H

#include "ir/graph.h"

/* Indexed by node, in the graph's arena. A routine counts 0, since it reports its own. Use it within lehr_protect. */
double *lehr_count_flops(const lehr_graph *g, const int64_t *symbols);
/* The node's element count, as a double so that it cannot overflow. */
double lehr_elements_of(const lehr_graph *g, const lehr_node *n, const int64_t *symbols);

#endif
