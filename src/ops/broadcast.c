/* broadcast: repeats a value along new leading axes, and along its axes of size 1. */
#include "ops/checks.h"

static int new_axes(const lehr_node *n) { return n->type.rank - n->in[0]->type.rank; }

static int broadcast_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g;
    const int source = axis - new_axes(n);
    return source >= 0 && lehr_same(n->in[operand]->type.size[source], n->type.size[axis]) ? source : -1;
}

static lehr_axes repeated_axes(lehr_graph *g, const lehr_node *n) {
    lehr_axes axes = 0;
    for (int axis = 0; axis < n->type.rank; axis++)
        axes |= (lehr_axes)(broadcast_source_axis(g, n, 0, axis) < 0) << axis;
    return axes & lehr_long_axes(&n->type);
}

static bool broadcast_verify(lehr_graph *g, const lehr_node *n) {
    bool fits = n->in_count == 1 && n->in[0]->type.dtype == n->type.dtype && new_axes(n) >= 0;
    for (int axis = 0; fits && axis < n->in[0]->type.rank; axis++)
        fits = lehr_is(n->in[0]->type.size[axis], 1) || broadcast_source_axis(g, n, 0, axis + new_axes(n)) == axis;
    return fits;
}

static lehr_value broadcast_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_reshape(g, lehr_emit_reduce(g, LEHR_FN_ADD, dy, repeated_axes(g, n)), &n->in[wrt]->type);
}

static lehr_value broadcast_simplify(lehr_graph *g, const lehr_node *n) {
    if (!repeated_axes(g, n))
        return lehr_emit_reshape(g, n->in[0]->out, &n->type);
    return n->in[0]->op == &lehr_op_broadcast ? lehr_emit_broadcast(g, n->in[0]->in[0]->out, &n->type) : LEHR_NO_VALUE;
}

static const lehr_expr *broadcast_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    lehr_point source = {.guard = at->guard, .serial_loops = at->serial_loops};
    for (int axis = 0; axis < n->in[0]->type.rank; axis++)
        if (!lehr_is(n->in[0]->type.size[axis], 1))
            source.index[axis] = at->index[axis + new_axes(n)];
    return lehr_element(l, n->in[0], &source);
}

/* A single element is computed once in each kernel, outside its loops. */
static bool broadcast_wants_stored(lehr_graph *g, const lehr_node *n, int operand) {
    (void)g;
    return lehr_long_axes(&n->in[operand]->type) != 0;
}

const lehr_op lehr_op_broadcast = {.name = "broadcast",
                                   .kind = LEHR_OP_VIEW,
                                   .verify = broadcast_verify,
                                   .grad = broadcast_grad,
                                   .simplify = broadcast_simplify,
                                   .lower = broadcast_lower,
                                   .source_axis = broadcast_source_axis,
                                   .wants_stored = broadcast_wants_stored};

lehr_value lehr_emit_broadcast(lehr_graph *g, lehr_value x, const lehr_type *type) {
    return lehr_emit_view(g, &lehr_op_broadcast, x, type);
}

lehr_value lehr_broadcast_to(lehr_graph *g, lehr_value x, lehr_shape shape) {
    const lehr_node *n = lehr_node_of(g, x);
    lehr_type to = {.dtype = lehr_dtype_of(g, x)};
    if (!n || !lehr_check_shape(g, "broadcast_to", shape, &to))
        return LEHR_NO_VALUE;
    lehr_type both = to;
    if (!lehr_broadcast_shapes(g, "broadcast_to", &both, &n->type) || !lehr_shapes_agree(g, "broadcast_to", &both, &to))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "broadcast_to",
                           "%s cannot become %s; only new leading axes and those fixed at 1 can be repeated",
                           lehr_type_text(g, &n->type), lehr_type_text(g, &to));
    return lehr_stretch(g, x, &to);
}
