#include "kernel/expr.h"

#include "kernel/buffer.h"

static const lehr_expr *intern(lehr_exprs *x, lehr_expr e) {
    void **slot = lehr_map_slot(&x->map, &e, offsetof(lehr_expr, id));
    if (*slot)
        return *slot;
    e.id = x->all.count;
    e.loops |= lehr_sizes_loops(x->sizes, e.index);
    for (int i = 0; i < LEHR_MAX_ARITY; i++)
        e.loops |= e.in[i] ? e.in[i]->loops : 0;
    if (e.kind == LEHR_EXPR_REDUCE)
        e.loops &= ~LEHR_LOOP(e.loop);
    *slot = lehr_arena_copy(x->arena, &e, sizeof e);
    LEHR_PUSH(x->arena, x->all, *slot);
    return *slot;
}

const lehr_expr *lehr_expr_constant(lehr_exprs *x, lehr_dtype dtype, lehr_scalar number) {
    return intern(x, (lehr_expr){.kind = LEHR_EXPR_CONSTANT, .dtype = dtype, .number = number});
}

const lehr_expr *lehr_expr_index(lehr_exprs *x, lehr_dtype dtype, lehr_size index) {
    return intern(x, (lehr_expr){.kind = LEHR_EXPR_INDEX, .dtype = dtype, .index = index});
}

const lehr_expr *lehr_expr_in_range(lehr_exprs *x, lehr_size index, lehr_size limit) {
    return intern(x, (lehr_expr){.kind = LEHR_EXPR_IN_RANGE, .dtype = LEHR_BOOL, .index = index, .limit = limit});
}

const lehr_expr *lehr_expr_load(lehr_exprs *x, lehr_buffer *buffer, lehr_size index, const lehr_expr *guard) {
    if (lehr_is(buffer->count, 1)) { /* safe anywhere, so it can be hoisted out of every loop */
        index = lehr_fixed(0);
        guard = NULL;
    }
    return intern(
        x,
        (lehr_expr){.kind = LEHR_EXPR_LOAD, .dtype = buffer->dtype, .buffer = buffer, .index = index, .in = {guard}});
}

const lehr_expr *lehr_expr_product(lehr_exprs *x) {
    const lehr_loops loops = LEHR_LOOP(LEHR_LOOP_ROW) | LEHR_LOOP(LEHR_LOOP_COLUMN);
    return intern(x, (lehr_expr){.kind = LEHR_EXPR_PRODUCT, .dtype = LEHR_F32, .loops = loops});
}

const lehr_expr *lehr_expr_apply(lehr_exprs *x, lehr_function function, lehr_dtype dtype, const lehr_expr *a,
                                 const lehr_expr *b, const lehr_expr *c) {
    if (function == LEHR_FN_CAST && a->dtype == dtype)
        return a;
    return intern(x, (lehr_expr){.kind = LEHR_EXPR_APPLY, .dtype = dtype, .function = function, .in = {a, b, c}});
}

const lehr_expr *lehr_expr_reduce(lehr_exprs *x, lehr_function function, int loop, lehr_size limit,
                                  const lehr_expr *body) {

    return intern(x, (lehr_expr){.kind = LEHR_EXPR_REDUCE,
                                 .dtype = body->dtype,
                                 .function = function,
                                 .loop = loop,
                                 .limit = limit,
                                 .in = {body}});
}

const lehr_expr *lehr_expr_and(lehr_exprs *x, const lehr_expr *a, const lehr_expr *b) {
    if (!a || !b)
        return a ? a : b;
    return lehr_expr_apply(x, LEHR_FN_MIN, LEHR_BOOL, a, b, NULL);
}

const lehr_expr *lehr_expr_where(lehr_exprs *x, const lehr_expr *condition, const lehr_expr *a, const lehr_expr *b) {
    return condition ? lehr_expr_apply(x, LEHR_FN_WHERE, a->dtype, condition, a, b) : a;
}

lehr_size lehr_loop_counter(lehr_exprs *x, int loop, lehr_size extent) {
    return lehr_sizes_variable(x->sizes, loop, extent, LEHR_LOOP(loop));
}

/* A computed index gets the bit after the loops' bits, so that it is not mistaken for a size even if it is constant
 * within the kernel. */
lehr_size lehr_computed_index(lehr_exprs *x, const lehr_expr *value, lehr_size extent) {
    return lehr_sizes_variable(x->sizes, LEHR_LOOP_COUNT + value->id, extent,
                               value->loops | LEHR_LOOP(LEHR_LOOP_COUNT));
}

const lehr_expr *lehr_computed_value(const lehr_exprs *x, const lehr_atom *variable) {
    return variable->number < LEHR_LOOP_COUNT ? NULL : x->all.at[variable->number - LEHR_LOOP_COUNT];
}

void lehr_index_walk(const lehr_exprs *x, lehr_size index, lehr_map *seen, lehr_expr_visitor *visit, void *user) {
    if (!(lehr_sizes_loops(x->sizes, index) & LEHR_LOOP(LEHR_LOOP_COUNT)))
        return;
    const lehr_polynomial *p = lehr_polynomial_of(x->sizes, index);
    for (const lehr_term *term = p->term; term < p->term + p->count; term++)
        for (int i = 0; i < term->degree; i++) {
            const lehr_atom *atom = term->factor[i];
            if (atom->kind == LEHR_ATOM_VARIABLE)
                lehr_expr_walk(x, lehr_computed_value(x, atom), seen, visit, user);
            else
                lehr_index_walk(x, atom->a, seen, visit, user); /* b is always a size */
        }
}

void lehr_expr_walk(const lehr_exprs *x, const lehr_expr *root, lehr_map *seen, lehr_expr_visitor *visit, void *user) {
    void **mark = root ? lehr_map_slot(seen, &root->id, sizeof root->id) : NULL;
    if (!mark || *mark)
        return;
    *mark = seen;
    for (int i = 0; i < LEHR_MAX_ARITY; i++)
        lehr_expr_walk(x, root->in[i], seen, visit, user);
    lehr_index_walk(x, root->index, seen, visit, user);
    visit(root, user);
}
