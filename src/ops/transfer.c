#include "ops/transfer.h"

#include <inttypes.h>

#include <xxhash.h>

#include "ops/checks.h"

static lehr_type result_type(const lehr_op *op, lehr_dtype dtype, const lehr_transfer_attributes *a) {
    if (op == &lehr_op_all_gather)
        return (lehr_type){dtype, 1, {lehr_fixed(a->count)}};
    return (lehr_type){dtype, 2, {lehr_fixed(a->ranks), lehr_fixed(lehr_own_shard(a).count)}};
}

static bool transfer_verify(lehr_graph *g, const lehr_node *n) {
    const lehr_transfer_attributes *a = n->attributes;
    lehr_size given = lehr_fixed(0);
    for (int i = 0; i < n->in_count; i++) {
        if (n->in[i]->type.dtype != n->type.dtype)
            return false;
        given = lehr_size_add(g, given, lehr_element_count(g->sizes, &n->in[i]->type));
    }
    const lehr_type type = result_type(n->op, n->type.dtype, a);
    return lehr_same_type(&n->type, &type) && a->shard * a->ranks >= a->count &&
           lehr_is(given, n->op == &lehr_op_all_gather ? lehr_own_shard(a).count : a->count);
}

#define TRANSFER(op)                                                                                                   \
    const lehr_op lehr_op_##op = {.name = #op,                                                                         \
                                  .kind = LEHR_OP_TRANSFER,                                                            \
                                  .is_collective = true,                                                               \
                                  .attribute_bytes = sizeof(lehr_transfer_attributes),                                 \
                                  .verify = transfer_verify}
TRANSFER(all_to_all);
TRANSFER(all_gather);

lehr_value lehr_emit_transfer(lehr_graph *g, const lehr_op *op, lehr_dtype dtype, lehr_operands in,
                              const lehr_transfer_attributes *attributes) {
    const lehr_type type = result_type(op, dtype, attributes);
    return lehr_emit(g, op, in, &type, attributes);
}

static const char *name_of(const lehr_node *n, lehr_arena *arena) {
    const lehr_transfer_attributes *a = n->attributes;
    if (a->weight > 0)
        return n->place.module ? lehr_format(arena, "%s of %s", n->op->name, n->place.module)
                               : lehr_format(arena, "%s of weight %" PRId64, n->op->name, a->weight);
    if (a->bucket == LEHR_WITHIN_UPDATE)
        return lehr_format(arena, "%s for an update", n->op->name);
    return a->bucket == LEHR_NO_BUCKET ? "sum over ranks"
                                       : lehr_format(arena, "%s of bucket %" PRId64, n->op->name, a->bucket);
}

lehr_transfer lehr_transfer_of(const lehr_node *n, lehr_arena *arena) {
    const lehr_transfer_attributes *a = n->attributes;
    const int64_t element = (int64_t)lehr_dtype_bytes(n->type.dtype);
    return (lehr_transfer){.kind = n->op == &lehr_op_all_gather ? LEHR_ALL_GATHER : LEHR_ALL_TO_ALL,
                           .bytes = a->count * element,
                           .shard_bytes = a->shard * element,
                           .name = name_of(n, arena)};
}

int64_t lehr_bytes_sent_by(const lehr_node *n) {
    const lehr_transfer_attributes *a = n->attributes;
    const int64_t own = lehr_own_shard(a).count;
    return (n->op == &lehr_op_all_gather ? own * (a->ranks - 1) : a->count - own) *
           (int64_t)lehr_dtype_bytes(n->type.dtype);
}

int64_t lehr_first_operand_at(const lehr_node *n) {
    return n->op == &lehr_op_all_gather ? lehr_own_shard(n->attributes).start : 0;
}

uint64_t lehr_transfer_order(const lehr_graph *g) {
    uint64_t hash = 0;
    LEHR_EACH (node, g->nodes) {
        if ((*node)->op->kind != LEHR_OP_TRANSFER)
            continue;
        const lehr_transfer_attributes *a = (*node)->attributes;
        const int64_t words[] = {(*node)->op == &lehr_op_all_gather, (*node)->type.dtype, a->count, a->shard,
                                 a->weight};
        hash = XXH3_64bits_withSeed(words, sizeof words, hash) | 1;
    }
    return hash;
}

lehr_value lehr_stack_ranks(lehr_graph *g, lehr_value x) {
    const lehr_type *type = lehr_type_of(g, x);
    const int64_t count = type->size[0].code;
    const lehr_transfer_attributes a = {count * g->rank_count, count, g->rank, g->rank_count, LEHR_NO_BUCKET};
    if (g->rank_count > 1)
        x = lehr_emit_transfer(g, &lehr_op_all_gather, type->dtype, LEHR_OPERANDS(x), &a);
    return lehr_reshape(g, x, LEHR_SHAPE(lehr_fixed(a.ranks), lehr_fixed(count)));
}

/* sum_over_ranks. It is for small arrays: every rank gets every other's, and adds them up in the same order. */

static bool sum_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_same_type(&n->type, &n->in[0]->type);
}

static lehr_value sum_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_transfer_attributes *a = n->attributes;
    const lehr_value all = lehr_emit_transfer(g, &lehr_op_all_gather, n->type.dtype, LEHR_OPERANDS(n->in[0]->out), a);
    const lehr_type by_rank = {n->type.dtype, 2, {lehr_fixed(a->ranks), lehr_fixed(a->shard)}};
    return lehr_emit_reshape(g, lehr_emit_reduce(g, LEHR_FN_ADD, lehr_emit_reshape(g, all, &by_rank), 1), &n->type);
}

/* The loss is a sum over ranks too, and each rank's term depends on the result. */
static lehr_value sum_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    return lehr_emit(g, n->op, LEHR_OPERANDS(dy), &n->type, n->attributes);
}

static const lehr_op sum_op = {.name = "sum_over_ranks",
                               .kind = LEHR_OP_COMPOSITE,
                               .is_collective = true,
                               .attribute_bytes = sizeof(lehr_transfer_attributes),
                               .verify = sum_verify,
                               .grad = sum_grad,
                               .decompose = sum_decompose};

lehr_value lehr_sum_over_ranks(lehr_graph *g, lehr_value x) {
    const lehr_node *n = lehr_node_of(g, x);
    if (!n)
        return LEHR_NO_VALUE;
    if (!lehr_is_float(n->type.dtype))
        x = lehr_cast(g, x, LEHR_I64);
    if (g->rank_count == 1)
        return x;
    for (int axis = 0; axis < n->type.rank; axis++)
        x = lehr_fix_axis(g, sum_op.name, x, axis);
    const lehr_type *type = lehr_type_of(g, x);
    const int64_t count = lehr_peek_size(g, lehr_element_count(g->sizes, type));
    const lehr_transfer_attributes a = {count * g->rank_count, count, g->rank, g->rank_count, LEHR_NO_BUCKET};
    return lehr_emit(g, &sum_op, LEHR_OPERANDS(x), type, &a);
}
