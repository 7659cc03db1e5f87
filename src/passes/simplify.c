/* Operands are simplified before their readers, so one sweep is enough.
 *   before                               after
 *   %0 = input 0    : f32[B,T,64]        %0 = input 0    : f32[B,T,64]
 *   %1 = reshape %0 : f32[B*T,64]        %1 = reshape %0 : f32[B,T,8,8]
 *   %2 = reshape %1 : f32[B,T,8,8]
 */
#include "ops/ops.h"
#include "passes/passes.h"

static lehr_value simplify(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    if (n->op == &lehr_op_input || n->op->is_collective)
        return LEHR_NO_VALUE;
    if (lehr_is(lehr_element_count(g->sizes, &n->type), 0))
        return lehr_emit_constant(g, &n->type, (lehr_scalar){0});
    if (n->op->kind == LEHR_OP_VIEW && n->op != &lehr_op_unfold && n->in[0]->op == &lehr_op_constant)
        return lehr_emit_constant(g, &n->type, LEHR_ATTRIBUTES(constant, n->in[0])->number);
    return n->op->simplify ? n->op->simplify(g, n) : LEHR_NO_VALUE;
}

void lehr_simplify(lehr_graph *g) { lehr_rewrite(g, simplify, NULL, LEHR_MERGE_EQUAL_NODES); }
