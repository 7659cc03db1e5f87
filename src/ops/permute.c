/* permute: the same axes in another order. */
#include <string.h>

#include "ops/checks.h"

static const lehr_layout *order_of(const lehr_node *n) { return &LEHR_ATTRIBUTES(permute, n)->order; }

static lehr_type permuted(const lehr_type *from, const lehr_layout *order) {
    lehr_type to = *from;
    for (int axis = 0; axis < from->rank; axis++)
        to.size[axis] = from->size[order->axis[axis]];
    return to;
}

static bool permute_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_axes seen = 0;
    for (int axis = 0; axis < n->type.rank; axis++)
        seen |= 1U << order_of(n)->axis[axis];
    if (n->in_count != 1 || seen != lehr_every_axis(n->in[0]->type.rank))
        return false;
    const lehr_type wanted = permuted(&n->in[0]->type, order_of(n));
    return lehr_same_type(&n->type, &wanted);
}

static void permute_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    for (int axis = 0; axis < n->type.rank; axis++)
        lehr_append(text, "%s%d", axis ? "," : "permute(", order_of(n)->axis[axis]);
    lehr_append(text, ")");
}

static lehr_value permute_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    lehr_layout back = lehr_row_major();
    for (int axis = 0; axis < n->type.rank; axis++)
        back.axis[order_of(n)->axis[axis]] = (int8_t)axis;
    return lehr_emit_permute(g, dy, back);
}

static lehr_value permute_simplify(lehr_graph *g, const lehr_node *n) {
    if (n->in[0]->op != &lehr_op_permute)
        return LEHR_NO_VALUE;
    lehr_layout both;
    for (int axis = 0; axis < LEHR_MAX_RANK; axis++)
        both.axis[axis] = order_of(n->in[0])->axis[order_of(n)->axis[axis]];
    return lehr_emit_permute(g, n->in[0]->in[0]->out, both);
}

static const lehr_expr *permute_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    lehr_point source = *at;
    for (int axis = 0; axis < n->type.rank; axis++)
        source.index[order_of(n)->axis[axis]] = at->index[axis];
    return lehr_element(l, n->in[0], &source);
}

static int permute_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g, (void)operand;
    return order_of(n)->axis[axis];
}

const lehr_op lehr_op_permute = {.name = "permute",
                                 .kind = LEHR_OP_VIEW,
                                 .attribute_bytes = sizeof(lehr_permute_attributes),
                                 .verify = permute_verify,
                                 .describe = permute_describe,
                                 .grad = permute_grad,
                                 .simplify = permute_simplify,
                                 .lower = permute_lower,
                                 .source_axis = permute_source_axis};

lehr_value lehr_emit_permute(lehr_graph *g, lehr_value x, lehr_layout order) {
    const lehr_layout unchanged = lehr_row_major();
    if (memcmp(&order, &unchanged, sizeof order) == 0)
        return x;
    const lehr_type type = permuted(lehr_type_of(g, x), &order);
    return lehr_emit(g, &lehr_op_permute, LEHR_OPERANDS(x), &type, &(lehr_permute_attributes){order});
}

lehr_value lehr_permute(lehr_graph *g, lehr_value x, lehr_ints axes) {
    const lehr_node *n = lehr_node_of(g, x);
    lehr_axes listed;
    if (!n || !lehr_check_axes(g, "permute", n->type.rank, axes, &listed))
        return LEHR_NO_VALUE;
    if (axes.count != n->type.rank)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "permute", "%d axes are listed for %s; list each of its axes once",
                           axes.count, lehr_type_text(g, &n->type));
    lehr_layout order = lehr_row_major();
    for (int axis = 0; axis < axes.count; axis++)
        order.axis[axis] = (int8_t)((axes.at[axis] + axes.count) % axes.count);
    return lehr_emit_permute(g, x, order);
}

lehr_value lehr_transpose(lehr_graph *g, lehr_value x, int a, int b) {
    const int rank = lehr_type_of(g, x)->rank;
    if (!lehr_check_axis(g, "transpose", rank, &a) || !lehr_check_axis(g, "transpose", rank, &b))
        return LEHR_NO_VALUE;
    lehr_layout order = lehr_row_major();
    order.axis[a] = (int8_t)b;
    order.axis[b] = (int8_t)a;
    return lehr_emit_permute(g, x, order);
}
