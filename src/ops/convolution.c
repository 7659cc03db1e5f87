/* Convolution, as a contraction with a window on each spatial axis. */
#include <inttypes.h>
#include <stdio.h>

#include "base/integers.h"
#include "ops/checks.h"

typedef struct {
    const char *op;
    int spatial_axes;
    lehr_window window[LEHR_MAX_WINDOWS];
    int64_t groups;
    bool same_padding;
} settings;

static bool check_shapes(lehr_graph *g, const settings *s, const lehr_type *x, const lehr_type *w) {
    const lehr_size groups = lehr_fixed(s->groups);
    if (x->rank != s->spatial_axes + 2 || w->rank != x->rank)
        lehr_refuse(g, LEHR_ERROR_SHAPE, s->op,
                    "the input is %s and the weight is %s; each needs %d axes, the input's first being the batch",
                    lehr_type_text(g, x), lehr_type_text(g, w), s->spatial_axes + 2);
    else if (s->groups < 1 || lehr_peek_size(g, w->size[0]) % s->groups != 0)
        lehr_refuse(g, LEHR_ERROR_SHAPE, s->op, "%" PRId64 " groups do not divide the outputs of %s; use a divisor",
                    s->groups, lehr_type_text(g, w));
    else if (!lehr_sizes_agree(g, s->op, x->size[1], lehr_size_mul(g, w->size[1], groups)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, s->op,
                    "the input %s has %" PRId64 " channels, and the weight %s takes %" PRId64
                    "; change the layer's inputs or what comes before it",
                    lehr_type_text(g, x), lehr_peek_size(g, x->size[1]), lehr_type_text(g, w),
                    lehr_peek_size(g, lehr_size_mul(g, w->size[1], groups)));
    return !lehr_stopped(g);
}

/* Splits an axis into groups and what each holds. */
static lehr_type grouped(lehr_graph *g, const lehr_type *type, int split, int64_t groups) {
    lehr_type result = {.dtype = type->dtype};
    for (int axis = 0; axis < type->rank; axis++) {
        if (axis == split)
            lehr_append_axis(&result, lehr_fixed(groups));
        lehr_append_axis(&result,
                         axis == split ? lehr_size_div(g, type->size[axis], lehr_fixed(groups)) : type->size[axis]);
    }
    return result;
}

static lehr_value reshape_to(lehr_graph *g, lehr_value x, const lehr_type *type) {
    return lehr_reshape(g, x, (lehr_shape){type->rank, type->size});
}

static lehr_contract_attributes letters_for(const settings *s) {
    lehr_contract_attributes c = {0};
    const int skipped = LEHR_MAX_WINDOWS - s->spatial_axes;
    const char *group = s->groups > 1 ? "g" : "";
    (void)snprintf(c.in, sizeof c.in, "%s", &"DHW"[skipped]);
    (void)snprintf(c.out, sizeof c.out, "%s", &"dhw"[skipped]);
    (void)snprintf(c.tap, sizeof c.tap, "%s", &"kij"[skipped]);
    (void)snprintf(c.letters[0], sizeof c.letters[0], "n%sc%s", group, &"DHW"[skipped]);
    (void)snprintf(c.letters[1], sizeof c.letters[1], "%soc%s", group, &"kij"[skipped]);
    (void)snprintf(c.letters[LEHR_RESULT], sizeof c.letters[LEHR_RESULT], "n%so%s", group, &"dhw"[skipped]);
    return c;
}

/* Pads the window so that the axis keeps its size. An odd total puts the extra zero at the end, where the last window
 * simply reaches one element further out of bounds. */
static lehr_size pad_to_same(lehr_graph *g, const char *op, lehr_window *window, const lehr_type *x, int axis,
                             lehr_size taps) {
    if (window->stride != 1 || window->padding != 0)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                    "same_padding is on with stride %" PRId64 " and padding %" PRId64
                    "; leave both at their defaults, or give the padding in numbers alone",
                    window->stride, window->padding);
    if (lehr_check_window(g, op, window, taps) && lehr_sizes_agree(g, op, taps, lehr_fixed(lehr_peek_size(g, taps))))
        window->padding = (lehr_peek_size(g, lehr_window_span(g, window, taps)) - 1) / 2;
    return x->size[axis];
}

static lehr_value convolve(lehr_graph *g, const settings *s, lehr_value x, lehr_value weight, lehr_value bias) {
    const lehr_type *w = lehr_type_of(g, weight);
    if (!lehr_check_factors(g, s->op, x, weight, bias) || !check_shapes(g, s, lehr_type_of(g, x), w))
        return LEHR_NO_VALUE;
    const lehr_type input = lehr_with_size(lehr_type_of(g, x), 1, lehr_size_mul(g, w->size[1], lehr_fixed(s->groups)));
    lehr_type output = lehr_with_size(&input, 1, w->size[0]);
    lehr_contract_attributes c = letters_for(s);
    for (int i = 0; i < s->spatial_axes; i++) {
        c.window[i] = s->window[i];
        const int axis = 2 + i;
        output.size[axis] = s->same_padding ? pad_to_same(g, s->op, &c.window[i], &input, axis, w->size[axis])
                                            : lehr_window_count(g, s->op, &c.window[i], &input, axis, w->size[axis]);
    }
    x = lehr_emit_assume(g, x, &input);
    lehr_type result = output;
    if (s->groups > 1) {
        const lehr_type x_groups = grouped(g, &input, 1, s->groups), w_groups = grouped(g, w, 0, s->groups);
        x = reshape_to(g, x, &x_groups);
        weight = reshape_to(g, weight, &w_groups);
        result = grouped(g, &output, 1, s->groups);
    }
    const lehr_value y = lehr_emit(g, &lehr_op_contract, LEHR_OPERANDS(x, weight), &result, &c);
    return lehr_add_bias(g, s->op, reshape_to(g, y, &output), 1, bias);
}

lehr_value lehr_conv2d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv2d_options *options) {
    const lehr_conv2d_options o = options ? *options : (lehr_conv2d_options){0};
    settings s = {.op = "conv2d", .spatial_axes = 2, .groups = lehr_or_one(o.groups), .same_padding = o.same_padding};
    for (int i = 0; i < s.spatial_axes; i++)
        s.window[i] = (lehr_window){lehr_or_one(o.stride[i]), lehr_or_one(o.dilation[i]), o.padding[i]};
    return convolve(g, &s, x, weight, bias);
}

lehr_value lehr_conv1d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv1d_options *options) {
    const lehr_conv1d_options o = options ? *options : (lehr_conv1d_options){0};
    const settings s = {.op = "conv1d",
                        .spatial_axes = 1,
                        .window = {{lehr_or_one(o.stride), lehr_or_one(o.dilation), o.padding}},
                        .groups = lehr_or_one(o.groups),
                        .same_padding = o.same_padding};
    return convolve(g, &s, x, weight, bias);
}

lehr_value lehr_conv3d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv3d_options *options) {
    const lehr_conv3d_options o = options ? *options : (lehr_conv3d_options){0};
    settings s = {.op = "conv3d", .spatial_axes = 3, .groups = lehr_or_one(o.groups), .same_padding = o.same_padding};
    for (int i = 0; i < s.spatial_axes; i++)
        s.window[i] = (lehr_window){lehr_or_one(o.stride[i]), lehr_or_one(o.dilation[i]), o.padding[i]};
    return convolve(g, &s, x, weight, bias);
}
