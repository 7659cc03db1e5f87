/* Reverse-mode differentiation, from graph to graph.
 *
 * The first `grad` of a loss adds the backward pass for every value that the loss depends on, and each `grad` then
 * picks its own. What nobody picked is dead, and goes with the next pass. Earlier gradients are plain nodes by then, so
 * a gradient of a gradient needs nothing more. */
#include "ops/ops.h"
#include "passes/passes.h"

static void pull_back(lehr_graph *g, const lehr_node *n, lehr_value *gradient) {
    g->place = n->place;
    g->place.backward = true;
    /* Last operand first: a weight's gradient then precedes the input's, which is followed at once by its readers. */
    for (int i = n->in_count - 1; i >= 0; i--) {
        if (!lehr_is_float(n->in[i]->type.dtype))
            continue;
        const lehr_value part = n->op->grad(g, n, i, gradient[n->id]);
        lehr_value *total = &gradient[n->in[i]->id];
        if (lehr_has_value(part))
            *total = lehr_has_value(*total) ? lehr_add(g, *total, part) : part;
    }
}

/* By node, up to the loss. */
static lehr_value *backward(lehr_graph *g, const lehr_node *loss) {
    lehr_value *gradient = LEHR_NEW(g->arena, lehr_value, loss->id + 1);
    gradient[loss->id] = lehr_full_like(g, loss->out, 1);
    for (int id = loss->id; id >= 0; id--)
        if (lehr_has_value(gradient[id]) && g->nodes.at[id]->op->grad)
            pull_back(g, g->nodes.at[id], gradient);
    return gradient;
}

static lehr_value fill_in(lehr_graph *g, const lehr_node *n, void *gradients_by_loss) {
    if (n->op != &lehr_op_grad)
        return LEHR_NO_VALUE;
    const lehr_node *loss = n->in[0], *x = n->in[1];
    void **slot = lehr_map_slot(gradients_by_loss, &loss->id, sizeof loss->id);
    if (!*slot)
        *slot = backward(g, loss);
    const lehr_value *gradient = *slot;
    g->place = n->place;
    if (x->id > loss->id || !lehr_has_value(gradient[x->id]))
        return lehr_full_like(g, x->out, 0);
    /* A node of its own, since two gradients may be one value, and yet be differentiated apart. */
    return lehr_emit_pointwise(g, LEHR_FN_CAST, x->type.dtype, LEHR_OPERANDS(gradient[x->id]));
}

void lehr_differentiate(lehr_graph *g) {
    lehr_map gradients_by_loss = {.arena = g->arena};
    lehr_rewrite(g, fill_in, &gradients_by_loss, LEHR_KEEP_TWINS);
}
