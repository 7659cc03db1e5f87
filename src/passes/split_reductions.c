/* A reduction to one number has one row, and so only one task. A large one is split into two: the first keeps the
 * outermost long axis, and the second reduces that. One along a single axis is first reshaped into rows.
 *   before                                 after
 *   %1 = reduce_add(0,1) %0 : f32[1,1]     %1 = reduce_add(1) %0 : f32[B,1]
 *                                          %2 = reduce_add(0) %1 : f32[1,1] */
#include "ops/ops.h"
#include "passes/passes.h"

enum { ONE_TASK = 1 << 14 };

static lehr_value in_two_steps(lehr_graph *g, lehr_function function, lehr_value x) {
    const lehr_axes long_axes = lehr_long_axes(lehr_type_of(g, x));
    return lehr_emit_reduce(g, function, lehr_emit_reduce(g, function, x, long_axes & (long_axes - 1)), long_axes);
}

static lehr_value in_rows(lehr_graph *g, const lehr_node *n, int64_t count) {
    const lehr_function function = LEHR_ATTRIBUTES(reduce, n)->function;
    const lehr_dtype dtype = n->type.dtype;
    const int64_t rest = count % ONE_TASK;
    const lehr_value flat = lehr_emit_reshape(g, n->in[0]->out, &(lehr_type){dtype, 1, {lehr_fixed(count)}});
    const lehr_value rows =
        lehr_emit_reshape(g, lehr_emit_slice(g, flat, 0, lehr_fixed(0), lehr_fixed(count - rest)),
                          &(lehr_type){dtype, 2, {lehr_fixed(count / ONE_TASK), lehr_fixed(ONE_TASK)}});
    const lehr_value most = lehr_emit_reshape(g, in_two_steps(g, function, rows), &n->type);
    if (rest == 0)
        return most;
    const lehr_value last = lehr_emit_slice(g, flat, 0, lehr_fixed(count - rest), lehr_fixed(rest));
    const lehr_value of_last = lehr_emit_reshape(g, lehr_emit_reduce(g, function, last, 1), &n->type);
    return lehr_emit_pointwise(g, function, dtype, LEHR_OPERANDS(most, of_last));
}

static lehr_value split(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    if (n->op != &lehr_op_reduce || lehr_long_axes(&n->type))
        return LEHR_NO_VALUE;
    const lehr_size count = lehr_element_count(g->sizes, &n->in[0]->type);
    if (lehr_at_most(count, ONE_TASK))
        return LEHR_NO_VALUE;
    if (__builtin_popcount(lehr_long_axes(&n->in[0]->type)) > 1)
        return in_two_steps(g, LEHR_ATTRIBUTES(reduce, n)->function, n->in[0]->out);
    return lehr_is_fixed(count) && count.code >= 4L * ONE_TASK ? in_rows(g, n, count.code) : LEHR_NO_VALUE;
}

void lehr_split_reductions(lehr_graph *g) { lehr_rewrite(g, split, NULL, LEHR_MERGE_EQUAL_NODES); }
