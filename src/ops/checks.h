/* Checks of a user's arguments, shared by the public ops. On failure each sets an error that names `op`, and returns
 * false or NULL. */
#ifndef LEHR_OPS_CHECKS_H
#define LEHR_OPS_CHECKS_H

#include "ops/ops.h"

/* For messages: "f32[B=128,10]", with this step's sizes. */
const char *lehr_type_text(lehr_graph *g, const lehr_type *type);

/* The size in this step, for a check or a message: unlike lehr_size_now, it does not count as a specialisation. */
int64_t lehr_peek_size(lehr_graph *g, lehr_size size);
/* Records a constraint on the step's sizes. `op` must outlive the recording, here and below. */
void lehr_constrain(lehr_graph *g, lehr_constraint_kind kind, const char *op, lehr_size a, lehr_size b);

/* Whether two sizes that `op` needs equal are the same expression, or equal in this step. In the second case, unify
 * them with lehr_emit_assume. */
bool lehr_sizes_agree(lehr_graph *g, const char *op, lehr_size a, lehr_size b);
bool lehr_shapes_agree(lehr_graph *g, const char *op, const lehr_type *a, const lehr_type *b);
/* x with one axis fixed at this step's size, for an op that needs the number. If the axis is marked dynamic, that
 * becomes an error when the step is compiled. */
lehr_value lehr_fix_axis(lehr_graph *g, const char *op, lehr_value x, int axis);
/* Whether a < b in this step. It is always false in a pass, whose graph has been checked. If it is true, the caller
 * must reject or fix the sizes. If it is false, a kept step repeats the check at each run. */
bool lehr_less_now(lehr_graph *g, lehr_size a, lehr_size b);

/* Makes a negative axis count from the end. */
bool lehr_check_axis(lehr_graph *g, const char *op, int rank, int *axis);
/* No axes means all. */
bool lehr_check_axes(lehr_graph *g, const char *op, int rank, lehr_ints list, lehr_axes *axes);
bool lehr_check_rank(lehr_graph *g, const char *op, int rank);
bool lehr_check_dtype(lehr_graph *g, const char *op, lehr_dtype dtype);
bool lehr_check_reduction(lehr_graph *g, const char *op, lehr_reduction reduction);
bool lehr_check_window(lehr_graph *g, const char *op, const lehr_window *window, lehr_size taps);
/* Fills in the type's shape. */
bool lehr_check_shape(lehr_graph *g, const char *op, lehr_shape shape, lehr_type *type);
const lehr_node *lehr_check_float(lehr_graph *g, const char *op, lehr_value x);
/* Checks that the operands of a product are floats of one dtype. The bias may be missing. */
bool lehr_check_factors(lehr_graph *g, const char *op, lehr_value a, lehr_value b, lehr_value bias);
/* Adds a bias, if there is one, along an axis. */
lehr_value lehr_add_bias(lehr_graph *g, const char *op, lehr_value y, int axis, lehr_value bias);

/* lehr_require, for arguments that are known to be right. `op` must outlive the recording. */
void lehr_require_for(lehr_graph *g, const char *op, lehr_value ok, lehr_value subject, const char *what,
                      const char *remedy);
/* 0 <= index < size */
lehr_value lehr_is_within(lehr_graph *g, lehr_value index, lehr_size size);
/* lehr_index_select, with `op` as its name in errors. */
lehr_value lehr_emit_index_select(lehr_graph *g, const char *op, lehr_value x, int axis, lehr_value index);

/* Widens `shape` to what it and `other` broadcast to; false, with no error, if there is no such shape. */
bool lehr_broadcast_shapes(lehr_graph *g, const char *op, lehr_type *shape, const lehr_type *other);
/* Whether an operand's axis is broadcast to the size that lehr_broadcast_shapes found. It may be dynamic. */
bool lehr_is_repeated(lehr_graph *g, lehr_size own, lehr_size broadcast);
/* Broadcasts x to a shape that it is known to fit. */
lehr_value lehr_stretch(lehr_graph *g, lehr_value x, const lehr_type *shape);
/* The dtype in which two operands meet, by PyTorch's rules. */
lehr_dtype lehr_promote(const lehr_node *a, const lehr_node *b);
/* Promotes and broadcasts the operands first. */
lehr_value lehr_apply(lehr_graph *g, lehr_function function, lehr_operands operands);

#endif
