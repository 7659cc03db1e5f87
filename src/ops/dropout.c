/* Dropout and rand. Each is a pure function of a key and an element's position, so backward can draw it again. */
#include <math.h>

#include "ops/checks.h"

static lehr_value word(lehr_graph *g, uint64_t bits) {
    return lehr_cast(g, lehr_number(g, lehr_key_word(bits, 0)), LEHR_I32);
}

static lehr_drop draw_key(lehr_graph *g) {
    const uint64_t key = lehr_random_bits(&g->keys);
    const lehr_value low = lehr_number(g, lehr_key_word(key, 0));
    const lehr_value high = lehr_number(g, lehr_key_word(key, 1));
    const lehr_key_inputs inputs = {{lehr_node_of(g, low), lehr_node_of(g, high)}};
    LEHR_PUSH(g->arena, g->key_inputs, inputs);
    lehr_drop drop = {.key = lehr_cast(g, low, LEHR_I32)};
    drop.first_row = lehr_cast(g, high, LEHR_I32);
    return drop;
}

lehr_drop lehr_draw_drop(lehr_graph *g, const char *op, double p, lehr_dtype dtype) {
    if (!(p >= 0 && p <= 1))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the dropout probability is %g; use 0 to 1", p);
    if (lehr_stopped(g))
        return (lehr_drop){0};
    lehr_drop drop = draw_key(g);
    drop.threshold = word(g, (uint64_t)fmin(ldexp(p, 32), UINT32_MAX) ^ 1U << 31);
    drop.boost = lehr_emit_conversion(g, lehr_number(g, p < 1 ? 1 / (1 - p) : 0), dtype);
    return drop;
}

static lehr_value random_words(lehr_graph *g, const lehr_type *shape, const lehr_drop *drop) {
    const lehr_type words = lehr_with_dtype(shape, LEHR_I32);
    const lehr_axes all = lehr_every_axis(words.rank), leading = all >> 1;
    const lehr_value column = lehr_emit_iota(g, &words, all & ~leading);
    const lehr_value row = lehr_add(g, lehr_emit_iota(g, &words, leading), drop->first_row);
    const lehr_value key = lehr_emit_broadcast(g, drop->key, &words);
    return lehr_emit_pointwise(g, LEHR_FN_PHILOX, LEHR_I32, LEHR_OPERANDS(column, row, key));
}

lehr_value lehr_emit_drop(lehr_graph *g, lehr_value x, const lehr_drop *drop) {
    const lehr_value is_kept = lehr_ge(g, random_words(g, lehr_type_of(g, x), drop), drop->threshold);
    return lehr_mul(g, x, lehr_mul(g, lehr_emit_conversion(g, is_kept, lehr_dtype_of(g, x)), drop->boost));
}

lehr_value lehr_dropout(lehr_graph *g, lehr_value x, double p) {
    if (!lehr_check_float(g, "dropout", x))
        return LEHR_NO_VALUE;
    if (p == 0)
        return x;
    const lehr_drop drop = lehr_draw_drop(g, "dropout", p, lehr_dtype_of(g, x));
    return lehr_emit_drop(g, x, &drop);
}

lehr_value lehr_rand(lehr_graph *g, lehr_shape shape, lehr_dtype dtype) {
    lehr_type type = {.dtype = dtype};
    if (!lehr_is_float(dtype))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "rand", "it gives floats; ask for LEHR_F32 or LEHR_F64");
    if (!lehr_check_shape(g, "rand", shape, &type))
        return LEHR_NO_VALUE;
    const lehr_drop key = draw_key(g);
    const lehr_value words = lehr_cast(g, random_words(g, &type, &key), lehr_compute_dtype(dtype));
    const lehr_value number = lehr_add(g, lehr_times(g, words, 0x1p-32), lehr_constant(g, 0.5));
    if (dtype == LEHR_F64)
        return number;
    const double below_one = 1 - (dtype == LEHR_BF16 ? 0x1p-8 : dtype == LEHR_F16 ? 0x1p-11 : 0x1p-24);
    return lehr_cast(g, lehr_minimum(g, number, lehr_constant(g, below_one)), dtype);
}
