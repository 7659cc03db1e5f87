/* conversion: gives a value a 16-bit dtype with no promise to round it. The autocast pass removes it. */
#include "ops/ops.h"

static bool conversion_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_is_half(n->type.dtype) && lehr_same_shape(&n->type, &n->in[0]->type);
}

static lehr_value conversion_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_conversion(g, dy, n->in[wrt]->type.dtype);
}

const lehr_op lehr_op_conversion = {
    .name = "conversion", .kind = LEHR_OP_COMPOSITE, .verify = conversion_verify, .grad = conversion_grad};

lehr_value lehr_emit_conversion(lehr_graph *g, lehr_value x, lehr_dtype dtype) {
    const lehr_type type = lehr_with_dtype(lehr_type_of(g, x), dtype);
    if (!lehr_is_half(dtype) || lehr_dtype_of(g, x) == dtype)
        return lehr_cast(g, x, dtype);
    return lehr_emit(g, &lehr_op_conversion, LEHR_OPERANDS(x), &type, NULL);
}
