#include "support/ops_check.h"

#include <math.h>

#include "base/integers.h"

typedef struct {
    enum { MAXIMUM, AVERAGE, ADAPTIVE } kind;
    lehr_pool2d_options options;
    int64_t size[2]; /* of an adaptive pool's result */
} pooling;

/* The rows or columns that one output covers, padding included. */
typedef struct {
    int64_t start, end;
} span;

static span span_of(const pooling *p, int side, int64_t length, int64_t output) {
    if (p->kind == ADAPTIVE)
        return (span){output * length / p->size[side], lehr_ceil_div((output + 1) * length, p->size[side])};
    const lehr_pool2d_options *o = &p->options;
    const int64_t start = output * (o->stride[side] ? o->stride[side] : o->kernel[side]) - o->padding[side];
    return (span){start, start + o->kernel[side]};
}

static int64_t pooled_length(const pooling *p, int side, int64_t length) {
    if (p->kind == ADAPTIVE)
        return p->size[side];
    int64_t count = 0;
    while (span_of(p, side, length, count).end <= length + p->options.padding[side])
        count++;
    return count;
}

static double pool_window(const pooling *p, const array *x, tuple out) {
    const int h = out.rank - 2, w = out.rank - 1;
    const span rows = span_of(p, 0, x->shape.at[h], out.at[h]), columns = span_of(p, 1, x->shape.at[w], out.at[w]);
    double sum = 0, largest = -INFINITY;
    tuple at = out;
    for (at.at[h] = lehr_max(rows.start, 0); at.at[h] < lehr_min(rows.end, x->shape.at[h]); at.at[h]++)
        for (at.at[w] = lehr_max(columns.start, 0); at.at[w] < lehr_min(columns.end, x->shape.at[w]); at.at[w]++) {
            const double value = *element(x, at);
            sum += value;
            if (isnan(value) || value > largest)
                largest = value;
        }
    return p->kind == MAXIMUM ? largest : sum / (double)((rows.end - rows.start) * (columns.end - columns.start));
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
    if (p->kind == ADAPTIVE)
        return lehr_adaptive_avg_pool2d(g, in[0], p->size[0], p->size[1]);
    return p->kind == MAXIMUM ? lehr_max_pool2d(g, in[0], &p->options) : lehr_avg_pool2d(g, in[0], &p->options);
}

static const op_under_test pool = {record_pool, pool_reference, NULL};

#define MAX_POOL(x, ...) "max_pool2d", &pool, &(pooling){MAXIMUM, .options = {__VA_ARGS__}}, .in = {x}
#define AVG_POOL(x, ...) "avg_pool2d", &pool, &(pooling){AVERAGE, .options = {__VA_ARGS__}}, .in = {x}
#define ADAPTIVE_POOL(x, ...) "adaptive_avg_pool2d", &pool, &(pooling){ADAPTIVE, .size = {__VA_ARGS__}}, .in = {x}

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
    };
    check_ops(cases, FLOATS);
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
        backend_test(padding_takes_no_gradient_from_minus_infinity),
        cmocka_unit_test(windows),
        cmocka_unit_test(adaptive_windows),
        cmocka_unit_test(dynamic_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
