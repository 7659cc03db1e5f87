/* A sharded weight in the graph. These ops are pure, so passes may merge them, or drop them. The last pass turns those
 * that are left into transfers; see passes/gather_weights.c. Their attributes are those of the transfers. */
#ifndef LEHR_OPS_UNSHARD_H
#define LEHR_OPS_UNSHARD_H

#include "ops/transfer.h"

/* The whole weight. Its operand is this rank's piece, repeated for each rank: [ranks, piece]. So its gradient holds
 * that piece of each rank's gradient, and the gradient of the piece itself is their sum, a reduce-scatter. */
extern const lehr_op lehr_op_unshard;
/* The gradient of unshard: an all_to_all of one operand. */
extern const lehr_op lehr_op_reshard;

/* `number` identifies the weight, and is the same on all ranks. */
lehr_value lehr_emit_unshard(lehr_graph *g, lehr_value piece, const lehr_type *whole, int64_t shard, int number);

#endif
