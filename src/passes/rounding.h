/* Chooses the values that are rounded to 16 bits. All others are computed, and if need be stored, in f32. */
#ifndef LEHR_PASSES_ROUNDING_H
#define LEHR_PASSES_ROUNDING_H

#include "ir/graph.h"

/* For each node, the 16-bit dtype that all of its readers see it rounded to, or LEHR_F32 if it is not rounded. */
const lehr_dtype *lehr_choose_rounding(lehr_graph *g);

/* The 16-bit dtype in which a contraction or an attention multiplies, or LEHR_F32 if it does not. */
lehr_dtype lehr_factor_dtype(lehr_graph *g, const lehr_node *n);
/* Whether the operand is one of those that it multiplies. */
bool lehr_is_factor(const lehr_node *n, int operand);

#endif
