/* The arithmetic of each node: one FLOP for each operation on floats, and two for a multiply-add. */
#ifndef LEHR_PASSES_FLOPS_H
#define LEHR_PASSES_FLOPS_H

#include "ir/graph.h"

/* By node, in the graph's arena. A routine has 0, as only its code knows. Use it within lehr_protect. */
double *lehr_count_flops(const lehr_graph *g, const int64_t *symbols);
/* In double, so that a view of any size has one. */
double lehr_elements_of(const lehr_graph *g, const lehr_node *n, const int64_t *symbols);

#endif
