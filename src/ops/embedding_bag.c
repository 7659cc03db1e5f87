/* EmbeddingBag. Each row is added to its bag as it is read, so the rows of a sum or a mean are never stored. */
#include <inttypes.h>
#include <math.h>

#include "ops/index.h"

static const char op[] = "embedding_bag";

typedef struct {
    lehr_value of_token; /* [tokens, 1]; out of range for one that is left out */
    lehr_size count;
} bags;

static lehr_value for_each_bag(lehr_graph *g, const bags *b, lehr_value like, double number) {
    return lehr_full(g, LEHR_SHAPE(b->count, lehr_size_of(g, like, 1)), number, lehr_dtype_of(g, like));
}

static lehr_value bag_of_each(lehr_graph *g, const bags *b, lehr_value x) {
    return lehr_emit_broadcast(g, b->of_token, lehr_type_of(g, x));
}

/* For the factors of a product. Those of padding need not be finite, and must not reach each other's gradient. */
static lehr_value zero_if_left_out(lehr_graph *g, const bags *b, lehr_value x) {
    return lehr_where(g, lehr_is_within(g, b->of_token, b->count), x, lehr_full_like(g, x, 0));
}

static lehr_value sum_by_bag(lehr_graph *g, const bags *b, lehr_value x) {
    const lehr_value zeros = for_each_bag(g, b, x, 0);
    return lehr_emit_scatter_add(g, zeros, 0, bag_of_each(g, b, x), x);
}

static lehr_value max_by_bag(lehr_graph *g, const bags *b, lehr_value x) {
    const lehr_value lowest = for_each_bag(g, b, x, -INFINITY);
    return lehr_emit_scatter_by(g, LEHR_FN_MAX, lowest, 0, bag_of_each(g, b, x), x);
}

/* For each element, whether it has the greatest value in its bag and column. */
static lehr_value is_greatest(lehr_graph *g, const bags *b, lehr_value x) {
    const lehr_value greatest = max_by_bag(g, b, x);
    return lehr_eq(g, x, lehr_emit_gather(g, greatest, 0, bag_of_each(g, b, x)));
}

/* The first of equal maxima gets the gradient. As in PyTorch, a NaN counts only if it comes first in its bag. */
static lehr_value first_maximum(lehr_graph *g, const bags *b, lehr_value rows) {
    const lehr_value earliness = lehr_neg(g, lehr_unsqueeze(g, lehr_arange(g, lehr_size_of(g, rows, 0), LEHR_F64), 1));
    const lehr_value is_first = is_greatest(g, b, earliness), lowest = lehr_full_like(g, rows, -INFINITY);
    const lehr_value for_nan = lehr_where(g, is_first, lehr_neg(g, lowest), lowest);
    const lehr_value is_maximum = is_greatest(g, b, lehr_where(g, lehr_eq(g, rows, rows), rows, for_nan));
    const lehr_value wins = is_greatest(g, b, lehr_where(g, is_maximum, earliness, lehr_constant(g, -INFINITY)));
    return sum_by_bag(g, b, lehr_where(g, wins, rows, lehr_full_like(g, rows, 0)));
}

static bags bags_of_rows(lehr_graph *g, const lehr_type *tokens) {
    return (bags){lehr_flatten(g, lehr_emit_iota(g, tokens, 1), 0, 1), tokens->size[0]};
}

/* A token's bag is the count of the bags that start at or before it, less 1. */
static bags bags_of_offsets(lehr_graph *g, lehr_value offsets, lehr_size tokens, bool last_starts_none) {
    offsets = lehr_checked_offsets(g, op, offsets, tokens);
    const lehr_size count = lehr_size_of(g, offsets, 0);
    const lehr_value is_later = lehr_arange(g, count, LEHR_I64);
    lehr_require_for(g, op, lehr_logical_or(g, is_later, lehr_logical_not(g, offsets)), offsets,
                     "the first bag does not start at the first token", "make the first offset 0");
    const lehr_value zeros = lehr_full(g, LEHR_SHAPE(tokens), 0, LEHR_I64);
    const lehr_value started =
        lehr_cumsum(g, lehr_emit_scatter_add(g, zeros, 0, offsets, lehr_full_like(g, offsets, 1)), 0);
    return (bags){lehr_sub(g, started, lehr_integer(g, 1)), lehr_size_sub(g, count, lehr_fixed(last_starts_none))};
}

static bool check_arguments(lehr_graph *g, const lehr_type *tokens, bool has_offsets, lehr_value weight,
                            const lehr_embedding_bag_options *o) {
    const bool has_weights = lehr_has_value(o->per_sample_weights);
    if (!lehr_check_factors(g, op, weight, weight, o->per_sample_weights))
        return false;
    const lehr_type *table = lehr_type_of(g, weight);
    const int64_t count = lehr_peek_size(g, table->size[0]);
    if (table->rank != 2 || tokens->rank != 2 - has_offsets)
        lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                    "the tokens are %s and the weight is %s; give a vector with offsets or a matrix with none, and "
                    "[tokens,width]",
                    lehr_type_text(g, tokens), lehr_type_text(g, table));
    else if ((unsigned)o->mode > LEHR_BAG_MAX)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "%d is not a mode; use one such as LEHR_BAG_SUM", (int)o->mode);
    else if (has_weights &&
             (o->mode != LEHR_BAG_SUM || !lehr_shapes_agree(g, op, lehr_type_of(g, o->per_sample_weights), tokens)))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "per_sample_weights need LEHR_BAG_SUM, and the shape of the tokens, %s",
                    lehr_type_text(g, tokens));
    else if (o->padding_idx && (*o->padding_idx < -count || *o->padding_idx >= count))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "padding_idx is %" PRId64 "; use %" PRId64 " to %" PRId64,
                    *o->padding_idx, -count, count - 1);
    return !lehr_stopped(g);
}

lehr_value lehr_embedding_bag(lehr_graph *g, lehr_value tokens, lehr_value offsets, lehr_value weight,
                              const lehr_embedding_bag_options *options) {
    const lehr_embedding_bag_options o = options ? *options : (lehr_embedding_bag_options){0};
    if (!check_arguments(g, lehr_type_of(g, tokens), lehr_has_value(offsets), weight, &o))
        return LEHR_NO_VALUE;
    const lehr_size known = lehr_size_of(g, weight, 0);
    tokens = lehr_checked_index(g, op, tokens, known);
    const lehr_type *given = lehr_type_of(g, tokens);
    bags b = lehr_has_value(offsets) ? bags_of_offsets(g, offsets, given->size[0], o.include_last_offset)
                                     : bags_of_rows(g, given);
    tokens = lehr_flatten(g, tokens, 0, -1);
    if (o.padding_idx) {
        const lehr_size row = lehr_size_add(g, lehr_fixed(*o.padding_idx), *o.padding_idx < 0 ? known : lehr_fixed(0));
        const lehr_value is_padding = lehr_eq(g, tokens, lehr_size_value(g, row));
        b.of_token = lehr_where(g, is_padding, lehr_integer(g, -1), b.of_token);
    }
    b.of_token = lehr_unsqueeze(g, b.of_token, 1);
    lehr_value rows = lehr_emit_slices(g, weight, 0, tokens);
    if (lehr_has_value(o.per_sample_weights)) {
        const lehr_value shares = lehr_unsqueeze(g, lehr_flatten(g, o.per_sample_weights, 0, -1), 1);
        rows = lehr_mul(g, zero_if_left_out(g, &b, rows), zero_if_left_out(g, &b, shares));
    }
    if (o.mode == LEHR_BAG_MAX)
        return first_maximum(g, &b, rows);
    const lehr_value total = sum_by_bag(g, &b, rows), sizes = sum_by_bag(g, &b, lehr_full_like(g, b.of_token, 1));
    return o.mode == LEHR_BAG_SUM ? total : lehr_div(g, total, lehr_maximum(g, sizes, lehr_integer(g, 1)));
}
