/* Complex numbers, each a pair of floats along the last axis. */
#include <math.h>

#include "ops/checks.h"

enum { REAL_PART, IMAGINARY_PART, PARTS };

static const lehr_node *check_complex(lehr_graph *g, const char *op, lehr_value z) {
    const lehr_node *n = lehr_check_float(g, op, z);
    if (!n)
        return NULL;
    if (n->type.rank > 0 && lehr_peek_size(g, n->type.size[n->type.rank - 1]) == PARTS)
        return lehr_node_of(g, lehr_fix_axis(g, op, z, n->type.rank - 1));
    lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                "found %s; give it a last axis of fixed size 2, the real and the imaginary part, as lehr_complex does",
                lehr_type_text(g, &n->type));
    return NULL;
}

static lehr_value part_of(lehr_graph *g, const lehr_node *z, int part) {
    if (!z)
        return LEHR_NO_VALUE;
    const int last = z->type.rank - 1;
    return lehr_emit_squeeze(g, lehr_emit_slice(g, z->out, last, lehr_fixed(part), lehr_fixed(1)), 1U << last);
}

lehr_value lehr_real(lehr_graph *g, lehr_value z) { return part_of(g, check_complex(g, "real", z), REAL_PART); }
lehr_value lehr_imag(lehr_graph *g, lehr_value z) { return part_of(g, check_complex(g, "imag", z), IMAGINARY_PART); }

lehr_value lehr_complex(lehr_graph *g, lehr_value real, lehr_value imag) {
    if (!lehr_check_factors(g, "complex", real, imag, LEHR_NO_VALUE))
        return LEHR_NO_VALUE;
    lehr_type shape = *lehr_type_of(g, real);
    if (!lehr_broadcast_shapes(g, "complex", &shape, lehr_type_of(g, imag)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "complex", "the parts %s and %s do not broadcast; give them one shape",
                           lehr_type_text(g, &shape), lehr_type_text(g, lehr_type_of(g, imag)));
    lehr_value parts[PARTS] = {real, imag};
    for (int i = 0; i < PARTS; i++)
        parts[i] = lehr_unsqueeze(g, lehr_stretch(g, parts[i], &shape), -1);
    return lehr_cat(g, parts, PARTS, -1);
}

static lehr_type type_of_part(const lehr_node *z) { return lehr_without_axes(&z->type, 1U << (z->type.rank - 1)); }

static bool abs_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    if (n->in_count != 1 || n->in[0]->type.rank == 0)
        return false;
    const lehr_type wanted = type_of_part(n->in[0]);
    return lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &wanted);
}

/* larger * sqrt(1 + (smaller / larger)^2), which squares nothing that could overflow or vanish. */
static lehr_value abs_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_value a = lehr_abs(g, part_of(g, n->in[0], REAL_PART));
    const lehr_value b = lehr_abs(g, part_of(g, n->in[0], IMAGINARY_PART));
    const lehr_value larger = lehr_maximum(g, a, b), one = lehr_full_like(g, a, 1);
    const lehr_value quotient = lehr_div(g, lehr_minimum(g, a, b), larger);
    const lehr_value ratio = lehr_where(g, lehr_eq(g, a, b), one, quotient); /* also for two zeros or infinities */
    return lehr_mul(g, larger, lehr_sqrt(g, lehr_add(g, one, lehr_mul(g, ratio, ratio))));
}

/* dy z / |z|. At 0 it divides by infinity, which gives 0 here and in the next derivative. */
static lehr_value abs_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_value is_zero = lehr_eq(g, n->out, lehr_full_like(g, n->out, 0));
    const lehr_value length = lehr_where(g, is_zero, lehr_full_like(g, n->out, INFINITY), n->out);
    const lehr_value direction = lehr_div(g, n->in[wrt]->out, lehr_unsqueeze(g, length, -1));
    return lehr_mul(g, lehr_unsqueeze(g, dy, -1), direction);
}

static const lehr_op abs_op = {.name = "complex_abs",
                               .kind = LEHR_OP_COMPOSITE,
                               .verify = abs_verify,
                               .grad = abs_grad,
                               .decompose = abs_decompose};

lehr_value lehr_complex_abs(lehr_graph *g, lehr_value z) {
    const lehr_node *n = check_complex(g, abs_op.name, z);
    if (!n)
        return LEHR_NO_VALUE;
    const lehr_type type = type_of_part(n);
    return lehr_emit(g, &abs_op, LEHR_OPERANDS(n->out), &type, NULL);
}
