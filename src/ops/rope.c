/* Rotary position embedding. The rotation is a composite, since its gradient is simply the rotation back. */
#include <math.h>

#include "ops/checks.h"

enum { X, COSINES, SINES, OPERANDS };

static const lehr_op rotate_op;

static bool rotate_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == OPERANDS && lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &n->in[X]->type) &&
           n->in[COSINES]->type.rank == 2 && lehr_same_type(&n->in[COSINES]->type, &n->in[SINES]->type);
}

static lehr_value rotate_decompose(lehr_graph *g, const lehr_node *n) {
    const int last = n->type.rank - 1;
    const lehr_value cosines = n->in[COSINES]->out, sines = n->in[SINES]->out;
    const lehr_size half = n->in[SINES]->type.size[1];
    const lehr_value low = lehr_emit_slice(g, n->in[X]->out, last, lehr_fixed(0), half);
    const lehr_value high = lehr_emit_slice(g, n->in[X]->out, last, half, half);
    const lehr_value low_kept = lehr_mul(g, low, cosines), high_kept = lehr_mul(g, high, cosines);
    const lehr_value new_low = lehr_sub(g, low_kept, lehr_mul(g, high, sines));
    const lehr_value new_high = lehr_add(g, high_kept, lehr_mul(g, low, sines));
    return lehr_cat(g, (const lehr_value[]){new_low, new_high}, 2, last);
}

static lehr_value rotate_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    if (wrt != X)
        return LEHR_NO_VALUE;
    const lehr_value back = lehr_neg(g, n->in[SINES]->out);
    return lehr_emit(g, &rotate_op, LEHR_OPERANDS(dy, n->in[COSINES]->out, back), &n->type, NULL);
}

static const lehr_op rotate_op = {.name = "rope",
                                  .kind = LEHR_OP_COMPOSITE,
                                  .verify = rotate_verify,
                                  .grad = rotate_grad,
                                  .decompose = rotate_decompose};

static lehr_value frequencies_of(lehr_graph *g, lehr_dtype dtype, lehr_size half, const lehr_rope_options *o) {
    if (lehr_has_value(o->frequencies)) {
        const lehr_type fitting = lehr_with_size(lehr_type_of(g, o->frequencies), 0, half);
        return lehr_detach(g, lehr_cast(g, lehr_emit_assume(g, o->frequencies, &fitting), dtype));
    }
    const lehr_value j = lehr_arange(g, half, dtype);
    const lehr_value exponent = lehr_div(g, lehr_neg(g, j), lehr_emit_size(g, half, dtype));
    return lehr_pow(g, lehr_full_like(g, j, o->base != 0 ? o->base : 10000), exponent);
}

/* [T, half]: position * frequency */
static lehr_value angles_of(lehr_graph *g, const lehr_type *x, lehr_size half, const lehr_rope_options *o) {
    const lehr_value frequency = frequencies_of(g, x->dtype, half, o);
    lehr_value position = lehr_arange(g, x->size[x->rank - 2], x->dtype);
    if (lehr_has_value(o->offset))
        position = lehr_add(g, position, lehr_detach(g, lehr_cast(g, o->offset, x->dtype)));
    return lehr_mul(g, lehr_unsqueeze(g, position, 1), frequency);
}

static bool has_one_for_each_pair(lehr_graph *g, const lehr_type *x, const lehr_type *frequencies) {
    const lehr_size half = lehr_size_div(g, x->size[x->rank - 1], lehr_fixed(2));
    return frequencies->rank == 1 && lehr_sizes_agree(g, rotate_op.name, frequencies->size[0], half);
}

static bool check_rope(lehr_graph *g, const lehr_type *x, const lehr_rope_options *o) {
    if (x->rank < 2 || lehr_peek_size(g, x->size[x->rank - 1]) % 2 != 0)
        lehr_refuse(g, LEHR_ERROR_SHAPE, rotate_op.name, "x is %s; give it [...,T,D] with an even D",
                    lehr_type_text(g, x));
    else if (!(isfinite(o->base) && o->base >= 0))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, rotate_op.name, "the base is %g; use a positive number, such as 10000",
                    o->base);
    else if (lehr_has_value(o->offset) && lehr_type_of(g, o->offset)->rank > 0)
        lehr_refuse(g, LEHR_ERROR_SHAPE, rotate_op.name, "the offset is %s; give a scalar, such as a lehr_number",
                    lehr_type_text(g, lehr_type_of(g, o->offset)));
    else if (lehr_has_value(o->frequencies) && !has_one_for_each_pair(g, x, lehr_type_of(g, o->frequencies)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, rotate_op.name, "the frequencies are %s and x is %s; give [D/2] of them",
                    lehr_type_text(g, lehr_type_of(g, o->frequencies)), lehr_type_text(g, x));
    return !lehr_stopped(g);
}

lehr_value lehr_rope(lehr_graph *g, lehr_value x, const lehr_rope_options *options) {
    const lehr_rope_options o = options ? *options : (lehr_rope_options){0};
    const lehr_node *n = lehr_check_float(g, rotate_op.name, x);
    if (!n || !check_rope(g, &n->type, &o))
        return LEHR_NO_VALUE;
    const int last = n->type.rank - 1;
    const lehr_size half = lehr_size_div(g, n->type.size[last], lehr_fixed(2));
    const lehr_type even = lehr_with_size(&n->type, last, lehr_size_add(g, half, half));
    const lehr_type wide = lehr_with_dtype(&even, lehr_compute_dtype(even.dtype));
    const lehr_value angles = angles_of(g, &wide, half, &o);
    const lehr_value cosines = lehr_cos(g, angles), sines = lehr_sin(g, angles);
    const lehr_value y =
        lehr_emit(g, &rotate_op, LEHR_OPERANDS(lehr_emit_assume(g, x, &even), cosines, sines), &even, NULL);
    return lehr_emit_assume(g, y, &n->type);
}
