/* Pooling: a reduction over the taps of sliding windows. */
#include <inttypes.h>
#include <math.h>

#include "ops/checks.h"

enum { POOLED_AXES = 2 };

static const lehr_node *check_image(lehr_graph *g, const char *op, lehr_value x) {
    const lehr_node *n = lehr_check_float(g, op, x);
    if (n && n->type.rank < POOLED_AXES)
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the input is %s; it must end in a height and a width",
                    lehr_type_text(g, &n->type));
    return n && lehr_check_rank(g, op, n->type.rank + POOLED_AXES) ? n : NULL;
}

static lehr_value pool(lehr_graph *g, const char *op, lehr_value x, const lehr_pool2d_options *options, bool averages) {
    const lehr_node *n = check_image(g, op, x);
    if (!n)
        return LEHR_NO_VALUE;
    if (!options)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "it has no options; give it a kernel size at least");
    lehr_windows_attributes windows = {.count = POOLED_AXES, .fill = averages ? 0 : -INFINITY};
    lehr_type type = n->type;
    for (int i = 0; i < POOLED_AXES; i++) {
        const int64_t kernel = options->kernel[i], padding = options->padding[i];
        const int axis = windows.axis[i] = n->type.rank - POOLED_AXES + i;
        windows.window[i] = (lehr_window){options->stride[i] ? options->stride[i] : kernel, 1, padding};
        type.size[axis] = lehr_window_count(g, op, &windows.window[i], &n->type, axis, lehr_fixed(kernel));
        lehr_append_axis(&type, lehr_fixed(kernel));
        if (padding > kernel / 2)
            return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                               "padding %" PRId64 " is more than half of kernel %" PRId64 "; use less", padding,
                               kernel);
    }
    const lehr_value taps = lehr_emit(g, &lehr_op_unfold, LEHR_OPERANDS(x), &type, &windows);
    const lehr_axes tap_axes = lehr_every_axis(POOLED_AXES) << n->type.rank;
    return lehr_emit_squeeze(g, averages ? lehr_emit_mean(g, taps, tap_axes) : lehr_emit_first_max(g, taps, tap_axes),
                             tap_axes);
}

lehr_value lehr_max_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options) {
    return pool(g, "max_pool2d", x, options, false);
}

lehr_value lehr_avg_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options) {
    return pool(g, "avg_pool2d", x, options, true);
}

/* Output o averages the inputs i with floor(o * size / count) <= i < ceil((o + 1) * size / count). */
static lehr_value average_uneven_parts(lehr_graph *g, lehr_value x, int axis, int64_t count) {
    const lehr_type *from = lehr_type_of(g, x);
    const lehr_value size = lehr_size_value(g, from->size[axis]), parts = lehr_integer(g, count);
    lehr_type grid = {.dtype = LEHR_I64, .rank = 2, .size = {lehr_fixed(count), from->size[axis]}};
    for (int later = axis + 1; later < from->rank; later++)
        lehr_append_axis(&grid, lehr_fixed(1));
    const lehr_value o_scaled = lehr_mul(g, lehr_emit_iota(g, &grid, 1U << 0), size);
    const lehr_value i_scaled = lehr_mul(g, lehr_emit_iota(g, &grid, 1U << 1), parts);
    const lehr_value has_begun = lehr_gt(g, lehr_add(g, i_scaled, parts), o_scaled);
    const lehr_value inside = lehr_logical_and(g, has_begun, lehr_lt(g, i_scaled, lehr_add(g, o_scaled, size)));

    const lehr_value members = lehr_emit_reduce(g, LEHR_FN_ADD, lehr_cast(g, inside, from->dtype), 1U << 1);
    const lehr_value spread = lehr_unsqueeze(g, x, axis);
    const lehr_value picked = lehr_where(g, inside, spread, lehr_constant(g, 0));
    const lehr_axes inputs = 1U << (axis + 1);
    return lehr_emit_squeeze(g, lehr_div(g, lehr_emit_reduce(g, LEHR_FN_ADD, picked, inputs), members), inputs);
}

lehr_value lehr_adaptive_avg_pool2d(lehr_graph *g, lehr_value x, int64_t height, int64_t width) {
    const char *op = "adaptive_avg_pool2d";
    const lehr_node *n = check_image(g, op, x);
    if (!n)
        return LEHR_NO_VALUE;
    const int first = n->type.rank - POOLED_AXES;
    const lehr_size *size = &n->type.size[first];
    if (height < 1 || width < 1 || lehr_less_now(g, lehr_size_mul(g, size[0], size[1]), lehr_fixed(1)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "%s cannot become %" PRId64 " x %" PRId64 "; neither may be empty",
                           lehr_type_text(g, &n->type), height, width);
    if (height == 1 && width == 1)
        return lehr_emit_mean(g, x, lehr_every_axis(POOLED_AXES) << first);
    if (lehr_is_fixed(size[0]) && lehr_is_fixed(size[1]) && size[0].code % height == 0 && size[1].code % width == 0)
        return pool(g, op, x, &(lehr_pool2d_options){.kernel = {size[0].code / height, size[1].code / width}}, true);
    return average_uneven_parts(g, average_uneven_parts(g, x, first, height), first + 1, width);
}
