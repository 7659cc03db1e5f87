#include "backend/cuda/product_form.h"

#include "backend/cuda/vector_access.h"
#include "base/integers.h"

/* Axes */

static bool is_in_window(const lehr_contraction *p, bool of_sum, int axis) {
    for (int i = 0; i < p->window_count; i++)
        if ((of_sum ? p->window[i].sum_axis : p->window[i].row_axis) == axis)
            return true;
    return false;
}

/* The window along which A is contiguous, as an image with its channels first is; or NULL. */
static const lehr_product_window *contiguous_window(const lehr_contraction *p) {
    for (int i = 0; i < p->window_count; i++)
        if (lehr_is(p->window[i].a_stride, 1))
            return &p->window[i];
    return NULL;
}

/* Most terms of a strided convolution's input gradient do not exist, and nor do many on a small image. With the
 * windows' axes outermost, they come in whole slices, which are skipped. */
static bool skips_padding(const lehr_contraction *p) {
    enum { SMALL_IMAGE = 8 };
    bool pays = false;
    for (const lehr_product_window *w = p->window; w < p->window + p->window_count; w++)
        pays = pays || w->divisor > 1 || (w->shift != 0 && lehr_at_most(w->extent, SMALL_IMAGE));
    return pays && !contiguous_window(p);
}

typedef enum { SINGLE, IN_WINDOW, PLAIN, CONTIGUOUS_IN_B, CONTIGUOUS_IN_A, RANKS } axis_rank;

static axis_rank rank_of(const lehr_contraction *p, bool of_sum, int axis) {
    const lehr_product_axis *x = of_sum ? &p->sum[axis] : &p->row[axis];
    return lehr_is(x->extent, 1)                               ? SINGLE
           : is_in_window(p, of_sum, axis) && skips_padding(p) ? IN_WINDOW
           : lehr_is(x->a_stride, 1)                           ? CONTIGUOUS_IN_A
           : lehr_is(x->b_stride, 1) && p->window_count == 0   ? CONTIGUOUS_IN_B
                                                               : PLAIN;
}

static lehr_axis_group group_of(lehr_sizes *sizes, const lehr_contraction *p, bool of_sum, lehr_axes axes) {
    lehr_axis_group group = {.extent = lehr_fixed(1), .per_position = lehr_fixed(skips_padding(p))};
    for (axis_rank rank = 0; rank < RANKS; rank++)
        for (int axis = 0; axis < (of_sum ? p->sum_rank : p->row_rank); axis++) {
            if (!lehr_has_axis(axes, axis) || rank_of(p, of_sum, axis) != rank)
                continue;
            const lehr_size extent = (of_sum ? p->sum : p->row)[axis].extent;
            group.axis[group.rank++] = axis;
            group.extent = lehr_sizes_mul(sizes, group.extent, extent);
            if (rank > IN_WINDOW)
                group.per_position = lehr_sizes_mul(sizes, group.per_position, extent);
        }
    return group;
}

/* NULL if the group is empty. */
static const lehr_product_axis *innermost(const lehr_product_axis *axes, const lehr_axis_group *group) {
    return group->rank ? &axes[group->axis[group->rank - 1]] : NULL;
}

bool lehr_keeps_row_order(const lehr_contraction *p, const lehr_product_form *form) {
    const int *axis = form->rows.axis;
    bool keeps = form->batch.rank == 0;
    for (int i = 1; i < form->rows.rank; i++)
        keeps = keeps && (axis[i - 1] < axis[i] || lehr_is(p->row[axis[i - 1]].extent, 1));
    return keeps;
}

bool lehr_uses_tf32(const lehr_gpu_compilation *c, const lehr_contraction *p) {
    const lehr_tf32 where = c->g->tf32;
    return p->dtype == LEHR_F32 &&
           (where == LEHR_TF32_ALWAYS || (where == LEHR_TF32_CONVOLUTIONS && p->window_count > 0));
}

/* Copies */

/* Whether every stride of the operand, but for that along `run`, keeps runs of `width` elements aligned. With no
 * `run`, B's are columns. */
static bool keeps_alignment(const lehr_gpu_compilation *c, const lehr_contraction *p, bool of_b,
                            const lehr_product_axis *run, int width) {
    bool keeps = lehr_is_aligned(of_b ? p->b : p->a, width * (int)lehr_dtype_bytes(p->dtype)) &&
                 lehr_is_multiple(c, of_b ? p->b_start : p->a_start, width);
    for (int i = 0; i < p->row_rank + p->sum_rank; i++) {
        const lehr_product_axis *x = i < p->row_rank ? &p->row[i] : &p->sum[i - p->row_rank];
        keeps = keeps && lehr_is_multiple(c, x == run ? x->extent : of_b ? x->b_stride : x->a_stride, width);
    }
    for (int i = 0; !of_b && i < p->window_count; i++)
        keeps = keeps && lehr_is_multiple(c, p->window[i].a_stride, width);
    return keeps && (!of_b || !run || lehr_is_multiple(c, p->b_column_stride, width));
}

/* The most elements that can be copied at a time, along an axis of that extent. */
static int width_for(const lehr_gpu_compilation *c, const lehr_contraction *p, bool of_b, const lehr_product_axis *run,
                     lehr_size extent) {
    int width = c->program->gpu->uses.vectors ? LEHR_VECTOR_BYTES / (int)lehr_dtype_bytes(p->dtype) : 1;
    while (width > 1 && !(lehr_is_multiple(c, extent, width) && keeps_alignment(c, p, of_b, run, width)))
        width /= 2;
    return width;
}

static lehr_operand_form form_of_a(const lehr_gpu_compilation *c, const lehr_contraction *p,
                                   const lehr_product_form *form) {
    const lehr_product_axis *term = innermost(p->sum, &form->terms), *row = innermost(p->row, &form->rows);
    const lehr_product_axis *run = term && lehr_is(term->a_stride, 1) ? term
                                   : row && lehr_is(row->a_stride, 1) ? row
                                                                      : NULL;
    if (run)
        return (lehr_operand_form){form->a.lines, run == term, width_for(c, p, false, run, run->extent)};
    const lehr_product_window *w = contiguous_window(p);
    const bool along_terms = w && lehr_guess(c, p->sum[w->sum_axis].extent) > lehr_guess(c, p->row[w->row_axis].extent);
    return (lehr_operand_form){form->a.lines, along_terms, 1};
}

static bool has_adjacent_terms(const lehr_contraction *p, const lehr_product_form *form) {
    const lehr_product_axis *term = innermost(p->sum, &form->terms);
    return term && lehr_is(term->b_stride, 1);
}

lehr_operand_form lehr_form_of_b(const lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_product_form *form) {
    const lehr_contraction *p = k->contraction;
    const bool along_terms = !lehr_is(p->b_column_stride, 1) && has_adjacent_terms(p, form);
    const lehr_product_axis *term = innermost(p->sum, &form->terms);
    const int width = along_terms                      ? width_for(c, p, true, term, term->extent)
                      : lehr_is(p->b_column_stride, 1) ? width_for(c, p, true, NULL, k->columns)
                                                       : 1;
    return (lehr_operand_form){form->b.lines, along_terms, width};
}

/* The tile */

/* The multiple of 32, up to `most`, that covers the extent at the least cost. A tile costs its lines, and some more for
 * the other operand, which it loads again. */
static int lines_for(lehr_size extent, int most) {
    enum { GRAIN = 32, OVERHEAD = 32 };
    int best = most;
    for (int lines = most; lehr_is_fixed(extent) && lines >= GRAIN; lines -= GRAIN)
        if (lehr_ceil_div(extent.code, lines) * (lines + OVERHEAD) <
            lehr_ceil_div(extent.code, best) * (best + OVERHEAD))
            best = lines;
    return best;
}

/* Large tiles load the least, but a small product needs small ones to occupy the GPU. */
static void choose_tile(const lehr_gpu_compilation *c, const lehr_kernel *k, lehr_product_form *form) {
    enum { NARROWEST = 16, HALF = LEHR_WIDEST_TILE / 2, MIDDLING_PRODUCT = 1 << 18, LARGE_PRODUCT = 1 << 21 };
    const bool may_be_few = !lehr_is_fixed(k->rows) && k->contraction->window_count == 0; /* samples or tokens */
    const double elements = lehr_guess(c, k->rows) * lehr_guess(c, k->columns) / (may_be_few ? 4 : 1);
    const bool is_wide = k->whole_rows || (elements >= MIDDLING_PRODUCT && lehr_is_fixed(k->columns));
    const bool is_tall = elements >= LARGE_PRODUCT && lehr_guess(c, form->rows.extent) > LEHR_WIDEST_TILE;
    form->a.lines = lines_for(form->rows.extent, is_tall ? LEHR_WIDEST_TILE : HALF);
    form->b.lines = lines_for(k->columns, is_wide ? LEHR_WIDEST_TILE : HALF);
    if (lehr_at_most(k->columns, NARROWEST)) { /* the four warps then lie in one column */
        form->a.lines = (int)lehr_round_up(form->a.lines, HALF);
        form->b.lines = NARROWEST;
    }
}

lehr_product_form lehr_product_form_of(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    const lehr_contraction *p = k->contraction;
    lehr_sizes *sizes = c->g->sizes;
    lehr_axes batch = 0;
    for (int axis = 0; axis < p->row_rank; axis++)
        batch |= (lehr_axes)!lehr_is(p->row[axis].b_stride, 0) << axis;
    lehr_product_form form = {group_of(sizes, p, false, batch), group_of(sizes, p, false, ~batch),
                              group_of(sizes, p, true, ~0U)};
    choose_tile(c, k, &form);
    form.a = form_of_a(c, p, &form);
    form.b = lehr_form_of_b(c, k, &form);
    form.b_is_scattered = !lehr_is(p->b_column_stride, 1) && !has_adjacent_terms(p, &form);
    return form;
}
