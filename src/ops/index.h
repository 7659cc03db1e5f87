/* Builders and checks for the ops that are made of gather and scatter_add. */
#ifndef LEHR_OPS_INDEX_H
#define LEHR_OPS_INDEX_H

#include <lehr/indexing.h>

#include "ops/checks.h"

/* These take an i64 index, and do not check it: one that is out of range reads 0, and writes nothing. */
lehr_value lehr_emit_gather(lehr_graph *g, lehr_value x, int axis, lehr_value index);
lehr_value lehr_emit_slices(lehr_graph *g, lehr_value x, int axis, lehr_value index); /* as index_select */
lehr_value lehr_emit_scatter_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source);
/* Like scatter_add, by the maximum, the minimum or the product. It has no gradient. */
lehr_value lehr_emit_scatter_by(lehr_graph *g, lehr_function function, lehr_value x, int axis, lehr_value index,
                                lehr_value source);

/* x shifted by one position along the axis, with `first` in position 0. */
lehr_value lehr_emit_previous(lehr_graph *g, lehr_value x, int axis, double first);

/* Each gives its operand as i64. `name` is the subject of the error. */
lehr_value lehr_checked_integers(lehr_graph *g, const char *op, const char *name, lehr_value x);
/* The step fails if an element is outside [0, size). */
lehr_value lehr_checked_index(lehr_graph *g, const char *op, lehr_value index, lehr_size size);
/* The step fails unless the vector's elements are non-decreasing and within [0, limit]. */
lehr_value lehr_checked_offsets(lehr_graph *g, const char *op, lehr_value offsets, lehr_size limit);

#endif
