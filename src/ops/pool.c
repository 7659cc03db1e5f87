/* Pooling: a reduction over the taps of sliding windows, along the last one or two axes. */
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "ops/checks.h"

typedef enum { MAXIMUM, AVERAGE } pool_kind;

/* Options and sizes have an element for each pooled axis. */
typedef struct {
    const char *op;
    pool_kind kind;
    int axes;
} pooling;

static const lehr_node *check_input(lehr_graph *g, const pooling *p, lehr_value x) {
    const lehr_node *n = lehr_check_float(g, p->op, x);
    if (n && n->type.rank < p->axes)
        lehr_refuse(g, LEHR_ERROR_SHAPE, p->op, "the input is %s; it must end in %s", lehr_type_text(g, &n->type),
                    p->axes == 1 ? "a length" : "a height and a width");
    return n && lehr_check_rank(g, p->op, n->type.rank + p->axes) ? n : NULL;
}

static lehr_value reduce(lehr_graph *g, const pooling *p, lehr_value x, lehr_axes axes) {
    return p->kind == AVERAGE ? lehr_emit_mean(g, x, axes) : lehr_emit_first_max(g, x, axes);
}

static bool check_window(lehr_graph *g, const pooling *p, const lehr_window *window, int64_t kernel) {
    if (!lehr_check_window(g, p->op, window, lehr_fixed(kernel)))
        return false;
    if (window->padding > kernel / 2)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, p->op,
                    "padding %" PRId64 " is more than half of kernel %" PRId64 "; use less", window->padding, kernel);
    else if (p->kind == AVERAGE && window->dilation != 1)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, p->op, "the dilation is %" PRId64 "; an average takes none",
                    window->dilation);
    return !lehr_stopped(g);
}

/* With ceil_mode the last window may overhang the padding, provided that it starts before the input ends. */
static lehr_size count_rounded_up(lehr_graph *g, const char *op, const lehr_window *window, const lehr_type *x,
                                  int axis, lehr_size taps) {
    const lehr_size stride = lehr_fixed(window->stride), padding = lehr_fixed(window->padding);
    const lehr_size end = lehr_size_add(g, x->size[axis], padding), overhang = lehr_fixed(window->stride - 1);
    const lehr_size room = lehr_size_add(g, lehr_size_add(g, end, padding), overhang);
    const lehr_size slack = lehr_size_sub(g, room, lehr_window_span(g, window, taps));
    if (lehr_less_now(g, slack, lehr_fixed(0)))
        return lehr_window_count(g, op, window, x, axis, taps); /* which refuses */
    const lehr_size last_start = lehr_size_min(g, slack, lehr_size_sub(g, end, lehr_fixed(1)));
    return lehr_size_add(g, lehr_size_div(g, last_start, stride), lehr_fixed(1));
}

/* For each window along an axis of `pooled`, how many of its taps lie within `margin` of an input of `size`. */
static lehr_value taps_within(lehr_graph *g, const lehr_type *pooled, int axis, const lehr_window *window,
                              int64_t kernel, lehr_size size, int64_t margin) {
    lehr_type line = lehr_only_axes(pooled, 1U << axis);
    line.dtype = LEHR_I64;
    const lehr_value steps = lehr_mul(g, lehr_emit_iota(g, &line, 1U << axis), lehr_integer(g, window->stride));
    const lehr_value start = lehr_sub(g, steps, lehr_integer(g, window->padding));
    const lehr_value limit = lehr_size_value(g, lehr_size_add(g, size, lehr_fixed(margin)));
    const lehr_value end = lehr_minimum(g, lehr_add(g, start, lehr_integer(g, kernel)), limit);
    return lehr_emit_conversion(g, lehr_sub(g, end, lehr_maximum(g, start, lehr_integer(g, -margin))), pooled->dtype);
}

static lehr_value average_partial_windows(lehr_graph *g, const lehr_node *x, const lehr_windows_attributes *windows,
                                          const lehr_pool2d_options *o, lehr_value sums) {
    lehr_value divisor = lehr_constant(g, 1);
    for (int i = 0; i < windows->count; i++) {
        const int axis = windows->axis[i];
        divisor = lehr_mul(g, divisor,
                           taps_within(g, lehr_type_of(g, sums), axis, &windows->window[i], o->kernel[i],
                                       x->type.size[axis], o->exclude_padding ? 0 : o->padding[i]));
    }
    return lehr_div(g, sums, divisor);
}

static lehr_value pool(lehr_graph *g, const pooling *p, lehr_value x, const lehr_pool2d_options *o) {
    const lehr_node *n = check_input(g, p, x);
    if (!n)
        return LEHR_NO_VALUE;
    if (!o)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, p->op, "it has no options; give it a kernel size at least");
    lehr_windows_attributes windows = {.count = p->axes, .fill = p->kind == AVERAGE ? 0 : -INFINITY};
    lehr_type type = n->type;
    for (int i = 0; i < p->axes; i++) {
        const int axis = windows.axis[i] = n->type.rank - p->axes + i;
        windows.window[i] =
            (lehr_window){o->stride[i] ? o->stride[i] : o->kernel[i], lehr_or_one(o->dilation[i]), o->padding[i]};
        if (!check_window(g, p, &windows.window[i], o->kernel[i]))
            return LEHR_NO_VALUE;
        type.size[axis] = (o->ceil_mode ? count_rounded_up : lehr_window_count)(g, p->op, &windows.window[i], &n->type,
                                                                                axis, lehr_fixed(o->kernel[i]));
        lehr_append_axis(&type, lehr_fixed(o->kernel[i]));
    }
    const lehr_value taps = lehr_emit(g, &lehr_op_unfold, LEHR_OPERANDS(x), &type, &windows);
    const lehr_axes tap_axes = lehr_every_axis(p->axes) << n->type.rank;
    if (p->kind == MAXIMUM || !(o->ceil_mode || o->exclude_padding))
        return lehr_emit_squeeze(g, reduce(g, p, taps, tap_axes), tap_axes);
    const lehr_value sums = lehr_emit_squeeze(g, lehr_emit_reduce(g, LEHR_FN_ADD, taps, tap_axes), tap_axes);
    return average_partial_windows(g, n, &windows, o, sums);
}

static lehr_value pool_line(lehr_graph *g, const pooling *p, lehr_value x, const lehr_pool1d_options *o) {
    if (!o)
        return pool(g, p, x, NULL);
    return pool(g, p, x,
                &(lehr_pool2d_options){
                    {o->kernel}, {o->stride}, {o->padding}, {o->dilation}, o->ceil_mode, o->exclude_padding});
}

lehr_value lehr_max_pool1d(lehr_graph *g, lehr_value x, const lehr_pool1d_options *options) {
    return pool_line(g, &(pooling){"max_pool1d", MAXIMUM, 1}, x, options);
}

lehr_value lehr_avg_pool1d(lehr_graph *g, lehr_value x, const lehr_pool1d_options *options) {
    return pool_line(g, &(pooling){"avg_pool1d", AVERAGE, 1}, x, options);
}

lehr_value lehr_max_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options) {
    return pool(g, &(pooling){"max_pool2d", MAXIMUM, 2}, x, options);
}

lehr_value lehr_avg_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options) {
    return pool(g, &(pooling){"avg_pool2d", AVERAGE, 2}, x, options);
}

/* Adaptive pooling */

/* Output o pools the inputs i with floor(o * size / count) <= i < ceil((o + 1) * size / count). */
static lehr_value pool_uneven_parts(lehr_graph *g, const pooling *p, lehr_value x, int axis, int64_t count) {
    const lehr_type *from = lehr_type_of(g, x);
    const lehr_value size = lehr_size_value(g, from->size[axis]), parts = lehr_integer(g, count);
    lehr_type grid = {.dtype = LEHR_I64, .rank = 2, .size = {lehr_fixed(count), from->size[axis]}};
    for (int later = axis + 1; later < from->rank; later++)
        lehr_append_axis(&grid, lehr_fixed(1));
    const lehr_value o_scaled = lehr_mul(g, lehr_emit_iota(g, &grid, 1U << 0), size);
    const lehr_value i_scaled = lehr_mul(g, lehr_emit_iota(g, &grid, 1U << 1), parts);
    const lehr_value has_begun = lehr_gt(g, lehr_add(g, i_scaled, parts), o_scaled);
    const lehr_value inside = lehr_logical_and(g, has_begun, lehr_lt(g, i_scaled, lehr_add(g, o_scaled, size)));

    const lehr_value spread = lehr_unsqueeze(g, x, axis);
    const lehr_value picked = lehr_where(g, inside, spread, lehr_constant(g, p->kind == AVERAGE ? 0 : -INFINITY));
    const lehr_axes inputs = 1U << (axis + 1);
    if (p->kind == MAXIMUM) { /* where all are -inf, the first of the part gets the gradient, and none outside it */
        const lehr_value is_first = lehr_logical_and(g, has_begun, lehr_le(g, i_scaled, o_scaled));
        const lehr_value only_first = lehr_where(g, is_first, spread, lehr_constant(g, 0));
        const lehr_value first = lehr_emit_reduce(g, LEHR_FN_ADD, only_first, inputs);
        const lehr_value largest = lehr_emit_first_max(g, picked, inputs);
        const lehr_value is_lowest = lehr_eq(g, largest, lehr_constant(g, -INFINITY));
        return lehr_emit_squeeze(g, lehr_where(g, is_lowest, first, largest), inputs);
    }
    const lehr_value members = lehr_emit_reduce(g, LEHR_FN_ADD, lehr_cast(g, inside, from->dtype), 1U << 1);
    return lehr_emit_squeeze(g, lehr_div(g, lehr_emit_reduce(g, LEHR_FN_ADD, picked, inputs), members), inputs);
}

static lehr_value adapt(lehr_graph *g, const pooling *p, lehr_value x, const int64_t *count) {
    const lehr_node *n = check_input(g, p, x);
    if (!n)
        return LEHR_NO_VALUE;
    const int first = n->type.rank - p->axes;
    lehr_pool2d_options even = {0};
    bool is_global = true, is_even = true;
    for (int i = 0; i < p->axes; i++) {
        const lehr_size size = n->type.size[first + i];
        if (count[i] < 1 || lehr_less_now(g, size, lehr_fixed(1)))
            return lehr_refuse(g, LEHR_ERROR_SHAPE, p->op,
                               "axis %d of %s cannot become %" PRId64 " long; neither may be empty", first + i,
                               lehr_type_text(g, &n->type), count[i]);
        is_global = is_global && count[i] == 1;
        is_even = is_even && lehr_is_fixed(size) && size.code % count[i] == 0;
        even.kernel[i] = size.code / count[i];
    }
    if (is_global)
        return reduce(g, p, x, lehr_every_axis(p->axes) << first);
    if (is_even)
        return pool(g, p, x, &even);
    /* The last axis first, so that among equal maxima the first in row-major order gets the gradient. */
    for (int i = p->axes - 1; i >= 0; i--)
        x = pool_uneven_parts(g, p, x, first + i, count[i]);
    return x;
}

lehr_value lehr_adaptive_max_pool1d(lehr_graph *g, lehr_value x, int64_t length) {
    return adapt(g, &(pooling){"adaptive_max_pool1d", MAXIMUM, 1}, x, &length);
}

lehr_value lehr_adaptive_avg_pool1d(lehr_graph *g, lehr_value x, int64_t length) {
    return adapt(g, &(pooling){"adaptive_avg_pool1d", AVERAGE, 1}, x, &length);
}

lehr_value lehr_adaptive_max_pool2d(lehr_graph *g, lehr_value x, int64_t height, int64_t width) {
    return adapt(g, &(pooling){"adaptive_max_pool2d", MAXIMUM, 2}, x, (const int64_t[]){height, width});
}

lehr_value lehr_adaptive_avg_pool2d(lehr_graph *g, lehr_value x, int64_t height, int64_t width) {
    return adapt(g, &(pooling){"adaptive_avg_pool2d", AVERAGE, 2}, x, (const int64_t[]){height, width});
}
