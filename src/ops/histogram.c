/* bincount and histc, as sums by index. */
#include <inttypes.h>
#include <math.h>

#include "ops/index.h"

static lehr_value flat(lehr_graph *g, lehr_value x) {
    const lehr_type vector = {.rank = 1, .size = {lehr_element_count(g->sizes, lehr_type_of(g, x))}};
    return lehr_emit_reshape(g, x, &vector);
}

static lehr_value add_to_bins(lehr_graph *g, lehr_value bin, lehr_value terms, lehr_size bins) {
    const lehr_value zeros = lehr_full(g, LEHR_SHAPE(bins), 0, lehr_dtype_of(g, terms));
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    bin = flat(g, bin);
    return lehr_emit_scatter_add(g, zeros, 0, bin, flat(g, terms));
}

lehr_value lehr_bincount(lehr_graph *g, lehr_value index, lehr_value weights, lehr_size bins) {
    static const char op[] = "bincount";
    index = lehr_checked_index(g, op, index, bins);
    if (!lehr_has_value(weights))
        return add_to_bins(g, index, lehr_full_like(g, index, 1), bins);
    const lehr_node *n = lehr_check_float(g, op, weights);
    const lehr_type *shape = lehr_type_of(g, index);
    if (n && !lehr_shapes_agree(g, op, &n->type, shape))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the index is %s and the weights are %s; give them one shape",
                           lehr_type_text(g, shape), lehr_type_text(g, &n->type));
    return add_to_bins(g, index, lehr_emit_assume(g, weights, shape), bins);
}

/* The range of the elements, which is widened by 1 each way if they are all equal. */
static void find_range(lehr_graph *g, lehr_value x, lehr_value *low, lehr_value *high) {
    lehr_require_for(g, "histc", lehr_isfinite(g, x), x, "an element is not finite", "give the histogram a range");
    const lehr_value least = lehr_emit_reduce(g, LEHR_FN_MIN, x, 1), greatest = lehr_emit_reduce(g, LEHR_FN_MAX, x, 1);
    const lehr_value margin = lehr_cast(g, lehr_eq(g, least, greatest), lehr_dtype_of(g, x));
    *low = lehr_sub(g, least, margin);
    *high = lehr_add(g, greatest, margin);
}

lehr_value lehr_histc(lehr_graph *g, lehr_value x, lehr_size bins, double low, double high) {
    const lehr_node *n = lehr_check_float(g, "histc", x);
    if (!n)
        return LEHR_NO_VALUE;
    if (lehr_less_now(g, bins, lehr_fixed(1)) || !(low <= high) || !isfinite(high - low))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "histc",
                           "it has %" PRId64
                           " bins from %g to %g; give at least one, and a finite range, low end first",
                           lehr_peek_size(g, bins), low, high);
    x = flat(g, lehr_cast(g, lehr_detach(g, x), n->type.dtype == LEHR_F64 ? LEHR_F64 : LEHR_F32));
    lehr_value from = lehr_full_like(g, x, low), to = lehr_full_like(g, x, high);
    if (low == high)
        find_range(g, x, &from, &to);
    const lehr_value count = lehr_size_value(g, bins), last = lehr_sub(g, count, lehr_integer(g, 1));
    const lehr_value scaled = lehr_mul(g, lehr_sub(g, x, from), count);
    const lehr_value bin = lehr_minimum(g, lehr_cast(g, lehr_div(g, scaled, lehr_sub(g, to, from)), LEHR_I64), last);
    const lehr_value is_from = lehr_le(g, from, x), counts = lehr_logical_and(g, is_from, lehr_le(g, x, to));
    return lehr_cast(g, add_to_bins(g, bin, lehr_cast(g, counts, LEHR_I64), bins), n->type.dtype);
}
