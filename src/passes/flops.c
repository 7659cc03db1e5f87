/* Work on a window's padding is not counted, so a convolution has the same FLOPs however it is lowered. */
#include "passes/flops.h"

#include <math.h>

#include "base/integers.h"
#include "ops/ops.h"

typedef struct {
    const lehr_graph *g;
    const int64_t *symbols;
    double *inside; /* by node: the fraction of its elements that are not padding */
} counter;

static int64_t value_of(const counter *c, lehr_size size) { return lehr_sizes_evaluate(c->g->sizes, size, c->symbols); }

double lehr_elements_of(const lehr_graph *g, const lehr_node *n, const int64_t *symbols) {
    double count = 1;
    for (int axis = 0; axis < n->type.rank; axis++)
        count *= (double)lehr_sizes_evaluate(g->sizes, n->type.size[axis], symbols);
    return count;
}

static double taps_in_bounds(const lehr_window *w, int64_t size, int64_t windows, int64_t taps) {
    double count = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t shift = w->padding - tap * w->dilation;
        const int64_t first = lehr_max(lehr_ceil_div(shift, w->stride), 0);
        const int64_t end = lehr_min(lehr_ceil_div(shift + size, w->stride), windows);
        count += (double)lehr_max(end - first, 0);
    }
    return count;
}

static double share_in_bounds(const counter *c, const lehr_windows_attributes *w, const lehr_type *plain,
                              const lehr_type *unfolded) {
    double share = 1;
    for (int i = 0; i < w->count; i++) {
        const int64_t windows = value_of(c, unfolded->size[w->axis[i]]);
        const int64_t taps = value_of(c, unfolded->size[plain->rank + i]);
        share *= taps_in_bounds(&w->window[i], value_of(c, plain->size[w->axis[i]]), windows, taps) /
                 fmax((double)windows * (double)taps, 1);
    }
    return share;
}

static bool is_product(const lehr_node *n) {
    return n->op == &lehr_op_pointwise && LEHR_ATTRIBUTES(pointwise, n)->function == LEHR_FN_MUL;
}

/* Taps that a fold drops are padding too, in every node back to the product that computed them. */
static void mark_dropped(counter *c, const lehr_node *fold) {
    const double share = share_in_bounds(c, fold->attributes, &fold->type, &fold->in[0]->type);
    const lehr_node *n = fold->in[0];
    for (; n->op == &lehr_op_reshape || n->op == &lehr_op_permute || n->op == &lehr_op_reduce; n = n->in[0])
        c->inside[n->id] = share;
    c->inside[n->id] = share;
}

static void follow_padding(counter *c, const lehr_node *n) {
    c->inside[n->id] = 1;
    if (n->op == &lehr_op_unfold)
        c->inside[n->id] = share_in_bounds(c, n->attributes, &n->in[0]->type, &n->type);
    else if (n->op == &lehr_op_fold)
        mark_dropped(c, n);
    else if (n->op->kind == LEHR_OP_VIEW || is_product(n))
        for (int i = 0; i < n->in_count; i++)
            c->inside[n->id] = fmin(c->inside[n->id], c->inside[n->in[i]->id]);
}

static double products_of(const counter *c, const lehr_node *n) {
    const lehr_contract_attributes *a = n->attributes;
    double count = 1;
    for (int side = 0; side < 2; side++) /* every plain letter is in an operand */
        for (const char *letter = a->letters[side]; *letter; letter++)
            if (lehr_letter_window(a, *letter) < 0 && (side == 0 || lehr_letter_axis(a, 0, *letter) < 0))
                count *= (double)value_of(c, lehr_letter_size(n, *letter));
    for (int i = 0; a->in[i]; i++)
        count *=
            taps_in_bounds(&a->window[i], value_of(c, lehr_letter_size(n, a->in[i])),
                           value_of(c, lehr_letter_size(n, a->out[i])), value_of(c, lehr_letter_size(n, a->tap[i])));
    return count * c->inside[n->id] * c->inside[n->in[0]->id] * c->inside[n->in[1]->id];
}

static double elements_inside(const counter *c, const lehr_node *n) {
    return lehr_elements_of(c->g, n, c->symbols) * c->inside[n->id];
}

static double flops_of(const counter *c, const lehr_node *n) {
    if (n->in_count == 0 || !lehr_is_float(n->in[0]->type.dtype))
        return 0;
    if (n->op == &lehr_op_contract)
        return 2 * products_of(c, n);
    if (n->op == &lehr_op_pointwise)
        return LEHR_ATTRIBUTES(pointwise, n)->function == LEHR_FN_CAST ? 0 : elements_inside(c, n);
    if (n->op == &lehr_op_reduce || n->op == &lehr_op_fold || n->op == &lehr_op_scatter_add)
        return elements_inside(c, n->in[n->in_count - 1]);
    return 0;
}

double *lehr_count_flops(const lehr_graph *g, const int64_t *symbols) {
    counter c = {g, symbols, LEHR_NEW(g->arena, double, g->nodes.count)};
    double *flops = LEHR_NEW(g->arena, double, g->nodes.count);
    LEHR_EACH (n, g->nodes)
        follow_padding(&c, *n);
    LEHR_EACH (n, g->nodes)
        flops[(*n)->id] = round(flops_of(&c, *n));
    return flops;
}
