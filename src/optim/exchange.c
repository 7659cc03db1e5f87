/* The exchange between ranks. A bucket's shards travel by all-to-all, each rank adds up its own in rank order and
 * updates it, and the new weights are gathered: the traffic of an all-reduce, with 1/N of the optimizer's work and
 * state. With whole_state the summed gradients are gathered instead. A sharded weight is in no bucket: its gradient
 * arrives by differentiation, and its new value stays where it is. */
#include "ops/transfer.h"
#include "optim/descent.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

typedef struct {
    const lehr_bucket *bucket;
    lehr_transfer_attributes transfer;
    lehr_value *operands; /* room for one from each member */
} exchange;

static lehr_value part_of(lehr_graph *g, lehr_value x, int axis, int64_t start, int64_t count) {
    return lehr_narrow(g, x, axis, lehr_fixed(start), lehr_fixed(count));
}

/* A reduction is stored until the gate opens, in 1/N of the shards' memory. With two ranks that saves too little for
 * the extra trip to memory, and a plain addition is computed within the update. */
static lehr_value add_shards(const lehr_descent *step, lehr_value shards) {
    lehr_graph *g = step->g;
    if (step->optimizer->exchange.rank_invariant)
        return shards;
    if (g->rank_count > 2)
        return lehr_sum(g, shards, LEHR_INTS(0), false);
    return lehr_flatten(g, lehr_add(g, part_of(g, shards, 0, 0, 1), part_of(g, shards, 0, 1, 1)), 0, 1);
}

static void scatter(lehr_descent *step, const exchange *e) {
    lehr_graph *g = step->g;
    const lehr_bucket *b = e->bucket;
    for (int i = 0; i < b->members.count; i++) {
        const lehr_value grad = step->parameters[b->members.at[i]].grad;
        const lehr_size count = lehr_fixed(step->optimizer->parameters.at[b->members.at[i]].weight->count);
        e->operands[i] = lehr_has_value(grad) ? lehr_detach(g, grad) : lehr_full(g, LEHR_SHAPE(count), 0, b->dtype);
    }
    const lehr_value shards = lehr_emit_transfer(g, &lehr_op_all_to_all, b->dtype,
                                                 (lehr_operands){b->members.count, e->operands}, &e->transfer);
    int64_t start = 0;
    LEHR_EACH (member, b->members) {
        const lehr_range piece = step->optimizer->parameters.at[*member].piece;
        lehr_stepped *s = &step->parameters[*member];
        s->grad = piece.count > 0 ? add_shards(step, part_of(g, shards, 1, start, piece.count)) : LEHR_NO_VALUE;
        start += piece.count;
    }
}

static lehr_value own_piece(lehr_graph *g, const lehr_trained *p) {
    const lehr_value flat = lehr_reshape(g, lehr_input(g, p->weight), LEHR_SHAPE(lehr_fixed(p->weight->count)));
    return part_of(g, flat, 0, p->piece.start, p->piece.count);
}

/* This rank's part of the all-gather: its piece of the updated weight or, with whole_state, of the summed gradient. */
static lehr_value contribution(lehr_descent *step, int member) {
    lehr_stepped *s = &step->parameters[member];
    if (!lehr_splits_state(step->optimizer))
        return s->grad;
    const bool is_frozen = !lehr_has_value(s->weight);
    s->weight = own_piece(step->g, &step->optimizer->parameters.at[member]);
    if (!is_frozen)
        lehr_update_parameter(step, member);
    return s->weight;
}

static void gather(lehr_descent *step, const exchange *e) {
    lehr_graph *g = step->g;
    lehr_optimizer *optimizer = step->optimizer;
    int count = 0;
    LEHR_EACH (member, e->bucket->members) {
        const lehr_trained *p = &optimizer->parameters.at[*member];
        if (p->piece.count > 0)
            e->operands[count++] = contribution(step, *member);
        else if (lehr_splits_state(optimizer) && !p->weight->is_frozen)
            lehr_update_parameter(step, *member);
    }
    const lehr_value whole =
        lehr_emit_transfer(g, &lehr_op_all_gather, e->bucket->dtype, (lehr_operands){count, e->operands}, &e->transfer);
    LEHR_EACH (member, e->bucket->members) {
        const lehr_trained *p = &optimizer->parameters.at[*member];
        step->parameters[*member].grad = LEHR_NO_VALUE;
        if (p->weight->is_frozen)
            continue;
        const lehr_value flat = part_of(g, whole, 0, p->offset, p->weight->count);
        const lehr_value value = lehr_reshape(g, flat, lehr_shape_of(g, lehr_input(g, p->weight)));
        if (lehr_splits_state(optimizer))
            lehr_assign(g, p->weight, value);
        else
            step->parameters[*member].grad = value;
    }
}

static bool is_exchanged(const lehr_optimizer *optimizer, const lehr_bucket *b) {
    LEHR_EACH (member, b->members)
        if (!optimizer->parameters.at[*member].weight->is_frozen)
            return true;
    return false;
}

static exchange exchange_of(lehr_graph *g, const lehr_bucket *b, int number) {
    return (exchange){
        b, {b->count, b->shard, g->rank, g->rank_count, number}, LEHR_NEW(g->arena, lehr_value, b->members.count)};
}

static void note_for_explain(const lehr_descent *step, const lehr_bucket *b) {
    lehr_graph *g = step->g;
    const char **names = LEHR_NEW(g->arena, const char *, b->members.count);
    for (int i = 0; names && i < b->members.count; i++)
        names[i] = step->optimizer->parameters.at[b->members.at[i]].name;
    LEHR_PUSH(g->arena, g->context->recording.buckets,
              {b->count * (int64_t)lehr_dtype_bytes(b->dtype), names, .parameter_count = b->members.count});
}

static void for_each_bucket(lehr_descent *step, void (*record)(lehr_descent *step, const exchange *e)) {
    int number = step->first_bucket;
    LEHR_EACH (b, step->optimizer->buckets) {
        if (!is_exchanged(step->optimizer, b))
            continue;
        const exchange e = exchange_of(step->g, b, number++);
        if (!lehr_stopped(step->g))
            record(step, &e);
    }
}

void lehr_reduce_scatter(lehr_descent *step) {
    step->first_bucket = step->g->context->recording.buckets.count;
    LEHR_EACH (b, step->optimizer->buckets)
        if (is_exchanged(step->optimizer, b))
            note_for_explain(step, b);
    for_each_bucket(step, scatter);
}

static void update_sharded_weights(lehr_descent *step) {
    for (int i = 0; i < step->optimizer->parameters.count; i++) {
        lehr_tensor *weight = step->optimizer->parameters.at[i].weight;
        if (lehr_is_sharded(weight) && lehr_has_value(step->parameters[i].grad)) {
            lehr_update_parameter(step, i);
            lehr_local_assign(step->g, weight, step->parameters[i].weight);
        }
    }
}

void lehr_update_and_gather(lehr_descent *step) {
    if (lehr_splits_state(step->optimizer))
        lehr_clip_by_norm(step);
    for_each_bucket(step, gather);
    update_sharded_weights(step);
    if (!lehr_splits_state(step->optimizer))
        lehr_update_all(step);
}
