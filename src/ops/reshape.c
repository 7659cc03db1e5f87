/* reshape and assume: the same elements in the same order, under other sizes. */
#include "ops/checks.h"

/* Runs of axes, before and after a reshape, that hold the same elements. Axes of size 1 are in none. */
typedef struct {
    int count;
    lehr_axes from[LEHR_MAX_RANK], to[LEHR_MAX_RANK];
} runs;

static runs match_runs(lehr_graph *g, const lehr_node *n) {
    const lehr_type *from = &n->in[0]->type, *to = &n->type;
    runs found = {0};
    lehr_axes from_left = lehr_long_axes(from), to_left = lehr_long_axes(to);
    for (int i = 1; i <= from->rank; i++)
        for (int j = 1; j <= to->rank; j++) {
            const lehr_axes a = from_left & lehr_every_axis(i), b = to_left & lehr_every_axis(j);
            if (a && b && lehr_same(lehr_axes_count(g->sizes, from, a), lehr_axes_count(g->sizes, to, b))) {
                found.from[found.count] = a;
                found.to[found.count++] = b;
                from_left &= ~a;
                to_left &= ~b;
            }
        }
    return found;
}

static bool reshape_verify(lehr_graph *g, const lehr_node *n) {
    return n->in_count == 1 && n->in[0]->type.dtype == n->type.dtype &&
           lehr_same(lehr_element_count(g->sizes, &n->in[0]->type), lehr_element_count(g->sizes, &n->type));
}

static lehr_value reshape_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_reshape(g, dy, &n->in[wrt]->type);
}

/* A reshape keeps the order of the elements, so only the last of a chain matters. */
static lehr_value reshape_simplify(lehr_graph *g, const lehr_node *n) {
    return n->in[0]->op == &lehr_op_reshape ? lehr_emit_reshape(g, n->in[0]->in[0]->out, &n->type) : LEHR_NO_VALUE;
}

static const lehr_expr *reshape_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const runs r = match_runs(l->g, n);
    const lehr_layout order = lehr_row_major();
    lehr_point source = {.guard = at->guard, .serial_loops = at->serial_loops};
    for (int i = 0; i < r.count; i++) {
        const lehr_type run = lehr_only_axes(&n->type, r.to[i]);
        lehr_unravel(l->g->sizes, &n->in[0]->type, &order, r.from[i], lehr_offset(l->g->sizes, &run, &order, at),
                     &source);
    }
    return lehr_element(l, n->in[0], &source);
}

/* An axis that several were merged into runs along the last of them. */
static int reshape_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)operand;
    const runs r = match_runs(g, n);
    for (int i = 0; i < r.count; i++)
        if (lehr_has_axis(r.to[i], axis))
            return lehr_last_axis(r.from[i]);
    return -1;
}

/* Taking a merged axis apart again costs divisions, unless the operand lies in memory, where they cancel. */
static bool reshape_wants_stored(lehr_graph *g, const lehr_node *n, int operand) {
    (void)operand;
    const runs r = match_runs(g, n);
    for (int i = 0; i < r.count; i++)
        if (__builtin_popcount(r.from[i]) > 1)
            return true;
    return false;
}

const lehr_op lehr_op_reshape = {.name = "reshape",
                                 .kind = LEHR_OP_VIEW,
                                 .verify = reshape_verify,
                                 .grad = reshape_grad,
                                 .simplify = reshape_simplify,
                                 .lower = reshape_lower,
                                 .source_axis = reshape_source_axis,
                                 .wants_stored = reshape_wants_stored};

static bool assume_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 1 && n->in[0]->type.dtype == n->type.dtype && n->in[0]->type.rank == n->type.rank;
}

static lehr_value assume_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_assume(g, dy, &n->in[wrt]->type);
}

static const lehr_expr *assume_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    return lehr_element(l, n->in[0], at);
}

const lehr_op lehr_op_assume = {
    .name = "assume", .kind = LEHR_OP_VIEW, .verify = assume_verify, .grad = assume_grad, .lower = assume_lower};

lehr_value lehr_emit_view(lehr_graph *g, const lehr_op *op, lehr_value x, const lehr_type *type) {
    const lehr_type *from = lehr_type_of(g, x);
    const lehr_type to = lehr_with_dtype(type, from->dtype);
    return lehr_same_shape(from, &to) ? x : lehr_emit(g, op, LEHR_OPERANDS(x), &to, NULL);
}

lehr_value lehr_emit_reshape(lehr_graph *g, lehr_value x, const lehr_type *type) {
    return lehr_emit_view(g, &lehr_op_reshape, x, type);
}

lehr_value lehr_emit_assume(lehr_graph *g, lehr_value x, const lehr_type *type) {
    return lehr_emit_view(g, &lehr_op_assume, x, type);
}

lehr_value lehr_emit_squeeze(lehr_graph *g, lehr_value x, lehr_axes axes) {
    const lehr_type to = lehr_without_axes(lehr_type_of(g, x), axes);
    return lehr_emit_reshape(g, x, &to);
}

lehr_value lehr_reshape(lehr_graph *g, lehr_value x, lehr_shape shape) {
    const lehr_node *n = lehr_node_of(g, x);
    if (!n || !lehr_check_rank(g, "reshape", shape.rank))
        return LEHR_NO_VALUE;
    lehr_type asked = {.dtype = n->type.dtype}, to = asked;
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        lehr_append_axis(&asked, shape.size[axis]);
        inferred = lehr_is(shape.size[axis], -1) ? axis : inferred;
    }
    const lehr_size count = lehr_element_count(g->sizes, &n->type);
    lehr_type known = inferred < 0 ? asked : lehr_with_size(&asked, inferred, lehr_fixed(1));
    if (inferred >= 0)
        known.size[inferred] = lehr_sizes_div(g->sizes, count, lehr_element_count(g->sizes, &known));
    if (!lehr_check_shape(g, "reshape", (lehr_shape){known.rank, known.size}, &to))
        return LEHR_NO_VALUE;

    const lehr_size new_count = lehr_element_count(g->sizes, &to);
    if (!lehr_sizes_agree(g, "reshape", count, new_count))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "reshape", "%s cannot become %s; keep the number of elements",
                           lehr_type_text(g, &n->type), lehr_type_text(g, &asked));
    if (!lehr_same(count, new_count)) {
        x = lehr_emit_reshape(g, x, &(lehr_type){.rank = 1, .size = {count}});
        x = lehr_emit_assume(g, x, &(lehr_type){.rank = 1, .size = {new_count}});
    }
    return lehr_emit_reshape(g, x, &to);
}

lehr_value lehr_flatten(lehr_graph *g, lehr_value x, int first, int last) {
    if (lehr_type_of(g, x)->rank == 0)
        x = lehr_unsqueeze(g, x, 0);
    const lehr_type *from = lehr_type_of(g, x);
    if (!lehr_check_axis(g, "flatten", from->rank, &first) || !lehr_check_axis(g, "flatten", from->rank, &last))
        return LEHR_NO_VALUE;
    if (first > last)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "flatten", "axis %d comes after axis %d; swap them", first, last);
    lehr_type to = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        if (axis == first)
            lehr_append_axis(&to, lehr_sizes_product(g->sizes, &from->size[first], last - first + 1));
        else if (axis < first || axis > last)
            lehr_append_axis(&to, from->size[axis]);
    }
    return lehr_emit_reshape(g, x, &to);
}

lehr_value lehr_unsqueeze(lehr_graph *g, lehr_value x, int axis) {
    const lehr_type *from = lehr_type_of(g, x);
    if (!lehr_check_rank(g, "unsqueeze", from->rank + 1) || !lehr_check_axis(g, "unsqueeze", from->rank + 1, &axis))
        return LEHR_NO_VALUE;
    lehr_type to = {0};
    for (int i = 0; i <= from->rank; i++)
        lehr_append_axis(&to, i == axis ? lehr_fixed(1) : from->size[i - (i > axis)]);
    return lehr_emit_reshape(g, x, &to);
}
