/* slice and concat, each the other's gradient. Padding is a concat with constants. */
#include <inttypes.h>

#include "ops/checks.h"

static int axis_of(const lehr_node *n) { return LEHR_ATTRIBUTES(axis, n)->axis; }

static lehr_size start_of_part(lehr_graph *g, const lehr_node *n, int part) {
    lehr_size start = lehr_fixed(0);
    for (int i = 0; i < part; i++)
        start = lehr_size_add(g, start, n->in[i]->type.size[axis_of(n)]);
    return start;
}

/* slice */

static bool slice_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const int axis = (int)LEHR_ATTRIBUTES(slice, n)->axis;
    if (n->in_count != 1 || axis >= n->type.rank)
        return false;
    const lehr_type wanted = lehr_with_size(&n->in[0]->type, axis, n->type.size[axis]);
    return lehr_same_type(&n->type, &wanted);
}

static void slice_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    lehr_append(text, "slice(%" PRId64 ", from ", LEHR_ATTRIBUTES(slice, n)->axis);
    lehr_sizes_write(text, g->sizes, LEHR_ATTRIBUTES(slice, n)->start);
    lehr_append(text, ")");
}

static lehr_value slice_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_slice_attributes *slice = n->attributes;
    const lehr_size end = lehr_size_add(g, slice->start, n->type.size[slice->axis]);
    const lehr_size after = lehr_size_sub(g, n->in[wrt]->type.size[slice->axis], end);
    return lehr_pad(g, dy, (int)slice->axis, slice->start, after, 0);
}

static const lehr_expr *slice_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const lehr_slice_attributes *slice = n->attributes;
    lehr_point source = *at;
    source.index[slice->axis] = lehr_size_add(l->g, at->index[slice->axis], slice->start);
    return lehr_element(l, n->in[0], &source);
}

/* A slice of a concat that is just one of its parts, as where a gradient is padded and then cut again. */
static lehr_value slice_simplify(lehr_graph *g, const lehr_node *n) {
    const lehr_slice_attributes *slice = n->attributes;
    const lehr_node *from = n->in[0];
    if (from->op != &lehr_op_concat || axis_of(from) != slice->axis)
        return LEHR_NO_VALUE;
    for (int i = 0; i < from->in_count; i++)
        if (lehr_same(start_of_part(g, from, i), slice->start) && lehr_same_type(&from->in[i]->type, &n->type))
            return from->in[i]->out;
    return LEHR_NO_VALUE;
}

const lehr_op lehr_op_slice = {.name = "slice",
                               .kind = LEHR_OP_VIEW,
                               .attribute_bytes = sizeof(lehr_slice_attributes),
                               .verify = slice_verify,
                               .describe = slice_describe,
                               .grad = slice_grad,
                               .simplify = slice_simplify,
                               .lower = slice_lower};

lehr_value lehr_emit_slice(lehr_graph *g, lehr_value x, int axis, lehr_size start, lehr_size length) {
    const lehr_type *from = lehr_type_of(g, x);
    if (lehr_is(start, 0) && lehr_same(length, from->size[axis]))
        return x;
    const lehr_type to = lehr_with_size(from, axis, length);
    return lehr_emit(g, &lehr_op_slice, LEHR_OPERANDS(x), &to, &(lehr_slice_attributes){axis, start});
}

lehr_value lehr_narrow(lehr_graph *g, lehr_value x, int axis, lehr_size start, lehr_size length) {
    const lehr_type *from = lehr_type_of(g, x);
    if (!lehr_check_axis(g, "narrow", from->rank, &axis))
        return LEHR_NO_VALUE;
    if (lehr_less_now(g, start, lehr_fixed(0)) || lehr_less_now(g, length, lehr_fixed(0)) ||
        lehr_less_now(g, from->size[axis], lehr_size_add(g, start, length)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "narrow",
                           "%" PRId64 " elements from %" PRId64
                           " do not lie within axis %d of %s; take a part that does",
                           lehr_peek_size(g, length), lehr_peek_size(g, start), axis, lehr_type_text(g, from));
    return lehr_emit_slice(g, x, axis, start, length);
}

/* concat */

static bool concat_verify(lehr_graph *g, const lehr_node *n) {
    const int axis = axis_of(n);
    bool fits = axis < n->type.rank && lehr_same(n->type.size[axis], start_of_part(g, n, n->in_count));
    for (int i = 0; fits && i < n->in_count; i++) {
        const lehr_type whole = lehr_with_size(&n->in[i]->type, axis, n->type.size[axis]);
        fits = lehr_same_type(&n->type, &whole);
    }
    return fits;
}

static void concat_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "concat(%d)", axis_of(n));
}

static lehr_value concat_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_slice(g, dy, axis_of(n), start_of_part(g, n, wrt), n->in[wrt]->type.size[axis_of(n)]);
}

static const lehr_expr *concat_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const int axis = axis_of(n);
    const lehr_expr *result = NULL;
    lehr_point source = *at;
    for (int i = 0; i < n->in_count; i++) {
        const lehr_size length = n->in[i]->type.size[axis];
        const lehr_expr *inside = lehr_expr_in_range(l->exprs, source.index[axis], length);
        source.guard = lehr_expr_and(l->exprs, at->guard, inside);
        const lehr_expr *part = lehr_element(l, n->in[i], &source);
        result = result ? lehr_expr_where(l->exprs, inside, part, result) : part;
        source.index[axis] = lehr_size_sub(l->g, source.index[axis], length);
    }
    return result;
}

const lehr_op lehr_op_concat = {.name = "concat",
                                .kind = LEHR_OP_ELEMENT,
                                .attribute_bytes = sizeof(lehr_axis_attributes),
                                .verify = concat_verify,
                                .describe = concat_describe,
                                .grad = concat_grad,
                                .lower = concat_lower};

/* An element of a concat costs as much as one of every part, so many parts are joined in a tree of stored pieces. */
enum { MAX_PARTS = 8 };

static lehr_value join(lehr_graph *g, const lehr_value *parts, int count, int axis) {
    lehr_value pieces[MAX_PARTS];
    const int group = (count + MAX_PARTS - 1) / MAX_PARTS;
    int kept = 0;
    lehr_size length = lehr_fixed(0);
    for (int first = 0; first < count; first += group) {
        pieces[kept] =
            group == 1 ? parts[first] : join(g, &parts[first], first + group < count ? group : count - first, axis);
        const lehr_size size = lehr_type_of(g, pieces[kept])->size[axis];
        length = lehr_size_add(g, length, size);
        kept += !lehr_is(size, 0);
    }
    if (kept <= 1)
        return kept ? pieces[0] : parts[0];
    const lehr_type type = lehr_with_size(lehr_type_of(g, parts[0]), axis, length);
    return lehr_emit(g, &lehr_op_concat, (lehr_operands){kept, pieces}, &type, &(lehr_axis_attributes){axis});
}

lehr_value lehr_cat(lehr_graph *g, const lehr_value *parts, int count, int axis) {
    if (count < 1 || !parts)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "cat", "it was given no parts; pass one at least");
    const lehr_type *first = lehr_type_of(g, parts[0]);
    lehr_value *fitted = lehr_check_axis(g, "cat", first->rank, &axis) ? LEHR_NEW(g->arena, lehr_value, count) : NULL;
    for (int i = 0; fitted && i < count; i++) {
        const lehr_type *type = lehr_type_of(g, parts[i]);
        const lehr_type wanted = lehr_with_size(first, axis, type->size[axis]);
        if (type->dtype != first->dtype || !lehr_shapes_agree(g, "cat", type, &wanted))
            return lehr_refuse(g, LEHR_ERROR_SHAPE, "cat",
                               "part 0 is %s and part %d is %s; give them one dtype, and equal sizes but on axis %d",
                               lehr_type_text(g, first), i, lehr_type_text(g, type), axis);
        fitted[i] = lehr_emit_assume(g, parts[i], &wanted);
    }
    return fitted ? join(g, fitted, count, axis) : LEHR_NO_VALUE;
}

lehr_value lehr_pad(lehr_graph *g, lehr_value x, int axis, lehr_size before, lehr_size after, double fill) {
    const lehr_type *type = lehr_type_of(g, x);
    if (!lehr_check_axis(g, "pad", type->rank, &axis))
        return LEHR_NO_VALUE;
    if (lehr_less_now(g, before, lehr_fixed(0)) || lehr_less_now(g, after, lehr_fixed(0)))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "pad",
                           "the amounts are %" PRId64 " and %" PRId64 "; to remove elements, use lehr_narrow",
                           lehr_peek_size(g, before), lehr_peek_size(g, after));
    const lehr_scalar number = lehr_scalar_from_real(type->dtype, fill);
    const lehr_type head = lehr_with_size(type, axis, before), tail = lehr_with_size(type, axis, after);
    lehr_value parts[] = {lehr_emit_constant(g, &head, number), x, LEHR_NO_VALUE};
    parts[2] = lehr_emit_constant(g, &tail, number);
    return join(g, parts, LEHR_LENGTH(parts), axis);
}
