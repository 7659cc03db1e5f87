#include "ops/checks.h"

#include <inttypes.h>

/* Whether the size comes from a mark, and not only from axes that the dynamic mode made symbols of. */
static bool is_marked(const lehr_graph *g, lehr_size size) {
    LEHR_EACH (symbol, g->symbols)
        if (symbol->is_marked && lehr_sizes_mention(g->sizes, size, symbol->number))
            return true;
    return false;
}

const char *lehr_type_text(lehr_graph *g, const lehr_type *type) {
    lehr_text text = {.arena = g->arena};
    lehr_append(&text, "%s[", lehr_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        const bool has_name = !g->context || is_marked(g, type->size[axis]);
        lehr_append(&text, "%s", axis ? "," : "");
        if (has_name)
            lehr_sizes_write(&text, g->sizes, type->size[axis]);
        if (g->context)
            lehr_append(&text, "%s%" PRId64, has_name ? "=" : "", lehr_peek_size(g, type->size[axis]));
    }
    lehr_append(&text, "]");
    return lehr_string(&text);
}

int64_t lehr_peek_size(lehr_graph *g, lehr_size size) {
    if (lehr_is_fixed(size))
        return size.code;
    return lehr_stopped(g) ? 0 : lehr_sizes_evaluate(g->sizes, size, g->symbol_values.at);
}

void lehr_constrain(lehr_graph *g, lehr_constraint_kind kind, const char *op, lehr_size a, lehr_size b) {
    LEHR_EACH (known, g->constraints)
        if (known->kind == kind && lehr_same(known->a, a) && lehr_same(known->b, b))
            return;
    LEHR_PUSH(g->arena, g->constraints, {kind, a, b, op, g->place});
}

bool lehr_sizes_agree(lehr_graph *g, const char *op, lehr_size a, lehr_size b) {
    if (lehr_same(a, b))
        return true;
    if (!g->context || lehr_peek_size(g, a) != lehr_peek_size(g, b))
        return false;
    lehr_constrain(g, LEHR_CONSTRAINT_EQUAL, op, lehr_is_fixed(a) ? b : a, lehr_is_fixed(a) ? a : b);
    return true;
}

bool lehr_shapes_agree(lehr_graph *g, const char *op, const lehr_type *a, const lehr_type *b) {
    bool agree = a->rank == b->rank;
    for (int axis = 0; agree && axis < a->rank; axis++)
        agree = lehr_sizes_agree(g, op, a->size[axis], b->size[axis]);
    return agree;
}

lehr_value lehr_fix_axis(lehr_graph *g, const char *op, lehr_value x, int axis) {
    const lehr_type *type = lehr_type_of(g, x);
    const lehr_type fixed = lehr_with_size(type, axis, lehr_fixed(lehr_peek_size(g, type->size[axis])));
    return lehr_shapes_agree(g, op, type, &fixed) ? lehr_emit_assume(g, x, &fixed) : LEHR_NO_VALUE;
}

bool lehr_less_now(lehr_graph *g, lehr_size a, lehr_size b) {
    if (!g->context)
        return false;
    const bool is_less = lehr_peek_size(g, a) < lehr_peek_size(g, b);
    const bool is_open = !lehr_same(a, b) && !(lehr_is_fixed(a) && lehr_is_fixed(b)) &&
                         !(lehr_at_most(b, 0) && lehr_sizes_nonnegative(g->sizes, a));
    if (!is_less && is_open)
        LEHR_PUSH(g->arena, g->bounds, {a, b});
    return is_less;
}

static bool check_axis(lehr_graph *g, const char *op, int rank, int64_t given, int *axis) {
    if (given >= -rank && given < rank) {
        *axis = (int)(given < 0 ? given + rank : given);
        return true;
    }
    if (rank == 0)
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "a scalar has no axis %" PRId64 "; give it one with lehr_unsqueeze",
                    given);
    else
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "there is no axis %" PRId64 "; use %d to %d", given, -rank, rank - 1);
    return false;
}

bool lehr_check_axis(lehr_graph *g, const char *op, int rank, int *axis) {
    return check_axis(g, op, rank, *axis, axis);
}

bool lehr_check_axes(lehr_graph *g, const char *op, int rank, lehr_ints list, lehr_axes *axes) {
    *axes = list.count > 0 ? 0 : lehr_every_axis(rank);
    for (int i = 0, axis; i < list.count; i++) {
        if (!check_axis(g, op, rank, list.at[i], &axis))
            return false;
        if (lehr_has_axis(*axes, axis)) {
            lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "axis %d is listed twice; list it once", axis);
            return false;
        }
        *axes |= 1U << axis;
    }
    return true;
}

bool lehr_check_rank(lehr_graph *g, const char *op, int rank) {
    if (rank < 0 || rank > LEHR_MAX_RANK)
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "it needs %d axes, and the limit is %d; merge some with lehr_flatten",
                    rank, LEHR_MAX_RANK);
    return !lehr_stopped(g);
}

bool lehr_check_dtype(lehr_graph *g, const char *op, lehr_dtype dtype) {
    if (!lehr_is_dtype(dtype))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "%d is not a dtype; use one such as LEHR_F32", (int)dtype);
    return !lehr_stopped(g);
}

bool lehr_check_reduction(lehr_graph *g, const char *op, lehr_reduction reduction) {
    if ((unsigned)reduction > LEHR_REDUCE_NONE)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "%d is not a reduction; use one such as LEHR_REDUCE_MEAN",
                    (int)reduction);
    return !lehr_stopped(g);
}

bool lehr_check_shape(lehr_graph *g, const char *op, lehr_shape shape, lehr_type *type) {
    if (!lehr_check_rank(g, op, shape.rank))
        return false;
    *type = (lehr_type){.dtype = type->dtype};
    for (int axis = 0; axis < shape.rank; axis++) {
        lehr_append_axis(type, shape.size[axis]);
        if (lehr_less_now(g, shape.size[axis], lehr_fixed(0)))
            lehr_refuse(g, LEHR_ERROR_SHAPE, op, "axis %d would have size %" PRId64 "; a size must be 0 or more", axis,
                        lehr_peek_size(g, shape.size[axis]));
    }
    return !lehr_stopped(g);
}

const lehr_node *lehr_check_float(lehr_graph *g, const char *op, lehr_value x) {
    const lehr_node *n = lehr_node_of(g, x);
    if (!n || lehr_is_float(n->type.dtype))
        return n;
    lehr_refuse(g, LEHR_ERROR_SHAPE, op, "it takes floats, and found %s; convert with lehr_cast",
                lehr_type_text(g, &n->type));
    return NULL;
}

/* An unmarked axis must act as it would if it were fixed, whatever the dynamic mode has made of it. */
static bool may_repeat(lehr_graph *g, const char *op, lehr_size size) {
    return !is_marked(g, size) && lehr_sizes_agree(g, op, size, lehr_fixed(1));
}

bool lehr_is_repeated(lehr_graph *g, lehr_size own, lehr_size broadcast) {
    if (lehr_is(own, 1) || !g->context)
        return lehr_is(own, 1) && !lehr_is(broadcast, 1);
    return !lehr_same(own, broadcast) && lehr_peek_size(g, own) != lehr_peek_size(g, broadcast);
}

bool lehr_broadcast_shapes(lehr_graph *g, const char *op, lehr_type *shape, const lehr_type *other) {
    const lehr_type shorter = shape->rank < other->rank ? *shape : *other;
    lehr_type wide = lehr_with_dtype(shape->rank < other->rank ? other : shape, shape->dtype);
    for (int axis = 0; axis < shorter.rank; axis++) {
        const lehr_size size = shorter.size[axis];
        lehr_size *result = &wide.size[wide.rank - shorter.rank + axis];
        if (lehr_is(size, 1))
            continue;
        if (!lehr_is(*result, 1) && lehr_sizes_agree(g, op, size, *result))
            *result = lehr_is_fixed(size) ? size : *result;
        else if (may_repeat(g, op, *result))
            *result = size;
        else if (!may_repeat(g, op, size))
            return false;
    }
    *shape = wide;
    return true;
}

lehr_value lehr_stretch(lehr_graph *g, lehr_value x, const lehr_type *shape) {
    lehr_type renamed = *lehr_type_of(g, x);
    for (int axis = 0; axis < renamed.rank; axis++) {
        const lehr_size size = shape->size[shape->rank - renamed.rank + axis];
        renamed.size[axis] = lehr_is_repeated(g, renamed.size[axis], size) ? lehr_fixed(1) : size;
    }
    return lehr_emit_broadcast(g, lehr_emit_assume(g, x, &renamed), shape);
}
