/* magnitude: an upper bound on the absolute values of an array, for checks that need no more than that. */
#include "ops/magnitude.h"

static bool magnitude_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_is_float(n->in[0]->type.dtype) && n->type.dtype == LEHR_F64 && n->type.rank == 0;
}

lehr_value lehr_emit_largest_magnitude(lehr_graph *g, lehr_value x, lehr_axes first) {
    const lehr_axes all = lehr_every_axis(lehr_type_of(g, x)->rank);
    const lehr_value partial = lehr_emit_reduce(g, LEHR_FN_MAX, lehr_abs(g, x), first);
    const lehr_value largest = lehr_emit_squeeze(g, lehr_emit_reduce(g, LEHR_FN_MAX, partial, all), all);
    return lehr_cast(g, lehr_relu(g, largest), LEHR_F64); /* the maximum of an empty array is -inf */
}

static lehr_value magnitude_decompose(lehr_graph *g, const lehr_node *n) {
    return lehr_emit_largest_magnitude(g, n->in[0]->out, 0);
}

const lehr_op lehr_op_magnitude = {
    .name = "magnitude", .kind = LEHR_OP_COMPOSITE, .verify = magnitude_verify, .decompose = magnitude_decompose};

lehr_value lehr_emit_magnitude(lehr_graph *g, lehr_value x) {
    return lehr_emit(g, &lehr_op_magnitude, LEHR_OPERANDS(x), &(lehr_type){.dtype = LEHR_F64}, NULL);
}
