#include "support/ops_check.h"

static int64_t or_one(int64_t setting) { return setting ? setting : 1; }

/* The input row or column that a tap of an output reads; it may lie in the padding. */
static int64_t source(const lehr_conv2d_options *o, const int64_t *w, int side, int64_t output, int64_t tap) {
    const int64_t padding = o->same_padding ? (w[2 + side] - 1) * or_one(o->dilation[side]) / 2 : o->padding[side];
    return output * or_one(o->stride[side]) - padding + tap * or_one(o->dilation[side]);
}

/* The terms of one output. Without `grad` it gives their sum; with it, it passes `dy` back through them. */
static double visit_window(const array *in, const lehr_conv2d_options *o, tuple out, double dy, const array *grad) {
    const int64_t *x = in[0].shape.at, *w = in[1].shape.at;
    const int64_t first_channel = out.at[1] / (w[0] / or_one(o->groups)) * w[1];
    double sum = 0;
    for (int64_t tap = 0; tap < w[2] * w[3]; tap++) {
        const int64_t row = source(o, w, 0, out.at[2], tap / w[3]), column = source(o, w, 1, out.at[3], tap % w[3]);
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3])
            continue;
        for (int64_t c = 0; c < w[1]; c++) {
            const int64_t i = ((out.at[0] * x[1] + first_channel + c) * x[2] + row) * x[3] + column;
            const int64_t j = (out.at[1] * w[1] + c) * w[2] * w[3] + tap;
            if (grad) {
                grad[0].at[i] += dy * in[1].at[j];
                grad[1].at[j] += dy * in[0].at[i];
            } else {
                sum += in[0].at[i] * in[1].at[j];
            }
        }
    }
    return sum;
}

static array conv_reference(lehr_arena *arena, const array *in, const void *with) {
    const lehr_conv2d_options *o = with;
    const int64_t *x = in[0].shape.at, *w = in[1].shape.at;
    tuple shape = o->same_padding ? (tuple){4, {x[0], w[0], x[2], x[3]}} : (tuple){4, {x[0], w[0], 0, 0}};
    for (int side = 0; side < 2 && !o->same_padding; side++)
        while (source(o, w, side, shape.at[2 + side], w[2 + side] - 1) < x[2 + side] + o->padding[side])
            shape.at[2 + side]++;
    const array y = array_zeros(arena, shape);
    for (int64_t i = 0; i < y.count; i++) {
        const tuple out = coordinates(&y, i);
        y.at[i] = visit_window(in, o, out, 0, NULL) + (in[2].at ? in[2].at[out.at[1]] : 0);
    }
    return y;
}

static void conv_gradient(const array *in, const void *with, const array *dy, const array *grad) {
    for (int64_t i = 0; i < dy->count; i++) {
        const tuple out = coordinates(dy, i);
        visit_window(in, with, out, dy->at[i], grad);
        if (in[2].at)
            grad[2].at[out.at[1]] += dy->at[i];
    }
}

static lehr_value record_conv(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_conv2d(g, in[0], in[1], in[2], with);
}

/* Of images one row high. */
static lehr_value record_conv1d(lehr_graph *g, const lehr_value *in, const void *with) {
    const lehr_conv2d_options *o = with;
    const lehr_conv1d_options line = {o->stride[1], o->padding[1], o->dilation[1], o->groups, o->same_padding};
    const lehr_value x = lehr_flatten(g, in[0], 2, 3), weight = lehr_flatten(g, in[1], 2, 3);
    return lehr_unsqueeze(g, lehr_conv1d(g, x, weight, in[2], &line), 2);
}

static const op_under_test conv = {record_conv, conv_reference, conv_gradient};
static const op_under_test conv1d = {record_conv1d, conv_reference, conv_gradient};

#define PLAIN .groups = 0
#define STRIDE(height, width) .stride = {height, width}
#define PADDING(height, width) .padding = {height, width}
#define DILATION(height, width) .dilation = {height, width}
#define CONV(...)                                                                                                      \
    "conv2d", &conv, &(lehr_conv2d_options) { __VA_ARGS__ }
#define CONV1D(...)                                                                                                    \
    "conv1d", &conv1d, &(lehr_conv2d_options) { __VA_ARGS__ }
#define SAME .same_padding = true

static void each_option_against_finite_differences(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(PLAIN), .in = {X(2, 2, 4, 5), X(3, 2, 2, 3), X(3)}},
        {CONV(STRIDE(2, 3)), .in = {X(1, 2, 6, 7), X(2, 2, 3, 2)}},
        {CONV(PADDING(1, 3)), .in = {X(1, 2, 3, 3), X(2, 2, 3, 2), X(2)}},
        {CONV(DILATION(2, 3)), .in = {X(1, 2, 6, 5), X(2, 2, 3, 2)}},
        {CONV(.groups = 2), .in = {X(2, 4, 3, 3), X(6, 2, 2, 2), X(6)}},
        {CONV(.groups = 3, PADDING(1, 1)), .in = {X(1, 3, 3, 4), X(3, 1, 3, 3), X(3)}},
        {CONV(STRIDE(2, 1), PADDING(2, 1), DILATION(1, 2), .groups = 2), .in = {X(1, 2, 4, 4), X(4, 1, 3, 2), X(4)},
         .twice = true},
        {CONV(PLAIN), .in = {X(1, 1, 1, 1), X(1, 1, 1, 1), X(1)}},
        {CONV(PLAIN), .in = {X(0, 2, 3, 3), X(3, 2, 2, 2), X(3)}},
    };
    check_ops(cases, FLOATS);
}

static void channel_counts(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(PLAIN), .in = {X(3, 1, 28, 28), X(16, 1, 3, 3), X(16)}},
        {CONV(PLAIN), .in = {X(2, 16, 12, 26), X(32, 16, 3, 3), X(32)}},
        {CONV(PADDING(1, 1)), .in = {X(2, 3, 9, 11), X(17, 3, 3, 3), X(17)}},
        {CONV(PADDING(1, 1)), .in = {X(2, 17, 7, 5), X(33, 17, 3, 3)}},
        {CONV(PADDING(1, 1)), .in = {X(2, 33, 6, 7), X(1, 33, 3, 3), X(1)}},
        {CONV(PADDING(1, 1)), .in = {X(1, 48, 5, 8), X(70, 48, 3, 3), X(70)}},
        {CONV(PLAIN), .in = {X(2, 70, 5, 4), X(3, 70, 2, 2), X(3)}},
        {CONV(PLAIN), .in = {X(3, 130, 4, 5), X(48, 130, 1, 1), X(48)}},
        {CONV(PADDING(1, 0)), .in = {X(2, 16, 5, 3), X(130, 16, 3, 1)}},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void strides_padding_and_dilation(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(STRIDE(2, 2), PADDING(3, 3)), .in = {X(2, 3, 20, 21), X(48, 3, 7, 7)}},
        {CONV(STRIDE(2, 2), PADDING(1, 1)), .in = {X(3, 16, 8, 9), X(33, 16, 3, 3), X(33)}},
        {CONV(STRIDE(2, 2)), .in = {X(3, 17, 8, 7), X(16, 17, 1, 1)}},
        {CONV(STRIDE(3, 4)), .in = {X(2, 16, 10, 13), X(17, 16, 2, 2), X(17)}},
        {CONV(STRIDE(4, 4)), .in = {X(2, 3, 16, 16), X(33, 3, 4, 4), X(33)}},
        {CONV(PADDING(4, 5)), .in = {X(2, 17, 4, 3), X(16, 17, 3, 2), X(16)}},
        {CONV(PADDING(2, 1), STRIDE(2, 1)), .in = {X(2, 16, 5, 5), X(17, 16, 1, 1), X(17)}},
        {CONV(DILATION(2, 2), PADDING(2, 2)), .in = {X(2, 16, 9, 8), X(16, 16, 3, 3)}},
        {CONV(DILATION(3, 2), STRIDE(2, 2), PADDING(1, 4)), .in = {X(2, 17, 11, 7), X(18, 17, 3, 4), X(18)}},
        {CONV(PADDING(0, 2)), .in = {X(2, 16, 1, 131), X(17, 16, 1, 5), X(17)}},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void groups_and_depthwise(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(.groups = 2, PADDING(1, 1)), .in = {X(2, 32, 5, 6), X(64, 16, 3, 3), X(64)}},
        {CONV(.groups = 3, STRIDE(2, 2)), .in = {X(2, 51, 7, 6), X(9, 17, 3, 2), X(9)}},
        {CONV(.groups = 8), .in = {X(3, 16, 4, 4), X(40, 2, 1, 1)}},
        {CONV(.groups = 33, PADDING(1, 1)), .in = {X(2, 33, 6, 7), X(33, 1, 3, 3), X(33)}},
        {CONV(.groups = 16, STRIDE(2, 2), PADDING(2, 2)), .in = {X(2, 16, 9, 8), X(16, 1, 5, 5)}},
        {CONV(.groups = 17, DILATION(2, 1), STRIDE(1, 3)), .in = {X(2, 17, 7, 9), X(17, 1, 2, 2), X(17)}},
        {CONV(.groups = 3, PADDING(1, 1)), .in = {X(2, 3, 5, 6), X(18, 1, 3, 3), X(18)}},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void small_maps_and_large_sizes(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(PADDING(1, 1)), .in = {X(19, 70, 1, 1), X(48, 70, 3, 3), X(48)}},
        {CONV(PADDING(1, 1)), .in = {X(15, 33, 2, 2), X(70, 33, 3, 3)}},
        {CONV(PADDING(1, 1), STRIDE(2, 2)), .in = {X(17, 48, 2, 2), X(33, 48, 3, 3)}},
        {CONV(PLAIN), .in = {X(5, 16, 5, 5), X(130, 16, 5, 5), X(130)}},
        {CONV(PLAIN), .in = {X(3, 643, 2, 3), X(611, 643, 1, 1), X(611)}},
        {CONV(PADDING(1, 1)), .in = {X(2, 130, 5, 6), X(130, 130, 3, 3)}},
        {CONV(PADDING(1, 1)), .in = {X(3, 17, 37, 35), X(18, 17, 3, 3), X(18)}},
        {CONV(PLAIN), .in = {X(1031, 3, 3, 4), X(17, 3, 3, 3), X(17)}},
        {CONV(PADDING(1, 1), STRIDE(1, 2)), .in = {X(11, 9, 4, 5), X(515, 9, 3, 3)}},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

static void same_padding_and_one_axis(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(SAME), .in = {X(2, 17, 4, 5), X(18, 17, 2, 4), X(18)}},
        {CONV(SAME, DILATION(3, 2), .groups = 3), .in = {X(1, 3, 2, 5), X(3, 1, 2, 3)}},
        {CONV1D(SAME), .in = {X(3, 12, 1, SOME), X(33, 12, 1, 5), X(33)}},
        {CONV1D(SAME), .in = {X(2, 17, 1, SOME), X(16, 17, 1, 2)}},
        {CONV1D(STRIDE(1, 2), PADDING(0, 3), DILATION(1, 2), .groups = 2),
         .in = {X(ANY, 4, 1, 9), X(6, 2, 1, 3), X(6)}},
    };
    check_ops(cases, F32);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {CONV(PADDING(1, 1)), .in = {X(ANY, 17, 4, 5), X(18, 17, 3, 3), X(18)}},
        {CONV(PADDING(1, 1)), .in = {X(2, 16, SOME, WIDE), X(17, 16, 3, 3), X(17)}},
        {CONV(STRIDE(2, 3), DILATION(2, 1)), .in = {X(ANY, 3, WIDE, WIDE), X(16, 3, 3, 2)}},
        {CONV(STRIDE(2, 2), PADDING(1, 1), .groups = 17), .in = {X(ANY, 17, WIDE, SOME), X(17, 1, 3, 3), X(17)}},
    };
    check_ops(cases, F32);
}

static int64_t source_in_volume(const lehr_conv3d_options *o, int side, int64_t output, int64_t tap) {
    return output * or_one(o->stride[side]) - o->padding[side] + tap * or_one(o->dilation[side]);
}

static array volume_reference(lehr_arena *arena, const array *in, const void *with) {
    const lehr_conv3d_options *o = with;
    const int64_t *x = in[0].shape.at, *w = in[1].shape.at;
    tuple shape = {5, {x[0], w[0], 0, 0, 0}};
    for (int side = 0; side < 3; side++)
        while (source_in_volume(o, side, shape.at[2 + side], w[2 + side] - 1) < x[2 + side] + o->padding[side])
            shape.at[2 + side]++;
    const array y = array_zeros(arena, shape);
    const int64_t terms = in[1].count / w[0];
    for (int64_t i = 0; i < y.count; i++) {
        const tuple out = coordinates(&y, i);
        for (int64_t j = out.at[1] * terms; j < (out.at[1] + 1) * terms; j++) {
            const tuple tap = coordinates(&in[1], j);
            int64_t position = out.at[0] * x[1] + out.at[1] / (w[0] / or_one(o->groups)) * w[1] + tap.at[1];
            bool is_inside = true;
            for (int side = 0; side < 3; side++) {
                const int64_t place = source_in_volume(o, side, out.at[2 + side], tap.at[2 + side]);
                is_inside = is_inside && place >= 0 && place < x[2 + side];
                position = position * x[2 + side] + place;
            }
            y.at[i] += is_inside ? in[0].at[position] * in[1].at[j] : 0;
        }
    }
    return y;
}

static lehr_value record_conv3d(lehr_graph *g, const lehr_value *in, const void *with) {
    return lehr_conv3d(g, in[0], in[1], LEHR_NO_VALUE, with);
}

static void three_axes(void **state) {
    (void)state;
    const op_under_test conv3d = {record_conv3d, volume_reference, NULL};
    const op_case cases[] = {
        {"conv3d", &conv3d, &(lehr_conv3d_options){.stride = {2, 1, 2}, .padding = {1, 0, 2}, .dilation = {1, 2, 1}},
         .in = {X(2, 3, 3, 4, 3), X(4, 3, 2, 2, 3)}},
        {"conv3d", &conv3d, &(lehr_conv3d_options){.padding = {1, 1, 0}, .groups = 2},
         .in = {X(1, 2, 2, 3, 3), X(2, 1, 3, 2, 2)}},
    };
    check_ops(cases, F32);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_option_against_finite_differences),
        cmocka_unit_test(channel_counts),
        cmocka_unit_test(strides_padding_and_dilation),
        cmocka_unit_test(groups_and_depthwise),
        cmocka_unit_test(small_maps_and_large_sizes),
        cmocka_unit_test(same_padding_and_one_axis),
        cmocka_unit_test(three_axes),
        cmocka_unit_test(dynamic_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
