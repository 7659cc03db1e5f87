#include "passes/tile_form.h"

/* The column is the last letter of the result that only one operand has. In a convolution it is a channel, and A is the
 * operand that the windows slide over. */
lehr_tile_form lehr_tile_form_of(const lehr_node *contraction) {
    const lehr_contract_attributes *c = contraction->attributes;
    lehr_tile_form form = {0};
    for (const char *letter = c->letters[LEHR_RESULT]; *letter; letter++)
        for (int b = 0; b < 2; b++) {
            const bool is_slid_over = c->in[0] && lehr_letter_axis(c, b, c->in[0]) >= 0;
            if (lehr_letter_axis(c, b, *letter) >= 0 && lehr_letter_axis(c, !b, *letter) < 0 && !is_slid_over)
                form = (lehr_tile_form){*letter, !b, b};
        }
    return form;
}

/* The product of the sizes of the letters that `side` and `partner` have in common, or tie by a window. */
static lehr_size shared_extent(lehr_graph *g, const lehr_node *n, int side, int partner) {
    const lehr_contract_attributes *c = n->attributes;
    lehr_size extent = lehr_fixed(1);
    for (const char *letter = c->letters[side]; *letter; letter++)
        if (lehr_letter_axis(c, 3 - side - partner, *letter) < 0)
            extent = lehr_size_mul(g, extent, lehr_letter_size(n, *letter));
    return extent;
}

bool lehr_suits_tile(lehr_graph *g, const lehr_node *n) {
    enum { TINY = 2 };
    const lehr_tile_form form = lehr_tile_form_of(n);
    return n->type.dtype != LEHR_F64 && form.column && !lehr_at_most(lehr_letter_size(n, form.column), TINY) &&
           !lehr_at_most(shared_extent(g, n, LEHR_RESULT, form.a), TINY) &&
           !lehr_at_most(shared_extent(g, n, form.b, form.a), 1);
}

int lehr_counterpart_axis(const lehr_contract_attributes *c, int side, char letter) {
    const int window = lehr_letter_window(c, letter);
    for (int axis = 0; c->letters[side][axis]; axis++)
        if (c->letters[side][axis] == letter ||
            (window >= 0 && lehr_letter_window(c, c->letters[side][axis]) == window))
            return axis;
    return -1;
}

static bool is_cast(const lehr_expr *e) { return e->kind == LEHR_EXPR_APPLY && e->function == LEHR_FN_CAST; }

/* Skips a rounding to 16 bits, and then an exact widening. */
static const lehr_expr *before_conversion(const lehr_expr *e) {
    if (is_cast(e) && lehr_is_half(e->dtype))
        e = e->in[0];
    return is_cast(e) && lehr_is_half(e->in[0]->dtype) ? e->in[0] : e;
}

static bool find_strides(lehr_lowering *l, const lehr_node *n, bool may_convert, lehr_strided *view) {
    lehr_sizes *s = l->g->sizes;
    lehr_point at = {0};
    for (int axis = 0; axis < n->type.rank; axis++)
        at.index[axis] = lehr_loop_counter(l->exprs, LEHR_LOOP_SERIAL + axis, n->type.size[axis]);
    const lehr_expr *e = lehr_element(l, n, &at);
    e = may_convert ? before_conversion(e) : e;
    if (e->kind != LEHR_EXPR_LOAD || e->in[0])
        return false;
    *view = (lehr_strided){.buffer = e->buffer, .type = n->type, .start = e->index};
    for (int axis = 0; axis < n->type.rank; axis++) {
        lehr_size *stride = &view->stride[axis];
        if (!lehr_sizes_stride(s, e->index, LEHR_LOOP(LEHR_LOOP_SERIAL + axis), stride) || lehr_sizes_loops(s, *stride))
            return false;
        view->start = lehr_sizes_sub(s, view->start, lehr_sizes_mul(s, *stride, at.index[axis]));
    }
    return !lehr_sizes_loops(s, view->start);
}

bool lehr_strides_of(lehr_lowering *l, const lehr_node *n, lehr_strided *view) {
    return find_strides(l, n, false, view);
}

bool lehr_strides_before_conversion(lehr_lowering *l, const lehr_node *n, lehr_strided *view) {
    return find_strides(l, n, true, view);
}

typedef struct {
    const lehr_node *n;
    const lehr_contract_attributes *c;
    lehr_tile_form form;
    const lehr_strided *views;
} operands;

static lehr_size stride_along(const operands *o, int side, char letter) {
    const int axis = lehr_letter_axis(o->c, side, letter);
    return axis < 0 ? lehr_fixed(0) : o->views[side].stride[axis];
}

static lehr_product_axis axis_for(const operands *o, char letter) {
    return (lehr_product_axis){lehr_letter_size(o->n, letter), stride_along(o, o->form.a, letter),
                               stride_along(o, o->form.b, letter)};
}

/* The letter's factor in: out * stride + tap * dilation - in - padding = 0. */
static int64_t factor_of(const lehr_contract_attributes *c, int window, char letter) {
    return letter == c->in[window]    ? -1
           : letter == c->out[window] ? c->window[window].stride
                                      : c->window[window].dilation;
}

static char counterpart(const operands *o, int side, char letter) {
    return o->c->letters[side][lehr_counterpart_axis(o->c, side, letter)];
}

/* Solves the window's equation for A's letter. */
static void solve_window(const operands *o, int i, lehr_product_window *w) {
    const char of_a = counterpart(o, o->form.a, o->c->in[i]);
    const int64_t own = factor_of(o->c, i, of_a), sign = own < 0 ? 1 : -1;
    w->divisor = -sign * own;
    w->row_factor = sign * factor_of(o->c, i, counterpart(o, LEHR_RESULT, of_a));
    w->sum_factor = sign * factor_of(o->c, i, counterpart(o, o->form.b, of_a));
    w->shift = -sign * o->c->window[i].padding;
    w->extent = lehr_letter_size(o->n, of_a);
    w->a_stride = stride_along(o, o->form.a, of_a);
}

lehr_contraction lehr_contraction_of(const lehr_lowering *l, const lehr_node *n, const lehr_strided *views) {
    const operands o = {n, n->attributes, lehr_tile_form_of(n), views};
    const lehr_strided *a = &views[o.form.a], *b = &views[o.form.b];
    lehr_contraction c = {.a = a->buffer, .b = b->buffer, .a_start = a->start, .b_start = b->start};
    c.dtype = n->in[0]->type.dtype;
    c.b_column_stride = stride_along(&o, o.form.b, o.form.column);
    for (int i = 0; i < n->type.rank - 1; i++) {
        const char letter = o.c->letters[LEHR_RESULT][l->storage[n->id].layout.axis[i]];
        if (lehr_letter_window(o.c, letter) >= 0)
            c.window[lehr_letter_window(o.c, letter)].row_axis = c.row_rank;
        c.row[c.row_rank++] = axis_for(&o, letter);
    }
    /* The sum runs through A in the order of its memory. */
    for (int i = 0; i < n->in[o.form.a]->type.rank; i++) {
        const char letter = o.c->letters[o.form.a][l->storage[n->in[o.form.a]->id].layout.axis[i]];
        if (lehr_letter_axis(o.c, LEHR_RESULT, letter) >= 0)
            continue;
        if (lehr_letter_window(o.c, letter) >= 0)
            c.window[lehr_letter_window(o.c, letter)].sum_axis = c.sum_rank;
        c.sum[c.sum_rank++] = axis_for(&o, counterpart(&o, o.form.b, letter));
    }
    for (; o.c->in[c.window_count]; c.window_count++)
        solve_window(&o, c.window_count, &c.window[c.window_count]);
    return c;
}
