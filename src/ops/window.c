/* unfold and fold, each the other's gradient: the sliding windows under pooling and small convolutions. */
#include <inttypes.h>

#include "ops/checks.h"

lehr_size lehr_window_span(lehr_graph *g, const lehr_window *window, lehr_size taps) {
    const lehr_size last_tap = lehr_size_sub(g, taps, lehr_fixed(1));
    return lehr_size_add(g, lehr_size_mul(g, last_tap, lehr_fixed(window->dilation)), lehr_fixed(1));
}

bool lehr_check_window(lehr_graph *g, const char *op, const lehr_window *window, lehr_size taps) {
    if (window->stride < 1 || window->dilation < 1 || window->padding < 0 || lehr_less_now(g, taps, lehr_fixed(1)))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                    "found kernel %" PRId64 ", stride %" PRId64 ", dilation %" PRId64 " and padding %" PRId64
                    "; the padding must be 0 or more, and the rest 1 or more",
                    lehr_peek_size(g, taps), window->stride, window->dilation, window->padding);
    return !lehr_stopped(g);
}

lehr_size lehr_window_count(lehr_graph *g, const char *op, const lehr_window *window, const lehr_type *x, int axis,
                            lehr_size taps) {
    if (!lehr_check_window(g, op, window, taps))
        return lehr_fixed(0);
    const lehr_size padded =
        lehr_size_add(g, x->size[axis], lehr_size_mul(g, lehr_fixed(2), lehr_fixed(window->padding)));
    const lehr_size span = lehr_window_span(g, window, taps);
    if (lehr_less_now(g, padded, span))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                    "the kernel spans %" PRId64 " elements, and axis %d of %s has only %" PRId64
                    " with its padding; use a larger input, more padding or a smaller kernel",
                    lehr_peek_size(g, span), axis, lehr_type_text(g, x), lehr_peek_size(g, padded));
    return lehr_size_add(g, lehr_size_div(g, lehr_size_sub(g, padded, span), lehr_fixed(window->stride)),
                         lehr_fixed(1));
}

/* One window's sizes, for either op. */
typedef struct {
    const lehr_window *window;
    int axis, tap_axis;
    lehr_size size, windows, taps;
} geometry;

static geometry geometry_of(const lehr_node *n, int i) {
    const lehr_windows_attributes *w = n->attributes;
    const bool unfolds = n->op == &lehr_op_unfold;
    const lehr_type *plain = unfolds ? &n->in[0]->type : &n->type, *unfolded = unfolds ? &n->type : &n->in[0]->type;
    const int axis = w->axis[i], tap_axis = plain->rank + i;
    return (geometry){&w->window[i], axis, tap_axis, plain->size[axis], unfolded->size[axis], unfolded->size[tap_axis]};
}

static int window_count(const lehr_node *n) { return LEHR_ATTRIBUTES(windows, n)->count; }

/* One past the position of the last window's last tap. */
static lehr_size end_of_windows(lehr_graph *g, const geometry *w) {
    const lehr_size last = lehr_size_mul(g, lehr_size_sub(g, w->windows, lehr_fixed(1)), lehr_fixed(w->window->stride));
    return lehr_size_sub(g, lehr_size_add(g, last, lehr_window_span(g, w->window, w->taps)),
                         lehr_fixed(w->window->padding));
}

static bool windows_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    if (n->in_count != 1)
        return false;
    const bool unfolds = n->op == &lehr_op_unfold;
    lehr_type wanted = unfolds ? n->in[0]->type : n->type;
    if (wanted.rank + window_count(n) > LEHR_MAX_RANK)
        return false;
    for (int i = 0; i < window_count(n); i++) {
        const geometry w = geometry_of(n, i);
        wanted.size[w.axis] = w.windows;
        lehr_append_axis(&wanted, w.taps);
    }
    return lehr_same_type(unfolds ? &n->type : &n->in[0]->type, &wanted);
}

void lehr_write_window(lehr_text *text, const lehr_window *window) {
    lehr_append(text, "stride %" PRId64 " dilation %" PRId64 " padding %" PRId64, window->stride, window->dilation,
                window->padding);
}

static void windows_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s", n->op->name);
    for (int i = 0; i < window_count(n); i++) {
        lehr_append(text, "%s%d: ", i ? ", " : "(", geometry_of(n, i).axis);
        lehr_write_window(text, geometry_of(n, i).window);
    }
    lehr_append(text, ")");
}

static lehr_value windows_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    lehr_windows_attributes windows = *LEHR_ATTRIBUTES(windows, n);
    windows.fill = 0;
    const lehr_op *transpose = n->op == &lehr_op_unfold ? &lehr_op_fold : &lehr_op_unfold;
    return lehr_emit(g, transpose, LEHR_OPERANDS(dy), &n->in[wrt]->type, &windows);
}

static int windows_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g;
    return axis < n->in[operand]->type.rank ? axis : -1;
}

/* unfold */

static const lehr_expr *unfold_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    lehr_graph *g = l->g;
    lehr_point source = *at;
    const lehr_expr *inside = NULL;
    for (int i = 0; i < window_count(n); i++) {
        const geometry w = geometry_of(n, i);
        const lehr_size start = lehr_size_mul(g, at->index[w.axis], lehr_fixed(w.window->stride));
        const lehr_size tap = lehr_size_mul(g, at->index[w.tap_axis], lehr_fixed(w.window->dilation));
        source.index[w.axis] = lehr_size_sub(g, lehr_size_add(g, start, tap), lehr_fixed(w.window->padding));
        if (w.window->padding > 0 || !lehr_sizes_nonnegative(g->sizes, lehr_size_sub(g, w.size, end_of_windows(g, &w))))
            inside = lehr_expr_and(l->exprs, inside, lehr_expr_in_range(l->exprs, source.index[w.axis], w.size));
    }
    source.guard = lehr_expr_and(l->exprs, at->guard, inside);
    const lehr_scalar fill = lehr_scalar_from_real(n->type.dtype, LEHR_ATTRIBUTES(windows, n)->fill);
    return lehr_expr_where(l->exprs, inside, lehr_element(l, n->in[0], &source),
                           lehr_expr_constant(l->exprs, n->type.dtype, fill));
}

/* Where windows overlap, an element is read once for each. */
bool lehr_windows_overlap(lehr_graph *g, const lehr_node *n) {
    for (int i = 0; i < window_count(n); i++) {
        const geometry w = geometry_of(n, i);
        if (!lehr_at_most(lehr_window_span(g, w.window, w.taps), w.window->stride))
            return true;
    }
    return false;
}

static bool unfold_wants_stored(lehr_graph *g, const lehr_node *n, int operand) {
    (void)operand;
    return lehr_windows_overlap(g, n);
}

const lehr_op lehr_op_unfold = {.name = "unfold",
                                .kind = LEHR_OP_VIEW,
                                .attribute_bytes = sizeof(lehr_windows_attributes),
                                .verify = windows_verify,
                                .describe = windows_describe,
                                .grad = windows_grad,
                                .lower = unfold_lower,
                                .source_axis = windows_source_axis,
                                .wants_stored = unfold_wants_stored};

/* fold: each element gathers from the few windows that cover it, so that no two threads add to one place. */

/* How many windows may cover one element: with no stride, one for each tap. */
static lehr_size candidates_of(lehr_graph *g, const geometry *w) {
    const int64_t stride = w->window->stride;
    const lehr_size span = lehr_window_span(g, w->window, w->taps);
    return stride == 1 ? w->taps : lehr_size_div(g, lehr_size_add(g, span, lehr_fixed(stride - 1)), lehr_fixed(stride));
}

/* Moves the point to its tap in one candidate, and gives the condition that there is such a tap. */
static const lehr_expr *find_tap(lehr_lowering *l, const geometry *w, lehr_size candidate, lehr_point *at) {
    lehr_graph *g = l->g;
    const lehr_size stride = lehr_fixed(w->window->stride), dilation = lehr_fixed(w->window->dilation);
    const lehr_size position = lehr_size_add(g, at->index[w->axis], lehr_fixed(w->window->padding));
    const lehr_size span = lehr_window_span(g, w->window, w->taps), candidates = candidates_of(g, w);
    const bool by_tap = w->window->stride == 1;
    const lehr_size back = by_tap ? lehr_size_mul(g, candidate, dilation) : candidate;
    const lehr_size window = lehr_size_sub(g, lehr_size_div(g, position, stride), back);
    const lehr_size within = lehr_size_sub(g, position, lehr_size_mul(g, window, stride));
    const lehr_size tap = lehr_size_div(g, within, dilation);
    at->index[w->axis] = window;
    at->index[w->tap_axis] = tap;

    const bool tiles_exactly =
        lehr_is(candidates, 1) && w->window->padding == 0 && lehr_same(lehr_size_mul(g, w->windows, stride), w->size);
    const lehr_expr *covers = tiles_exactly ? NULL : lehr_expr_in_range(l->exprs, window, w->windows);
    if (!by_tap && !lehr_same(lehr_size_mul(g, candidates, stride), span))
        covers = lehr_expr_and(l->exprs, covers, lehr_expr_in_range(l->exprs, within, span));
    const lehr_size off_tap = lehr_size_sub(g, within, lehr_size_mul(g, tap, dilation));
    if (!lehr_is(off_tap, 0))
        covers = lehr_expr_and(l->exprs, covers, lehr_expr_in_range(l->exprs, off_tap, lehr_fixed(1)));
    return covers;
}

static const lehr_expr *fold_term(lehr_lowering *l, const lehr_size *candidate, lehr_point *at, const void *node) {
    const lehr_node *n = node;
    const lehr_expr *covers = NULL;
    for (int i = 0; i < window_count(n); i++) {
        const geometry w = geometry_of(n, i);
        covers = lehr_expr_and(l->exprs, covers, find_tap(l, &w, candidate[i], at));
    }
    at->guard = lehr_expr_and(l->exprs, at->guard, covers);
    const lehr_expr *zero = lehr_expr_constant(l->exprs, n->type.dtype, lehr_identity(LEHR_FN_ADD, n->type.dtype));
    return lehr_expr_where(l->exprs, covers, lehr_element(l, n->in[0], at), zero);
}

static const lehr_expr *fold_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    lehr_serial_reduction r = {LEHR_FN_ADD, window_count(n), .term = fold_term, .user = n};
    for (int i = 0; i < r.rank; i++) {
        const geometry w = geometry_of(n, i);
        r.extent[i] = candidates_of(l->g, &w);
    }
    return lehr_reduce_serially(l, &r, at);
}

const lehr_op lehr_op_fold = {.name = "fold",
                              .kind = LEHR_OP_ELEMENT,
                              .attribute_bytes = sizeof(lehr_windows_attributes),
                              .verify = windows_verify,
                              .describe = windows_describe,
                              .grad = windows_grad,
                              .lower = fold_lower,
                              .source_axis = windows_source_axis};
