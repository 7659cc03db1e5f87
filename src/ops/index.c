/* gather and scatter_add, each the other's gradient. */
#include "ops/index.h"

#include <inttypes.h>

static int axis_of(const lehr_node *n) { return LEHR_ATTRIBUTES(axis, n)->axis; }
/* How many of the index's axes stand for the indexed one. */
static int span_of(const lehr_node *n) { return n->in[1]->type.rank - n->in[0]->type.rank + 1; }

int lehr_indexed_axis(const lehr_node *n, int index_axis) {
    if (index_axis < axis_of(n))
        return index_axis;
    return index_axis < axis_of(n) + span_of(n) ? axis_of(n) : index_axis - span_of(n) + 1;
}

static bool indexing_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const bool gathers = n->op == &lehr_op_gather;
    if (n->in_count != (gathers ? 2 : 3) || span_of(n) < 0)
        return false;
    const lehr_type *array = &n->in[0]->type, *index = &n->in[1]->type;
    for (int axis = 0; axis < index->rank; axis++) {
        const int of_array = lehr_indexed_axis(n, axis);
        if (of_array != axis_of(n) && !lehr_same(index->size[axis], array->size[of_array]))
            return false;
    }
    const lehr_type picked = lehr_with_dtype(index, array->dtype);
    return index->dtype == LEHR_I64 && lehr_same_type(gathers ? &n->type : &n->in[2]->type, &picked) &&
           (gathers || lehr_same_type(&n->type, array));
}

static void indexing_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s(%d)", n->op->name, axis_of(n));
}

lehr_point lehr_indexed_point(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    lehr_point target = *at;
    for (int axis = 0; axis < n->in[1]->type.rank; axis++)
        target.index[lehr_indexed_axis(n, axis)] = at->index[axis];
    const lehr_size size = n->in[0]->type.size[axis_of(n)];
    const lehr_expr *index = lehr_element(l, n->in[1], at);
    const lehr_expr *from_zero = lehr_expr_apply(l->exprs, LEHR_FN_LE, LEHR_BOOL,
                                                 lehr_expr_index(l->exprs, LEHR_I64, lehr_fixed(0)), index, NULL);
    const lehr_expr *below_size =
        lehr_expr_apply(l->exprs, LEHR_FN_LT, LEHR_BOOL, index, lehr_expr_index(l->exprs, LEHR_I64, size), NULL);
    target.index[axis_of(n)] = lehr_computed_index(l->exprs, index, size);
    target.guard = lehr_expr_and(l->exprs, at->guard, lehr_expr_and(l->exprs, from_zero, below_size));
    return target;
}

lehr_value lehr_emit_gather(lehr_graph *g, lehr_value x, int axis, lehr_value index) {
    const lehr_type type = lehr_with_dtype(lehr_type_of(g, index), lehr_dtype_of(g, x));
    return lehr_emit(g, &lehr_op_gather, LEHR_OPERANDS(x, index), &type, &(lehr_axis_attributes){axis});
}

lehr_value lehr_emit_scatter_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source) {
    return lehr_emit(g, &lehr_op_scatter_add, LEHR_OPERANDS(x, index, source), lehr_type_of(g, x),
                     &(lehr_axis_attributes){axis});
}

static lehr_value gather_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_scatter_add(g, lehr_full_like(g, n->in[wrt]->out, 0), axis_of(n), n->in[1]->out, dy);
}

static const lehr_expr *gather_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const lehr_point source = lehr_indexed_point(l, n, at);
    return lehr_element(l, n->in[0], &source);
}

static int gather_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g;
    return operand == 0 ? lehr_indexed_axis(n, axis) : axis;
}

static bool gather_wants_stored(lehr_graph *g, const lehr_node *n, int operand) {
    (void)g, (void)n;
    return operand == 0;
}

const lehr_op lehr_op_gather = {.name = "gather",
                                .kind = LEHR_OP_ELEMENT,
                                .attribute_bytes = sizeof(lehr_axis_attributes),
                                .verify = indexing_verify,
                                .describe = indexing_describe,
                                .grad = gather_grad,
                                .lower = gather_lower,
                                .source_axis = gather_source_axis,
                                .wants_stored = gather_wants_stored};

static lehr_value scatter_add_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return wrt == 0 ? dy : lehr_emit_gather(g, dy, axis_of(n), n->in[1]->out);
}

static int scatter_add_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g;
    return operand == 0 || axis < axis_of(n)       ? axis
           : axis == axis_of(n) && span_of(n) == 0 ? -1
                                                   : axis + span_of(n) - 1;
}

/* It has no rule for one element: a kernel copies the array, and another adds the source. */
const lehr_op lehr_op_scatter_add = {.name = "scatter_add",
                                     .kind = LEHR_OP_KERNEL,
                                     .attribute_bytes = sizeof(lehr_axis_attributes),
                                     .verify = indexing_verify,
                                     .describe = indexing_describe,
                                     .grad = scatter_add_grad,
                                     .source_axis = scatter_add_source_axis};

/* The public functions */

lehr_value lehr_checked_integers(lehr_graph *g, const char *op, const char *name, lehr_value x) {
    const lehr_node *n = lehr_node_of(g, x);
    if (n && (lehr_is_float(n->type.dtype) || n->type.dtype == LEHR_BOOL))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "%s is %s; convert it to i64 with lehr_cast", name,
                           lehr_type_text(g, &n->type));
    return lehr_cast(g, x, LEHR_I64);
}

lehr_value lehr_checked_index(lehr_graph *g, const char *op, lehr_value index, lehr_size size) {
    index = lehr_checked_integers(g, op, "the index", index);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    lehr_require_for(g, op, lehr_is_within(g, index, size), index, "an index is out of range",
                     lehr_format(g->arena, "it must be at least 0 and below %" PRId64, lehr_peek_size(g, size)));
    return index;
}

lehr_value lehr_emit_previous(lehr_graph *g, lehr_value x, int axis, double first) {
    const lehr_value longer = lehr_pad(g, x, axis, lehr_fixed(1), lehr_fixed(0), first);
    return lehr_emit_slice(g, longer, axis, lehr_fixed(0), lehr_type_of(g, x)->size[axis]);
}

lehr_value lehr_checked_offsets(lehr_graph *g, const char *op, lehr_value offsets, lehr_size limit) {
    offsets = lehr_checked_integers(g, op, "the vector of offsets", offsets);
    if (!lehr_stopped(g) && lehr_type_of(g, offsets)->rank != 1)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the offsets are %s; give a vector",
                           lehr_type_text(g, lehr_type_of(g, offsets)));
    const lehr_value rises = lehr_le(g, lehr_emit_previous(g, offsets, 0, 0), offsets);
    lehr_require_for(g, op, lehr_logical_and(g, rises, lehr_le(g, offsets, lehr_size_value(g, limit))), offsets,
                     "an offset is out of order", "none may be below 0 or the one before it, or past the last element");
    return offsets;
}

lehr_value lehr_is_within(lehr_graph *g, lehr_value index, lehr_size size) {
    const lehr_value from_zero = lehr_ge(g, index, lehr_integer(g, 0));
    return lehr_logical_and(g, from_zero, lehr_lt(g, index, lehr_size_value(g, size)));
}

lehr_value lehr_gather(lehr_graph *g, lehr_value x, int axis, lehr_value index) {
    const lehr_type *array = lehr_type_of(g, x), *shape = lehr_type_of(g, index);
    if (!lehr_check_axis(g, "gather", array->rank, &axis))
        return LEHR_NO_VALUE;
    for (int other = 0; other < array->rank; other++) {
        if (shape->rank != array->rank || (other != axis && lehr_less_now(g, array->size[other], shape->size[other])))
            return lehr_refuse(g, LEHR_ERROR_SHAPE, "gather",
                               "the index is %s and x is %s; give it x's rank, and no larger sizes but on axis %d",
                               lehr_type_text(g, shape), lehr_type_text(g, array), axis);
        if (other != axis)
            x = lehr_emit_slice(g, x, other, lehr_fixed(0), shape->size[other]);
    }
    return lehr_emit_gather(g, x, axis, lehr_checked_index(g, "gather", index, array->size[axis]));
}

lehr_value lehr_emit_slices(lehr_graph *g, lehr_value x, int axis, lehr_value index) {
    const lehr_type *array = lehr_type_of(g, x);
    lehr_type column = *lehr_type_of(g, index), picked = {0};
    for (int i = 0; i < axis; i++)
        lehr_append_axis(&picked, array->size[i]);
    for (int i = 0; i < column.rank; i++)
        lehr_append_axis(&picked, column.size[i]);
    for (int i = axis + 1; i < array->rank; i++) {
        lehr_append_axis(&picked, array->size[i]);
        lehr_append_axis(&column, lehr_fixed(1));
    }
    return lehr_emit_gather(g, x, axis, lehr_emit_broadcast(g, lehr_emit_reshape(g, index, &column), &picked));
}

lehr_value lehr_emit_index_select(lehr_graph *g, const char *op, lehr_value x, int axis, lehr_value index) {
    const lehr_type *array = lehr_type_of(g, x);
    if (!lehr_check_axis(g, op, array->rank, &axis) ||
        !lehr_check_rank(g, op, array->rank - 1 + lehr_type_of(g, index)->rank))
        return LEHR_NO_VALUE;
    return lehr_emit_slices(g, x, axis, lehr_checked_index(g, op, index, array->size[axis]));
}

lehr_value lehr_index_select(lehr_graph *g, lehr_value x, int axis, lehr_value index) {
    return lehr_emit_index_select(g, "index_select", x, axis, index);
}

lehr_value lehr_scatter_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source) {
    const lehr_type *array = lehr_type_of(g, x), *shape = lehr_type_of(g, index), *added = lehr_type_of(g, source);
    if (!lehr_check_axis(g, "scatter_add", array->rank, &axis))
        return LEHR_NO_VALUE;
    const lehr_type wanted = lehr_with_size(array, axis, added->size[axis]);
    if (added->dtype != array->dtype || array->dtype == LEHR_BOOL ||
        !lehr_shapes_agree(g, "scatter_add", added, &wanted) || !lehr_shapes_agree(g, "scatter_add", shape, &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "scatter_add",
                           "x is %s, the index %s and the source %s; give the last two one shape, which is x's but on "
                           "axis %d, and the source x's dtype, which is not bool",
                           lehr_type_text(g, array), lehr_type_text(g, shape), lehr_type_text(g, added), axis);
    index = lehr_emit_assume(g, lehr_checked_index(g, "scatter_add", index, array->size[axis]), &wanted);
    return lehr_emit_scatter_add(g, x, axis, index, lehr_emit_assume(g, source, &wanted));
}

lehr_value lehr_emit_is_class(lehr_graph *g, lehr_value index, int axis, lehr_size classes) {
    lehr_type type = lehr_with_size(lehr_type_of(g, index), axis, classes);
    type.dtype = lehr_at_most(classes, INT32_MAX) ? LEHR_I32 : LEHR_I64; /* as many lanes as f32 has */
    const lehr_value class_numbers = lehr_emit_iota(g, &type, 1U << axis);
    return lehr_eq(g, class_numbers, lehr_cast(g, index, type.dtype));
}

lehr_value lehr_one_hot(lehr_graph *g, lehr_value index, lehr_size classes, lehr_dtype dtype) {
    lehr_type row = {0};
    const int rank = lehr_type_of(g, index)->rank;
    if (!lehr_check_shape(g, "one_hot", LEHR_SHAPE(classes), &row) || !lehr_check_rank(g, "one_hot", rank + 1))
        return LEHR_NO_VALUE;
    index = lehr_unsqueeze(g, lehr_checked_index(g, "one_hot", index, classes), -1);
    return lehr_cast(g, lehr_emit_is_class(g, index, rank, classes), dtype);
}
