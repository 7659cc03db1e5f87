/* A convolution's weights would be gathered by every block, an element at a time. So a loop first copies them to an
 * array in which the tile finds its columns, or its terms, side by side. */
#include "backend/cuda/loop.h"
#include "backend/cuda/product_form.h"

/* An axis of B. */
typedef struct {
    lehr_size extent;
    lehr_size *stride; /* in the contraction, which gets the new one */
    lehr_size old_stride;
} axis;

typedef LEHR_LIST(axis) axis_list;

static void add_axes(lehr_arena *arena, axis_list *list, lehr_product_axis *axes, const lehr_axis_group *group) {
    for (int i = 0; i < group->rank; i++) {
        lehr_product_axis *x = &axes[group->axis[i]];
        LEHR_PUSH(arena, *list, {x->extent, &x->b_stride, x->b_stride});
    }
}

static bool is_outside(const lehr_gpu_compilation *c, const axis *a, const axis *b) {
    return lehr_guess(c, a->old_stride) > lehr_guess(c, b->old_stride);
}

static void swap_with_next(axis *x) {
    const axis first = x[0];
    x[0] = x[1];
    x[1] = first;
}

/* The packed array's axes, outermost first. The last is the columns' or the innermost terms', whichever B has farther
 * outside, so that the loop is a plain transposition. */
static axis_list packed_axes(const lehr_gpu_compilation *c, lehr_contraction *p, const lehr_product_form *form,
                             lehr_size columns) {
    enum { GRAIN = 8 /* elements that every dtype copies whole */ };
    axis_list list = {0};
    add_axes(c->g->arena, &list, p->row, &form->batch);
    add_axes(c->g->arena, &list, p->sum, &form->terms);
    LEHR_PUSH(c->g->arena, list, {columns, &p->b_column_stride, p->b_column_stride});
    axis *term = form->terms.rank ? &list.at[list.count - 2] : NULL;
    if (term && is_outside(c, term, term + 1) && lehr_is_multiple(c, term->extent, GRAIN))
        swap_with_next(term);
    return list;
}

/* The loop's rows go through the other axes in the order that B has them. */
void lehr_pack_b(lehr_gpu_compilation *c, lehr_contraction *p, const lehr_product_form *form, lehr_size columns) {
    lehr_exprs *x = &c->schedule->exprs;
    lehr_sizes *s = x->sizes;
    const axis_list axes = packed_axes(c, p, form, columns);
    const int last = axes.count - 1;
    lehr_kernel loop = {.rows = lehr_fixed(1), .columns = axes.at[last].extent};
    *axes.at[last].stride = lehr_fixed(1);
    for (int i = last - 1; i >= 0; i--) {
        *axes.at[i].stride = lehr_sizes_mul(s, loop.rows, loop.columns);
        loop.rows = lehr_sizes_mul(s, loop.rows, axes.at[i].extent);
    }
    for (int sorted = 1; sorted < last; sorted++)
        for (int i = sorted; i > 0 && is_outside(c, &axes.at[i], &axes.at[i - 1]); i--)
            swap_with_next(&axes.at[i - 1]);
    lehr_size to = lehr_loop_counter(x, LEHR_LOOP_COLUMN, loop.columns);
    lehr_size from = lehr_sizes_add(s, p->b_start, lehr_sizes_mul(s, to, axes.at[last].old_stride));
    lehr_size position = lehr_loop_counter(x, LEHR_LOOP_ROW, loop.rows);
    for (int i = last - 1; i >= 0; i--) {
        const lehr_size outer = i > 0 ? lehr_sizes_div(s, position, axes.at[i].extent) : lehr_fixed(0);
        const lehr_size digit = lehr_sizes_sub(s, position, lehr_sizes_mul(s, outer, axes.at[i].extent));
        from = lehr_sizes_add(s, from, lehr_sizes_mul(s, digit, axes.at[i].old_stride));
        to = lehr_sizes_add(s, to, lehr_sizes_mul(s, digit, *axes.at[i].stride));
        position = outer;
    }
    p->b = lehr_store_in_scratch(c, &loop, lehr_expr_load(x, p->b, from, NULL)).buffer;
    p->b_start = lehr_fixed(0);
    loop.statements.at[0].index = to;
    lehr_compile_loop(c, &loop);
}
