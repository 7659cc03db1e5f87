/* grad and detach: where gradients are asked for, and where they stop. */
#include "ops/checks.h"

static bool detach_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && lehr_same_type(&n->type, &n->in[0]->type);
}

static lehr_value detach_decompose(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in[0]->out;
}

const lehr_op lehr_op_detach = {
    .name = "detach",
    .kind = LEHR_OP_COMPOSITE,
    .verify = detach_verify,
    .simplify = detach_decompose,
    .decompose = detach_decompose,
};

lehr_value lehr_detach(lehr_graph *g, lehr_value x) {
    const lehr_node *n = lehr_node_of(g, x);
    return n ? lehr_emit(g, &lehr_op_detach, LEHR_OPERANDS(x), &n->type, NULL) : LEHR_NO_VALUE;
}

static bool grad_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 2 && !lehr_long_axes(&n->in[0]->type) && lehr_is_float(n->in[0]->type.dtype) &&
           lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &n->in[1]->type);
}

const lehr_op lehr_op_grad = {.name = "grad", .kind = LEHR_OP_COMPOSITE, .verify = grad_verify};

lehr_value lehr_grad(lehr_graph *g, lehr_value loss, lehr_value x) {
    const lehr_node *of = lehr_check_float(g, "grad", loss), *wrt = lehr_check_float(g, "grad", x);
    if (!of || !wrt)
        return LEHR_NO_VALUE;
    if (lehr_long_axes(&of->type))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "grad", "the loss is %s; reduce it to a scalar, with lehr_mean for one",
                           lehr_type_text(g, &of->type));
    return lehr_emit(g, &lehr_op_grad, LEHR_OPERANDS(loss, x), &wrt->type, NULL);
}

static const bool *trace_gradient_flow(lehr_graph *g, const lehr_node *loss) {
    bool *reached = LEHR_NEW(g->arena, bool, loss->id + 1);
    if (!reached)
        return NULL;
    reached[loss->id] = lehr_is_float(loss->type.dtype);
    for (int id = loss->id; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        for (int i = 0; reached[id] && (n->op->grad || n->op == &lehr_op_grad) && i < n->in_count; i++)
            reached[n->in[i]->id] = lehr_is_float(n->in[i]->type.dtype);
    }
    return reached;
}

bool lehr_has_grad(lehr_graph *g, lehr_value loss, lehr_value x) {
    const lehr_node *of = lehr_node_of(g, loss), *wrt = lehr_node_of(g, x);
    if (!of || !wrt || wrt->id > of->id)
        return false;
    if (g->gradient_flow.loss != of) { /* an optimizer asks once for each parameter */
        g->gradient_flow.loss = of;
        g->gradient_flow.reached = trace_gradient_flow(g, of);
    }
    return g->gradient_flow.reached && g->gradient_flow.reached[wrt->id];
}
