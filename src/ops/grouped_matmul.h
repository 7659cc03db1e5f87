/* Matrix products over groups of consecutive rows, as in a mixture of experts. A backend may have a routine for it. */
#ifndef LEHR_OPS_GROUPED_MATMUL_H
#define LEHR_OPS_GROUPED_MATMUL_H

#include "ops/ops.h"

/* It has two forms, which are each other's gradients. The third operand has the i64 end of each group.
 *   [rows, K] and [groups, K, N] give [rows, N]:   each row times its group's matrix
 *   [rows, K] and [rows, N] give [groups, K, N]:   the sum of each group's outer products */
extern const lehr_op lehr_op_grouped_matmul;

#endif
