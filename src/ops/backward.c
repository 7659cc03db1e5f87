/* Reverse-mode differentiation: each op's gradient rule, from the last node back. */
#include "ops/ops.h"

static void pull_back(lehr_graph *g, const lehr_node *n, lehr_value *gradient, int first) {
    g->place = n->place;
    g->place.backward = true;
    /* Last operand first: a weight's gradient then precedes the input's, which is followed at once by its readers. */
    for (int i = n->in_count - 1; i >= 0; i--) {
        if (n->in[i]->id < first || !lehr_is_float(n->in[i]->type.dtype))
            continue;
        const lehr_value part = n->op->grad(g, n, i, gradient[n->id - first]);
        lehr_value *total = &gradient[n->in[i]->id - first];
        if (lehr_has_value(part))
            *total = lehr_has_value(*total) ? lehr_add(g, *total, part) : part;
    }
}

lehr_value *lehr_backward(lehr_graph *g, const lehr_node *root, lehr_value seed, int first) {
    lehr_value *gradient = LEHR_NEW(g->arena, lehr_value, root->id + 1 - first);
    gradient[root->id - first] = seed;
    for (int id = root->id; id >= first; id--)
        if (lehr_has_value(gradient[id - first]) && g->nodes.at[id]->op->grad)
            pull_back(g, g->nodes.at[id], gradient, first);
    return gradient;
}

lehr_value lehr_emit_unmerged_copy(lehr_graph *g, lehr_value x) {
    return lehr_emit_pointwise(g, LEHR_FN_CAST, lehr_dtype_of(g, x), LEHR_OPERANDS(x));
}

lehr_value lehr_grad_of_decomposition(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    lehr_node copy = *n;
    copy.in = lehr_arena_copy(g->arena, n->in, (size_t)n->in_count * sizeof(lehr_node *));
    const lehr_node *x = copy.in[wrt] = lehr_node_of(g, lehr_emit_unmerged_copy(g, n->in[wrt]->out));
    const lehr_node *y = lehr_node_of(g, n->op->decompose(g, &copy));
    return y->id < x->id ? LEHR_NO_VALUE : lehr_backward(g, y, dy, x->id)[0];
}
