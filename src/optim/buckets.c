/* Groups the parameters into buckets, and cuts each bucket into a shard for each rank. The result depends only on the
 * list of parameters, so ranks agree on it whatever branches their steps take. */
#include <math.h>

#include "optim/optimizer.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

enum {
    MEBIBYTE = 1 << 20,
    LARGEST_DEFAULT = 25 * MEBIBYTE,
    DEFAULT_BUCKETS = 16, /* the last overlaps no backward pass, so it should be a small part */
    SHARD_ALIGNMENT = 16, /* elements, which keeps vectors within cache lines */
};

static bool are_same(const lehr_exchange_options *a, const lehr_exchange_options *b) {
    return a->bucket_cap_mb == b->bucket_cap_mb && a->whole_state == b->whole_state &&
           a->rank_invariant == b->rank_invariant;
}

void lehr_set_exchange(lehr_optimizer *optimizer, const lehr_exchange_options *options) {
    if (!optimizer)
        return;
    const lehr_exchange_options o = options ? *options : (lehr_exchange_options){0};
    if (!(o.bucket_cap_mb >= 0))
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "set_exchange: bucket_cap_mb is %g; use a positive size, or 0 for the default", o.bucket_cap_mb);
    else if (o.whole_state && (o.rank_invariant || optimizer->context->shards_parameters))
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "set_exchange: whole_state does not go with %s; leave it out",
                  o.rank_invariant ? "rank_invariant" : "sharded parameters");
    else if (optimizer->is_planned && (lehr_exchanges(optimizer) || o.rank_invariant) &&
             !are_same(&o, &optimizer->exchange))
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "set_exchange: the optimizer's state is dealt out already; call it before the first step");
    else
        optimizer->exchange = o;
}

static double cap_of(const lehr_optimizer *optimizer) {
    if (optimizer->exchange.bucket_cap_mb > 0)
        return optimizer->exchange.bucket_cap_mb * MEBIBYTE;
    double bytes = 0;
    LEHR_EACH (p, optimizer->parameters)
        bytes += p->weight->is_frozen || lehr_is_sharded(p->weight) ? 0 : (double)lehr_bytes_in(p->weight);
    return fmin(fmax(bytes / DEFAULT_BUCKETS, MEBIBYTE), LARGEST_DEFAULT);
}

/* From the last parameter to the first, which is about the order in which their gradients are made. */
static bool fill_buckets(lehr_optimizer *optimizer, bool frozen, double cap) {
    lehr_arena *arena = &optimizer->context->arena;
    lehr_bucket *b = NULL;
    double filled = 0;
    for (int i = optimizer->parameters.count - 1; i >= 0; i--) {
        lehr_trained *p = &optimizer->parameters.at[i];
        if (p->weight->is_frozen != frozen || lehr_is_sharded(p->weight))
            continue;
        /* A rule's own transfers cut a parameter evenly from its first element on, so its bucket holds nothing else. */
        const bool is_alone = lehr_splits_state(optimizer) && lehr_rule_for(optimizer, p)->join_transfers;
        if (!b || is_alone || b->dtype != p->weight->dtype || filled + (double)lehr_bytes_in(p->weight) > cap) {
            if (!LEHR_PUSH(arena, optimizer->buckets, {.dtype = p->weight->dtype}))
                return false;
            b = &optimizer->buckets.at[optimizer->buckets.count - 1];
            filled = 0;
        }
        p->bucket = optimizer->buckets.count - 1;
        p->offset = b->count;
        b->count += p->weight->count;
        filled += (double)lehr_bytes_in(p->weight);
        if (!LEHR_PUSH(arena, b->members, i))
            return false;
        b = is_alone ? NULL : b;
    }
    return true;
}

static void cut_shards(lehr_optimizer *optimizer, lehr_bucket *b) {
    const lehr_context *context = optimizer->context;
    b->shard = lehr_round_up(lehr_ceil_div(b->count, lehr_rank_count(context)), SHARD_ALIGNMENT);
    const lehr_range own = lehr_shard_of(b->count, b->shard, lehr_rank(context));
    LEHR_EACH (member, b->members) {
        lehr_trained *p = &optimizer->parameters.at[*member];
        const int64_t start = lehr_bound(own.start - p->offset, 0, p->weight->count);
        const int64_t end = lehr_bound(own.start + own.count - p->offset, 0, p->weight->count);
        p->piece = (lehr_range){start, end - start};
    }
}

/* Surgery may have moved a parameter since the optimizer was made. */
static bool rename_parameter(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    lehr_optimizer *optimizer = user;
    lehr_trained *p = is_parameter ? lehr_trained_of(optimizer, tensor) : NULL;
    if (p && !p->is_named) {
        p->name = lehr_arena_string(&optimizer->context->arena, name);
        p->is_named = true;
    }
    return !lehr_failed(optimizer->context);
}

bool lehr_plan_buckets(lehr_optimizer *optimizer) {
    if (optimizer->is_planned || !lehr_visit_state(optimizer->model, rename_parameter, optimizer))
        return !lehr_failed(optimizer->context);
    LEHR_EACH (p, optimizer->parameters) {
        lehr_settle_sharding(p->weight);
        optimizer->has_sharded_weights |= lehr_is_sharded(p->weight);
    }
    if (lehr_failed(optimizer->context))
        return false;
    const double cap = cap_of(optimizer);
    /* Frozen parameters get buckets of their own, which are not exchanged until one of them is unfrozen. */
    if (lehr_exchanges(optimizer) && !(fill_buckets(optimizer, false, cap) && fill_buckets(optimizer, true, cap))) {
        optimizer->buckets.count = 0;
        return false;
    }
    LEHR_EACH (b, optimizer->buckets)
        cut_shards(optimizer, b);
    optimizer->is_planned = true;
    return true;
}
