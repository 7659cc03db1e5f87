#include "support/ops_check.h"

#include <math.h>

#include "base/integers.h"

/* A pool along one axis is described as one along two, whose height stays as it is. */
typedef struct {
    enum { MAXIMUM, AVERAGE } kind;
    bool is_line;
    lehr_pool2d_options options;
    int64_t size[2]; /* of an adaptive pool's result */
} pooling;

/* The rows or columns that one output covers, padding included. */
typedef struct {
    int64_t start, end, step;
} span;

static span span_of(const pooling *p, int side, int64_t length, int64_t output) {
    if (p->is_line && side == 0)
        return (span){output, output + 1, 1};
    if (p->size[side])
        return (span){output * length / p->size[side], lehr_ceil_div((output + 1) * length, p->size[side]), 1};
    const lehr_pool2d_options *o = &p->options;
    const int64_t start = output * (o->stride[side] ? o->stride[side] : o->kernel[side]) - o->padding[side];
    const int64_t step = o->dilation[side] ? o->dilation[side] : 1;
    return (span){start, start + (o->kernel[side] - 1) * step + 1, step};
}

static int64_t pooled_length(const pooling *p, int side, int64_t length) {
    if (p->size[side])
        return p->size[side];
    const int64_t padded = length + p->options.padding[side];
    int64_t count = 0;
    while (span_of(p, side, length, count).end <= padded)
        count++;
    const bool leaves_some = count == 0 || span_of(p, side, length, count - 1).end < padded;
    return count + (p->options.ceil_mode && leaves_some && span_of(p, side, length, count).start < length);
}

static double pool_window(const pooling *p, const array *x, tuple out) {
    const int h = out.rank - 2, w = out.rank - 1;
    const int64_t height = x->shape.at[h], width = x->shape.at[w], *padding = p->options.padding;
    const span rows = span_of(p, 0, height, out.at[h]), columns = span_of(p, 1, width, out.at[w]);
    double sum = 0, count = 0, largest = -INFINITY;
    tuple at = out;
    for (at.at[h] = rows.start; at.at[h] < lehr_min(rows.end, height + padding[0]); at.at[h] += rows.step)
        for (at.at[w] = columns.start; at.at[w] < lehr_min(columns.end, width + padding[1]); at.at[w] += columns.step) {
            const bool is_inside = at.at[h] >= 0 && at.at[h] < height && at.at[w] >= 0 && at.at[w] < width;
            count += is_inside || !p->options.exclude_padding;
            if (!is_inside)
                continue;
            const double value = *element(x, at);
            sum += value;
            if (isnan(value) || value > largest)
                largest = value;
        }
    return p->kind == MAXIMUM ? largest : sum / count;
}

static array pool_reference(lehr_arena *arena, const array *in, const void *with) {
    tuple shape = in[0].shape;
    for (int side = 0; side < 2; side++)
        shape.at[shape.rank - 2 + side] = pooled_length(with, side, shape.at[shape.rank - 2 + side]);
    const array y = array_zeros(arena, shape);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = pool_window(with, &in[0], coordinates(&y, i));
    return y;
}

static lehr_value record_pool(lehr_graph *g, const lehr_value *in, const void *with) {
    const pooling *p = with;
    const lehr_pool2d_options *o = &p->options;
    const bool is_max = p->kind == MAXIMUM;
    if (p->size[1] && p->is_line)
        return (is_max ? lehr_adaptive_max_pool1d : lehr_adaptive_avg_pool1d)(g, in[0], p->size[1]);
    if (p->size[1])
        return (is_max ? lehr_adaptive_max_pool2d : lehr_adaptive_avg_pool2d)(g, in[0], p->size[0], p->size[1]);
    if (!p->is_line)
        return (is_max ? lehr_max_pool2d : lehr_avg_pool2d)(g, in[0], o);
    const lehr_pool1d_options line = {o->kernel[1],   o->stride[1], o->padding[1],
                                      o->dilation[1], o->ceil_mode, o->exclude_padding};
    return (is_max ? lehr_max_pool1d : lehr_avg_pool1d)(g, in[0], &line);
}

static const op_under_test pool = {record_pool, pool_reference, NULL};

#define MAX_POOL(x, ...) "max_pool2d", &pool, &(pooling){MAXIMUM, .options = {__VA_ARGS__}}, .in = {x}
#define AVG_POOL(x, ...) "avg_pool2d", &pool, &(pooling){AVERAGE, .options = {__VA_ARGS__}}, .in = {x}
#define ADAPTIVE_POOL(x, ...) "adaptive_avg_pool2d", &pool, &(pooling){AVERAGE, .size = {__VA_ARGS__}}, .in = {x}
#define ADAPTIVE_MAX(x, ...) "adaptive_max_pool2d", &pool, &(pooling){MAXIMUM, .size = {__VA_ARGS__}}, .in = {x}
#define LINE_POOL(kind, x, ...) "pool1d " #kind, &pool, &(pooling){kind, .is_line = true, __VA_ARGS__}, .in = {x}

static void windows(void **state) {
    (void)state;
    const operand special = listing(NUMBERS(1, NAN, 3, 2, -INFINITY, -INFINITY, 0, INFINITY, 4, 5, 6), X(3, 6, 5));
    const op_case cases[] = {
        {MAX_POOL(X(1, 17, 4, 4), .kernel = {2, 2})},
        {MAX_POOL(X(2, 5, 7), .kernel = {2, 3}), .twice = true},
        {MAX_POOL(within(-3, -1, X(1, 3, 6, 7)), .kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1})},
        {MAX_POOL(X(1, 2, 3, 21), .kernel = {2, 3}, .stride = {1, 1}, .padding = {1, 0})},
        {MAX_POOL(X(2, 7, 8), .kernel = {1, 2}, .stride = {3, 3})},
        {MAX_POOL(X(2, 3, 1, 1), .kernel = {3, 3}, .padding = {1, 1})},
        {MAX_POOL(X(0, 3, 4, 4), .kernel = {2, 2})},
        {MAX_POOL(special, .kernel = {2, 2}, .stride = {1, 1})},
        {AVG_POOL(X(1, 17, 4, 5), .kernel = {2, 2})},
        {AVG_POOL(X(2, 6, 7), .kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}), .twice = true},
        {AVG_POOL(X(1, 2, 3, 21), .kernel = {2, 4}, .stride = {1, 1}, .padding = {1, 2})},
        {AVG_POOL(X(2, 7, 8), .kernel = {1, 2}, .stride = {3, 3})},
        {AVG_POOL(special, .kernel = {2, 2})},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

static void dilated_and_partial_windows(void **state) {
    (void)state;
    const op_case cases[] = {
        {MAX_POOL(X(2, 7, 9), .kernel = {2, 3}, .stride = {1, 2}, .padding = {1, 1}, .dilation = {3, 2})},
        {MAX_POOL(within(-3, -1, X(2, 6, 7)), .kernel = {3, 2}, .stride = {2, 2}, .ceil_mode = true)},
        {MAX_POOL(X(2, 1, 5), .kernel = {2, 2}, .padding = {0, 1}, .ceil_mode = true)},
        {AVG_POOL(X(2, 6, 7), .kernel = {3, 2}, .stride = {2, 2}, .padding = {1, 0}, .ceil_mode = true)},
        {AVG_POOL(X(2, 5, 6), .kernel = {3, 4}, .stride = {1, 3}, .padding = {1, 2}, .exclude_padding = true)},
        {LINE_POOL(MAXIMUM, X(2, 3, 10), .options = {{0, 3}, {0, 2}, {0, 1}, {0, 2}, .ceil_mode = true})},
        {LINE_POOL(AVERAGE, X(3, 8), .options = {{0, 3}, {0, 2}, {0, 1}, .ceil_mode = true, .exclude_padding = true})},
    };
    check_ops(cases, FLOATS);
}

static void adaptive_windows(void **state) {
    (void)state;
    const op_case cases[] = {
        {ADAPTIVE_POOL(X(1, 2, 12, 12), 2, 4)},
        {ADAPTIVE_POOL(X(2, 17, 3, 2), 1, 1)},
        {ADAPTIVE_POOL(X(2, 7, 10), 3, 4)},
        {ADAPTIVE_POOL(X(1, 3, 2, 3), 5, 7)},
        {ADAPTIVE_POOL(X(1, 2, 4, 5), 4, 5)},
        {ADAPTIVE_POOL(X(2, 1, 1, 1), 2, 2)},
        {ADAPTIVE_POOL(X(0, 2, 5, 5), 2, 2)},
        {ADAPTIVE_POOL(listing(NUMBERS(INFINITY, 1, 2, 3, 4), X(1, 5, 5)), 2, 3)},
        {ADAPTIVE_MAX(X(2, 4, 6), 2, 2)},
        {ADAPTIVE_MAX(X(2, 3, 2), 1, 1)},
        {ADAPTIVE_MAX(within(-3, -1, X(2, 7, 3)), 3, 5)},
        {LINE_POOL(AVERAGE, X(2, 2, 7), .size = {0, 3})},
        {LINE_POOL(MAXIMUM, X(2, 7), .size = {0, 1})},
    };
    check_ops(cases, FLOATS);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {MAX_POOL(X(ANY, 2, 3, 4), .kernel = {2, 2})},
        {MAX_POOL(X(2, SOME, WIDE), .kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1})},
        {AVG_POOL(X(ANY, 1, 2, WIDE), .kernel = {2, 2})},
        {AVG_POOL(X(1, WIDE, SOME), .kernel = {3, 2}, .stride = {2, 1}, .padding = {0, 1})},
        {ADAPTIVE_POOL(X(ANY, 1, 4, 4), 2, 2)},
        {ADAPTIVE_POOL(X(2, SOME, WIDE), 1, 1)},
        {ADAPTIVE_POOL(X(1, SOME, WIDE), 2, 3)},
        {AVG_POOL(X(1, SOME, WIDE), .kernel = {2, 3}, .stride = {2, 2}, .padding = {0, 1}, .ceil_mode = true)},
    };
    check_ops(cases, FLOATS);
}

static void the_last_nan_takes_the_gradient(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, NAN, 7, NAN, 5, 5, 1));
    const lehr_value pooled = lehr_max_pool1d(g, x, &(lehr_pool1d_options){.kernel = 3});
    const lehr_tensor *dx = output_of(g, lehr_grad(g, lehr_sum(g, pooled, LEHR_ALL_AXES, false), x));
    run_step(g);
    assert_holds(dx, 0, 0, 1, 1, 0, 0);
}

static void an_uneven_part_of_minus_infinity_keeps_its_gradient(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2, -INFINITY, -INFINITY, -INFINITY));
    const lehr_value pooled = lehr_adaptive_max_pool1d(g, x, 2);
    const lehr_tensor *dx = output_of(g, lehr_grad(g, lehr_sum(g, pooled, LEHR_ALL_AXES, false), x));
    run_step(g);
    assert_holds(dx, 0, 1, 1, 0, 0);
}

static void padding_takes_no_gradient_from_minus_infinity(void **state) {
    lehr_tensor *image = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(1, 2, 2));
    lehr_tensor_fill(image, -INFINITY);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, image);
    const lehr_pool2d_options options = {.kernel = {3, 3}, .stride = {1, 1}, .padding = {1, 1}};
    const lehr_value total = lehr_sum(g, lehr_max_pool2d(g, x, &options), LEHR_ALL_AXES, false);
    const lehr_tensor *dx = output_of(g, lehr_grad(g, total, x));
    run_step(g);
    assert_holds(dx, 4, 0, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(the_last_nan_takes_the_gradient),
        backend_test(an_uneven_part_of_minus_infinity_keeps_its_gradient),
        backend_test(padding_takes_no_gradient_from_minus_infinity),
        cmocka_unit_test(windows),
        cmocka_unit_test(dilated_and_partial_windows),
        cmocka_unit_test(adaptive_windows),
        cmocka_unit_test(dynamic_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
