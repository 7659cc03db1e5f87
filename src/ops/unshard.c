#include "ops/unshard.h"

static bool fits(lehr_graph *g, const lehr_node *n, const lehr_type *whole, const lehr_type *pieces) {
    const lehr_transfer_attributes *a = n->attributes;
    const lehr_type wanted = {whole->dtype, 2, {lehr_fixed(a->ranks), lehr_fixed(lehr_own_shard(a).count)}};
    return lehr_same_type(pieces, &wanted) && lehr_is(lehr_element_count(g->sizes, whole), a->count);
}

static bool unshard_verify(lehr_graph *g, const lehr_node *n) {
    return n->in_count == 1 && fits(g, n, &n->type, &n->in[0]->type);
}

static bool reshard_verify(lehr_graph *g, const lehr_node *n) {
    return n->in_count == 1 && fits(g, n, &n->in[0]->type, &n->type);
}

/* Each of the two is the other's transpose. */
static lehr_value transpose(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_op *op = n->op == &lehr_op_unshard ? &lehr_op_reshard : &lehr_op_unshard;
    return lehr_emit(g, op, LEHR_OPERANDS(dy), &n->in[wrt]->type, n->attributes);
}

const lehr_op lehr_op_unshard = {.name = "unshard",
                                 .kind = LEHR_OP_TRANSFER,
                                 .attribute_bytes = sizeof(lehr_transfer_attributes),
                                 .verify = unshard_verify,
                                 .grad = transpose};

const lehr_op lehr_op_reshard = {.name = "reshard",
                                 .kind = LEHR_OP_TRANSFER,
                                 .attribute_bytes = sizeof(lehr_transfer_attributes),
                                 .verify = reshard_verify,
                                 .grad = transpose};

lehr_value lehr_emit_unshard(lehr_graph *g, lehr_value piece, const lehr_type *whole, int64_t shard, int number) {
    const lehr_transfer_attributes a = {
        lehr_element_count(g->sizes, whole).code, shard, g->rank, g->rank_count, LEHR_NO_BUCKET, number};
    const lehr_type copies = {whole->dtype, 2, {lehr_fixed(a.ranks), lehr_fixed(lehr_own_shard(&a).count)}};
    return lehr_emit(g, &lehr_op_unshard, LEHR_OPERANDS(lehr_emit_broadcast(g, piece, &copies)), whole, &a);
}
