/* Bounds on the absolute values of an array of floats. Each is an f64 scalar, and has no gradient. */
#ifndef LEHR_OPS_MAGNITUDE_H
#define LEHR_OPS_MAGNITUDE_H

#include "ops/ops.h"

/* At least the largest absolute value, up to rounding, and not finite if an element is not. It is exact unless
 * passes/bound_magnitudes.c finds a cheaper bound. */
extern const lehr_op lehr_op_magnitude;
lehr_value lehr_emit_magnitude(lehr_graph *g, lehr_value x);

/* The exact value. The axes in `first` are reduced before the others. */
lehr_value lehr_emit_largest_magnitude(lehr_graph *g, lehr_value x, lehr_axes first);

#endif
