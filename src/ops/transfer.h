/* Transfers between ranks, as ops. Each first lays its operands end to end, row-major; their sizes are fixed. */
#ifndef LEHR_OPS_TRANSFER_H
#define LEHR_OPS_TRANSFER_H

#include "ir/link.h"
#include "ops/ops.h"

/* The operands of all_to_all make up the whole, and it gives [ranks, this rank's shard]. Those of all_gather make up
 * this rank's shard, and it gives [count]. */
extern const lehr_op lehr_op_all_to_all, lehr_op_all_gather;
typedef struct {
    int64_t count, shard; /* in elements, of the whole and of a full shard */
    int rank, ranks;
    int64_t bucket; /* its number in the step, or LEHR_NO_BUCKET */
} lehr_transfer_attributes;

enum { LEHR_NO_BUCKET = -1 };

static inline lehr_range lehr_own_shard(const lehr_transfer_attributes *a) {
    return lehr_shard_of(a->count, a->shard, a->rank);
}

lehr_value lehr_emit_transfer(lehr_graph *g, const lehr_op *op, lehr_dtype dtype, lehr_operands in,
                              const lehr_transfer_attributes *attributes);
/* The node's transfer in bytes, with a name in the arena and as yet no memory. */
lehr_transfer lehr_transfer_of(const lehr_node *n, lehr_arena *arena);
/* Where in the whole its first operand lies. */
int64_t lehr_first_operand_at(const lehr_node *n);

#endif
