/* The public attention functions: from what a user gives to the op's operands. */
#include <math.h>

#include "ops/attention.h"
#include "ops/checks.h"

static const char op[] = "attention";

/* What k or v must be to go with q, taking its heads and its length as they are. */
static lehr_type shape_for_keys(const lehr_type *q, const lehr_type *k, lehr_size width) {
    lehr_type wanted = lehr_with_size(q, q->rank - 1, width);
    for (int axis = q->rank < 3 ? 0 : q->rank - 3; axis < q->rank - 1; axis++)
        wanted.size[axis] = k->size[axis];
    return wanted;
}

static bool heads_fit(lehr_graph *g, const lehr_type *q, lehr_type *k) {
    const int heads = q->rank - 3;
    if (heads >= 0 && lehr_sizes_agree(g, op, q->size[heads], k->size[heads]))
        k->size[heads] = q->size[heads];
    return heads < 0 || lehr_same(q->size[heads], k->size[heads]) ||
           (lehr_is_fixed(q->size[heads]) && lehr_is_fixed(k->size[heads]) && k->size[heads].code > 0 &&
            q->size[heads].code % k->size[heads].code == 0);
}

/* Grouping needs both numbers of heads. */
static void fix_grouped_heads(lehr_graph *g, lehr_value *in) {
    const lehr_type *q = lehr_type_of(g, in[LEHR_ATTENTION_Q]), *k = lehr_type_of(g, in[LEHR_ATTENTION_K]);
    const int heads = q->rank - 3;
    if (heads < 0 || k->rank != q->rank || !lehr_less_now(g, k->size[heads], q->size[heads]))
        return;
    in[LEHR_ATTENTION_Q] = lehr_fix_axis(g, op, in[LEHR_ATTENTION_Q], heads);
    in[LEHR_ATTENTION_K] = lehr_fix_axis(g, op, in[LEHR_ATTENTION_K], heads);
}

static bool fit_keys_and_values(lehr_graph *g, lehr_value *in) {
    fix_grouped_heads(g, in);
    const lehr_type *q = lehr_type_of(g, in[LEHR_ATTENTION_Q]), *k = lehr_type_of(g, in[LEHR_ATTENTION_K]),
                    *v = lehr_type_of(g, in[LEHR_ATTENTION_V]);
    if (q->rank >= 2 && k->rank == q->rank && v->rank == q->rank) {
        lehr_type keys = shape_for_keys(q, k, q->size[q->rank - 1]);
        const bool fits = heads_fit(g, q, &keys);
        const lehr_type values = lehr_with_size(&keys, q->rank - 1, v->size[q->rank - 1]);
        if (fits && lehr_shapes_agree(g, op, k, &keys) && lehr_shapes_agree(g, op, v, &values)) {
            in[LEHR_ATTENTION_K] = lehr_emit_assume(g, in[LEHR_ATTENTION_K], &keys);
            in[LEHR_ATTENTION_V] = lehr_emit_assume(g, in[LEHR_ATTENTION_V], &values);
            return true;
        }
    }
    lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                "q is %s, k %s and v %s; make them [...,H,T,D], [...,G,S,D] and [...,G,S,E], where G divides H",
                lehr_type_text(g, q), lehr_type_text(g, k), lehr_type_text(g, v));
    return false;
}

static lehr_value bias_from(lehr_graph *g, lehr_value mask, const lehr_value *in) {
    const lehr_type *q = lehr_type_of(g, in[LEHR_ATTENTION_Q]), *given = lehr_type_of(g, mask);
    const lehr_type scores = lehr_with_size(q, q->rank - 1, lehr_size_of(g, in[LEHR_ATTENTION_K], -2));
    lehr_type both = scores;
    if ((given->dtype != LEHR_BOOL && !lehr_is_float(given->dtype)) || !lehr_broadcast_shapes(g, op, &both, given) ||
        !lehr_shapes_agree(g, op, &both, &scores))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "the mask is %s; make it bools or floats that broadcast to the scores, %s",
                           lehr_type_text(g, given), lehr_type_text(g, &scores));
    if (given->dtype == LEHR_BOOL)
        mask = lehr_where(g, mask, lehr_constant(g, 0), lehr_constant(g, -INFINITY));
    return lehr_stretch(g, lehr_emit_conversion(g, mask, q->dtype), &scores);
}

/* `in` comes with q, k and v. */
static bool complete_operands(lehr_graph *g, const lehr_attention_options *options, lehr_value *in,
                              lehr_attention_attributes *a) {
    const lehr_attention_options o = options ? *options : (lehr_attention_options){0};
    const lehr_value q = in[LEHR_ATTENTION_Q];
    if (!lehr_node_of(g, in[LEHR_ATTENTION_V]) ||
        !lehr_check_factors(g, op, q, in[LEHR_ATTENTION_K], in[LEHR_ATTENTION_V]) || !fit_keys_and_values(g, in))
        return false;
    *a = (lehr_attention_attributes){
        .is_causal = o.is_causal, .has_bias = lehr_has_value(o.mask), .has_dropout = o.dropout != 0};
    const lehr_value scale =
        o.scale != 0 ? lehr_constant(g, o.scale) : lehr_rsqrt(g, lehr_size_value(g, lehr_size_of(g, q, -1)));
    in[LEHR_ATTENTION_SCALE] = lehr_emit_conversion(g, scale, lehr_dtype_of(g, q));
    for (int i = LEHR_ATTENTION_BIAS; i < LEHR_ATTENTION_FORWARD_OPERANDS; i++)
        in[i] = in[LEHR_ATTENTION_SCALE];
    if (a->has_bias)
        in[LEHR_ATTENTION_BIAS] = bias_from(g, o.mask, in);
    if (a->has_dropout) {
        const lehr_drop drop = lehr_draw_drop(g, op, o.dropout, lehr_dtype_of(g, q));
        in[LEHR_ATTENTION_DROP_KEY] = drop.key;
        in[LEHR_ATTENTION_DROP_FIRST_ROW] = drop.first_row;
        in[LEHR_ATTENTION_DROP_THRESHOLD] = drop.threshold;
        in[LEHR_ATTENTION_DROP_BOOST] = drop.boost;
    }
    return !lehr_stopped(g);
}

lehr_value lehr_attention(lehr_graph *g, lehr_value q, lehr_value k, lehr_value v,
                          const lehr_attention_options *options) {
    lehr_value in[LEHR_ATTENTION_FORWARD_OPERANDS] = {q, k, v};
    lehr_attention_attributes a;
    if (!complete_operands(g, options, in, &a))
        return LEHR_NO_VALUE;
    const lehr_type *type = lehr_type_of(g, in[LEHR_ATTENTION_Q]);
    const lehr_type y = lehr_with_size(type, type->rank - 1, lehr_size_of(g, v, -1));
    return lehr_emit(g, &lehr_op_attention, (lehr_operands){LEHR_LENGTH(in), in}, &y, &a);
}

lehr_value lehr_attention_weights(lehr_graph *g, lehr_value q, lehr_value k, const lehr_attention_options *options) {
    lehr_value in[LEHR_ATTENTION_FORWARD_OPERANDS] = {q, k, k};
    lehr_attention_attributes a;
    return complete_operands(g, options, in, &a) ? lehr_emit_attention_weights(g, in, &a) : LEHR_NO_VALUE;
}
