/* Reverse-mode differentiation, from graph to graph.
 *
 * The first `grad` of a loss adds the backward pass for every value that the loss depends on, and each `grad` then
 * selects its own result. Unused gradients are dead code, which the next pass drops. Earlier gradients are plain nodes
 * by then, so a gradient of a gradient needs no special case. */
#include "ops/ops.h"
#include "passes/passes.h"

static lehr_value fill_in(lehr_graph *g, const lehr_node *n, void *gradients_by_loss) {
    if (n->op != &lehr_op_grad)
        return LEHR_NO_VALUE;
    const lehr_node *loss = n->in[0], *x = n->in[1];
    void **slot = lehr_map_slot(gradients_by_loss, &loss->id, sizeof loss->id);
    if (!*slot)
        *slot = lehr_backward(g, loss, lehr_full_like(g, loss->out, 1), 0);
    const lehr_value *gradient = *slot;
    g->place = n->place;
    if (x->id > loss->id || !lehr_has_value(gradient[x->id]))
        return lehr_full_like(g, x->out, 0);
    /* Two gradients may be the same value, and yet be differentiated separately. */
    return lehr_emit_unmerged_copy(g, gradient[x->id]);
}

void lehr_differentiate(lehr_graph *g) {
    lehr_map gradients_by_loss = {.arena = g->arena};
    lehr_rewrite(g, fill_in, &gradients_by_loss, LEHR_KEEP_EQUAL_NODES);
}
