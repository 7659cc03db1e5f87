/* A reduction to one number has one row, which is one task. So a large one first keeps its outermost axis.
 *   before                                 after
 *   %1 = reduce_add(0,1) %0 : f32[1,1]     %1 = reduce_add(1) %0 : f32[B,1]
 *                                          %2 = reduce_add(0) %1 : f32[1,1]
 */
#include "ops/ops.h"
#include "passes/passes.h"

enum { ONE_TASK = 1 << 14 };

static lehr_value split(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    if (n->op != &lehr_op_reduce || lehr_long_axes(&n->type) ||
        lehr_at_most(lehr_element_count(g->sizes, &n->in[0]->type), ONE_TASK))
        return LEHR_NO_VALUE;
    const lehr_reduce_attributes *r = n->attributes;
    const lehr_axes inner = r->axes & (r->axes - 1);
    return lehr_emit_reduce(g, r->function, lehr_emit_reduce(g, r->function, n->in[0]->out, inner), r->axes);
}

void lehr_split_reductions(lehr_graph *g) { lehr_rewrite(g, split, NULL, LEHR_MERGE_TWINS); }
