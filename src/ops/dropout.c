/* Dropout. Its mask is a pure function of a key and an element's position, so the backward pass can draw it again. */
#include <math.h>

#include "ops/checks.h"

static lehr_value word(lehr_graph *g, uint64_t bits) {
    return lehr_cast(g, lehr_number(g, (int32_t)(uint32_t)bits), LEHR_I32);
}

lehr_drop lehr_draw_drop(lehr_graph *g, const char *op, double p, lehr_dtype dtype) {
    lehr_drop drop = {0};
    if (!(p >= 0 && p <= 1))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the dropout probability is %g; use 0 to 1", p);
    if (lehr_stopped(g))
        return drop;
    const uint64_t key = lehr_random_bits(&g->keys);
    drop.key = word(g, key);
    drop.first_row = word(g, key >> 32);
    drop.threshold = word(g, (uint64_t)fmin(ldexp(p, 32), UINT32_MAX) ^ 1U << 31);
    drop.boost = lehr_cast(g, lehr_number(g, p < 1 ? 1 / (1 - p) : 0), dtype);
    return drop;
}

lehr_value lehr_emit_drop(lehr_graph *g, lehr_value x, const lehr_drop *drop) {
    const lehr_type words = lehr_with_dtype(lehr_type_of(g, x), LEHR_I32);
    const lehr_axes all = lehr_every_axis(words.rank), leading = all >> 1;
    const lehr_value column = lehr_emit_iota(g, &words, all & ~leading);
    const lehr_value row = lehr_add(g, lehr_emit_iota(g, &words, leading), drop->first_row);
    const lehr_value key = lehr_emit_broadcast(g, drop->key, &words);
    const lehr_value bits = lehr_emit_pointwise(g, LEHR_FN_PHILOX, LEHR_I32, LEHR_OPERANDS(column, row, key));
    const lehr_value is_kept = lehr_ge(g, bits, drop->threshold);
    return lehr_mul(g, x, lehr_mul(g, lehr_cast(g, is_kept, lehr_dtype_of(g, x)), drop->boost));
}

lehr_value lehr_dropout(lehr_graph *g, lehr_value x, double p) {
    if (!lehr_check_float(g, "dropout", x))
        return LEHR_NO_VALUE;
    if (p == 0)
        return x;
    const lehr_drop drop = lehr_draw_drop(g, "dropout", p, lehr_dtype_of(g, x));
    return lehr_emit_drop(g, x, &drop);
}
