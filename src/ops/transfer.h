/* Transfers between ranks, as ops. Each first concatenates its operands, row-major; their sizes are fixed. */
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
    int64_t bucket; /* its number in the step, or one of the two below */
    int64_t weight; /* the number of the sharded weight that travels, or whose gradient does; else 0 */
} lehr_transfer_attributes;

/* LEHR_WITHIN_UPDATE marks a transfer that an optimizer's rule makes. */
enum { LEHR_NO_BUCKET = -1, LEHR_WITHIN_UPDATE = -2 };

static inline lehr_range lehr_own_shard(const lehr_transfer_attributes *a) {
    return lehr_shard_of(a->count, a->shard, a->rank);
}

static inline bool lehr_gathers_weight(const lehr_node *n) {
    return n->op == &lehr_op_all_gather && LEHR_ATTRIBUTES(transfer, n)->weight > 0;
}

/* Whether it gathers an array of a sharded weight's size, which must be whole only briefly. */
static inline bool lehr_gathers_briefly(const lehr_node *n) {
    return lehr_gathers_weight(n) || LEHR_ATTRIBUTES(transfer, n)->bucket == LEHR_WITHIN_UPDATE;
}

lehr_value lehr_emit_transfer(lehr_graph *g, const lehr_op *op, lehr_dtype dtype, lehr_operands in,
                              const lehr_transfer_attributes *attributes);
/* The node's transfer in bytes, with its name in the arena. Its pointers are still NULL. */
lehr_transfer lehr_transfer_of(const lehr_node *n, lehr_arena *arena);
int64_t lehr_bytes_sent_by(const lehr_node *n);
/* The offset of the node's first operand within the whole. */
int64_t lehr_first_operand_at(const lehr_node *n);
/* A hash of everything about the graph's transfers that must be equal on all ranks; 0 if it has none. */
uint64_t lehr_transfer_order(const lehr_graph *g);

/* Every rank's x, a vector of fixed size, as the rows of a matrix. No gradient flows through it. */
lehr_value lehr_stack_ranks(lehr_graph *g, lehr_value x);

#endif
