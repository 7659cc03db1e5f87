#include "kernel/lowering.h"

#include <string.h>

lehr_layout lehr_row_major(void) {
    lehr_layout layout;
    for (int i = 0; i < LEHR_MAX_RANK; i++)
        layout.axis[i] = (int8_t)i;
    return layout;
}

int lehr_innermost_axis(const lehr_type *type, const lehr_layout *layout) {
    for (int i = type->rank - 1; i >= 0; i--)
        if (!lehr_is(type->size[layout->axis[i]], 1))
            return layout->axis[i];
    return -1;
}

lehr_size lehr_offset(lehr_sizes *s, const lehr_type *type, const lehr_layout *layout, const lehr_point *at) {
    lehr_size offset = lehr_fixed(0);
    for (int i = 0; i < type->rank; i++) {
        const int8_t axis = layout->axis[i];
        if (!lehr_is(type->size[axis], 1))
            offset = lehr_sizes_add(s, lehr_sizes_mul(s, offset, type->size[axis]), at->index[axis]);
    }
    return offset;
}

void lehr_unravel(lehr_sizes *s, const lehr_type *type, const lehr_layout *layout, lehr_axes axes, lehr_size position,
                  lehr_point *at) {
    for (int i = type->rank - 1; i >= 0; i--) {
        const int8_t axis = layout->axis[i];
        if (!lehr_has_axis(axes, axis))
            continue;
        axes &= ~(1U << axis);
        const bool outermost = !(axes & lehr_long_axes(type));
        const lehr_size outer = outermost ? lehr_fixed(0) : lehr_sizes_div(s, position, type->size[axis]);
        at->index[axis] = lehr_sizes_sub(s, position, lehr_sizes_mul(s, outer, type->size[axis]));
        position = outer;
    }
}

const lehr_expr *lehr_element(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const lehr_storage *storage = &l->storage[n->id];
    if (storage->buffer)
        return lehr_expr_load(l->exprs, storage->buffer, lehr_offset(l->g->sizes, &n->type, &storage->layout, at),
                              at->guard);
    struct {
        const lehr_node *node;
        lehr_point at;
    } key = {n, {.guard = at->guard, .serial_loops = at->serial_loops}};
    memcpy(key.at.index, at->index, (size_t)n->type.rank * sizeof *at->index);
    void **slot = lehr_map_slot(&l->known, &key, sizeof key);
    if (!*slot)
        *slot = (void *)n->op->lower(l, n, &key.at);
    return *slot;
}

/* A 3 x 3 window. Unrolled, its indices and bounds are computed once for each row, instead of once for each vector. */
enum { MAX_UNROLLED = 9 };

static const lehr_expr *reduce_from(lehr_lowering *l, const lehr_serial_reduction *r, int axis, lehr_size *counter,
                                    lehr_point at) {
    if (axis == r->rank)
        return r->term(l, counter, &at, r->user);
    const lehr_size terms = lehr_sizes_product(l->g->sizes, &r->extent[axis], r->rank - axis);
    if (!lehr_is(r->extent[axis], 1) && (!lehr_at_most(terms, MAX_UNROLLED) || lehr_is(terms, 0))) {
        const int loop = LEHR_LOOP_SERIAL + (int)at.serial_loops++;
        counter[axis] = lehr_loop_counter(l->exprs, loop, r->extent[axis]);
        return lehr_expr_reduce(l->exprs, r->function, loop, r->extent[axis], reduce_from(l, r, axis + 1, counter, at));
    }
    const lehr_expr *total = NULL;
    for (int64_t i = 0; i < r->extent[axis].code; i++) {
        counter[axis] = lehr_fixed(i);
        const lehr_expr *term = reduce_from(l, r, axis + 1, counter, at);
        total = total ? lehr_expr_apply(l->exprs, r->function, term->dtype, total, term, NULL) : term;
    }
    return total;
}

const lehr_expr *lehr_reduce_serially(lehr_lowering *l, const lehr_serial_reduction *r, const lehr_point *at) {
    lehr_size counter[LEHR_MAX_RANK];
    return reduce_from(l, r, 0, counter, *at);
}
