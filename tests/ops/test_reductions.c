/* Reductions, and the ops that normalise along axes. */
#include "support/ops_check.h"

#include <math.h>

typedef enum { SUM, MEAN, VAR, AMAX, AMIN, ARGMAX, SOFTMAX, LOG_SOFTMAX, RMS, STANDARDIZE } reduction_kind;

typedef struct {
    reduction_kind kind;
    lehr_ints axes;
    bool keepdim;
    int correction;
} reduction;

static const double eps = 1e-2;

static lehr_value record_reduction(lehr_graph *g, const lehr_value *in, const void *with) {
    const reduction *r = with;
    switch (r->kind) {
    case SUM:
        return lehr_sum(g, in[0], r->axes, r->keepdim);
    case MEAN:
        return lehr_mean(g, in[0], r->axes, r->keepdim);
    case VAR:
        return lehr_var(g, in[0], r->axes, r->correction, r->keepdim);
    case AMAX:
        return lehr_amax(g, in[0], r->axes, r->keepdim);
    case AMIN:
        return lehr_amin(g, in[0], r->axes, r->keepdim);
    case ARGMAX:
        return lehr_argmax(g, in[0], (int)r->axes.at[0], r->keepdim);
    case SOFTMAX:
        return lehr_softmax(g, in[0], (int)r->axes.at[0]);
    case LOG_SOFTMAX:
        return lehr_log_softmax(g, in[0], (int)r->axes.at[0]);
    case RMS:
        return lehr_rms_normalize(g, in[0], r->axes, eps);
    default:
        return lehr_standardize(g, in[0], r->axes, eps);
    }
}

/* What is known of the elements that reduce to one. */
typedef struct {
    double count, sum, largest, least, position, squares, exponentials;
} group;

static bool is_reduced(const reduction *r, tuple shape, int axis) {
    for (int i = 0; i < r->axes.count; i++)
        if (axis_of(shape, r->axes.at[i]) == axis)
            return true;
    return r->axes.count == 0;
}

static void meet(group *s, double x) {
    if (s->count == 0 || (!isnan(s->largest) && !(x <= s->largest))) {
        s->largest = x;
        s->position = s->count;
    }
    if (s->count == 0 || (!isnan(s->least) && !(x >= s->least)))
        s->least = x;
    s->sum += x;
    s->count++;
}

static void meet_again(group *s, double x) {
    s->squares += (x - s->sum / s->count) * (x - s->sum / s->count);
    s->exponentials += exp(x - s->largest);
}

/* `x` matters to the ops that keep the shape. */
static double answer(const reduction *r, const group *s, double x) {
    switch (r->kind) {
    case SUM:
        return s->sum;
    case MEAN:
        return s->sum / s->count;
    case VAR:
        return s->squares / fmax(0, s->count - r->correction);
    case AMAX:
        return s->largest;
    case AMIN:
        return s->least;
    case ARGMAX:
        return s->position;
    case SOFTMAX:
        return exp(x - s->largest) / s->exponentials;
    case LOG_SOFTMAX:
        return x - s->largest - log(s->exponentials);
    case RMS:
        return x / sqrt(s->squares / s->count + pow(s->sum / s->count, 2) + eps);
    default:
        return (x - s->sum / s->count) / sqrt(s->squares / s->count + eps);
    }
}

static array reduction_reference(lehr_arena *arena, const array *in, const void *with) {
    const reduction *r = with;
    const array *x = &in[0];
    tuple kept = x->shape, dropped = x->shape;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--)
        if (is_reduced(r, x->shape, axis)) {
            kept.at[axis] = 1;
            dropped = tuple_without(dropped, axis);
        }
    array reduced = array_zeros(arena, kept);
    group *groups = LEHR_NEW(arena, group, reduced.count), **group_of = LEHR_NEW(arena, group *, x->count);
    for (int64_t i = 0; i < x->count; i++) {
        group_of[i] = &groups[element(&reduced, coordinates(x, i)) - reduced.at];
        meet(group_of[i], x->at[i]);
    }
    for (int64_t i = 0; i < x->count; i++)
        meet_again(group_of[i], x->at[i]);
    if (r->kind >= SOFTMAX) {
        const array y = array_zeros(arena, x->shape);
        for (int64_t i = 0; i < y.count; i++)
            y.at[i] = answer(r, group_of[i], x->at[i]);
        return y;
    }
    for (int64_t i = 0; i < reduced.count; i++)
        reduced.at[i] = answer(r, &groups[i], 0);
    reduced.shape = r->keepdim ? kept : dropped;
    return reduced;
}

static const op_under_test reduce = {record_reduction, reduction_reference, NULL};

#define AXES(...) .axes = LEHR_INTS(__VA_ARGS__)
#define EVERY_AXIS .axes = LEHR_ALL_AXES
#define OP(kind, x, ...) #kind, &reduce, &(reduction){kind, __VA_ARGS__ }, .in = {x }

static void reductions_in_every_dtype(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(SUM, X(3, 67), AXES(1)), .result = GIVES_SUM},
        {OP(SUM, X(7, 19), AXES(0), .keepdim = true), .result = GIVES_SUM},
        {OP(SUM, X(2, 3, 5), EVERY_AXIS), .result = GIVES_SUM},
        {OP(SUM, within(1e9, 2e9, X(37)), AXES(0)), .result = GIVES_I64, .not_for = ALL_DTYPES & ~I32},
        {OP(AMAX, X(3, 37), AXES(-1))},
        {OP(AMAX, within(-9, -1, X(5, 19)), AXES(0))},
        {OP(AMIN, within(1, 9, X(3, 37)), AXES(1), .keepdim = true)},
        {OP(AMIN, X(2, 3, 18), AXES(0, 1))},
        {OP(ARGMAX, X(4, 37), AXES(1)), .result = GIVES_I64, .not_for = BOOL},
        {OP(ARGMAX, X(9, 19), AXES(0), .keepdim = true), .result = GIVES_I64, .not_for = BOOL},
    };
    check_ops(cases, ALL_DTYPES | EVERY_ISA);
}

static void statistics_and_normalisation(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(SUM, X(2, 3, 4, 5), AXES(3, 1))},
        {OP(MEAN, X(3, 37), AXES(1))},
        {OP(MEAN, X(2, 17, 3, 2), AXES(0, 2, 3), .keepdim = true)},
        {OP(VAR, X(2, 19), AXES(1), .correction = 1), .twice = true},
        {OP(VAR, X(3, 5, 4), AXES(0, -1), .keepdim = true)},
        {OP(VAR, X(35), EVERY_AXIS, .correction = 2)},
        {OP(AMAX, X(2, 3, 5), EVERY_AXIS, .keepdim = true)},
        {OP(ARGMAX, X(2, 5, 3), AXES(-2)), .result = GIVES_I64},
        {OP(SOFTMAX, X(2, 19), AXES(-1)), .twice = true},
        {OP(SOFTMAX, X(2, 5, 17), AXES(1))},
        {OP(LOG_SOFTMAX, X(3, 10), AXES(1)), .twice = true},
        {OP(LOG_SOFTMAX, X(4, 18), AXES(0))},
        {OP(RMS, X(2, 19), AXES(1)), .twice = true},
        {OP(RMS, X(2, 3, 5), AXES(0, 2))},
        {OP(STANDARDIZE, X(2, 19), AXES(1)), .twice = true},
        {OP(STANDARDIZE, X(6, 19), AXES(0))},
        {OP(STANDARDIZE, X(2, 17, 3, 2), AXES(0, 2, 3))},
        {OP(STANDARDIZE, X(2, 3, 2, 5), AXES(-1, -2))},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

static void sizes_0_and_1(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(SUM, X_SCALAR, EVERY_AXIS)},
        {OP(SUM, X(3, 0), AXES(1))},
        {OP(SUM, X(3, 0), AXES(0))},
        {OP(SUM, X(3, 1), AXES(1))},
        {OP(MEAN, X(0), AXES(0))},
        {OP(MEAN, X_SCALAR, EVERY_AXIS)},
        {OP(VAR, X(3, 1), AXES(1))},
        {OP(VAR, X(0, 2), AXES(0), .correction = 1)},
        {OP(VAR, listing(NUMBERS(1, 2), X(2, 1)), AXES(1), .correction = 1)},
        {OP(VAR, listing(NUMBERS(1, 2), X(2)), AXES(0), .correction = 3)},
        {OP(AMAX, X(0, 3), AXES(1))},
        {OP(AMIN, X(1, 3), AXES(0))},
        {OP(ARGMAX, X(3, 1), AXES(1)), .result = GIVES_I64},
        {OP(SOFTMAX, X(3, 1), AXES(1))},
        {OP(LOG_SOFTMAX, X(0, 3), AXES(1))},
        {OP(STANDARDIZE, X(1, 3), AXES(0))},
    };
    check_ops(cases, FLOATS);
}

static void nan_infinity_and_ties(void **state) {
    (void)state;
    enum { ROWS = 6, COLUMNS = 19 };
    const double rows[ROWS][COLUMNS] = {
        {1, 2, NAN, 9, [17] = NAN}, {[18] = NAN},        {1, -INFINITY, 3, [18] = -INFINITY},
        {INFINITY, 5, INFINITY},    {0, 7, 7, [16] = 7}, {1000, 999, -1000, [18] = 1001},
    };
    const operand x = listing((numbers){ROWS * COLUMNS, (const double *)rows}, X(ROWS, COLUMNS));
    const operand lowest = listing(NUMBERS(-INFINITY), X(2, COLUMNS));
    const op_case cases[] = {
        {OP(SUM, x, AXES(1))},
        {OP(AMAX, x, AXES(1))},
        {OP(AMAX, x, AXES(0))},
        {OP(AMAX, lowest, AXES(1))},
        {OP(AMIN, x, AXES(1))},
        {OP(AMIN, x, AXES(0))},
        {OP(ARGMAX, x, AXES(1)), .result = GIVES_I64},
        {OP(ARGMAX, x, AXES(0)), .result = GIVES_I64},
        {OP(ARGMAX, lowest, AXES(1)), .result = GIVES_I64},
        {OP(SOFTMAX, x, AXES(1))},
        {OP(SOFTMAX, lowest, AXES(1))},
        {OP(LOG_SOFTMAX, x, AXES(1))},
    };
    check_ops(cases, FLOATS | EVERY_ISA);
}

/* Listed elements spare these the finite differences. 61 is prime, so no two rows or columns are alike. */
static void long_axes(void **state) {
    (void)state;
    double elements[61], far_from_zero[61];
    for (int i = 0; i < 61; i++) {
        elements[i] = sin(i * i) + 0.5;
        far_from_zero[i] = elements[i] + 1000;
    }
    const numbers mixed = {61, elements}, offset = {61, far_from_zero};
    const op_case cases[] = {
        {OP(SUM, listing(mixed, X(100003)), AXES(0))},
        {OP(SUM, listing(mixed, X(3, 20011)), AXES(1))},
        {OP(SUM, listing(mixed, X(20011, 3)), AXES(0))},
        {OP(SUM, listing(mixed, X(301, 259)), AXES(0))},
        {OP(AMAX, listing(mixed, X(7, 5003)), AXES(0))},
        {OP(SUM, listing(mixed, X(71, 1031)), AXES(0))},
        {OP(SUM, listing(mixed, X(71, 1031)), AXES(1))},
        {OP(RMS, listing(mixed, X(11, 1031)), AXES(1))},
        {OP(ARGMAX, listing(mixed, X(3, 20011)), AXES(1)), .result = GIVES_I64},
        {OP(ARGMAX, listing(mixed, X(20011, 3)), AXES(0)), .result = GIVES_I64},
        {OP(LOG_SOFTMAX, listing(mixed, X(2, 50257)), AXES(1))},
        {OP(STANDARDIZE, listing(mixed, X(9, 33, 13, 14)), AXES(0, 2, 3))},
        {OP(VAR, listing(offset, X(2, 5003)), AXES(1), .correction = 1)},
        {OP(VAR, listing(offset, X(9, 17, 13, 14)), AXES(0, 2, 3))},
    };
    check_ops(cases, F32 | EVERY_ISA);
}

static void dynamic_axes(void **state) {
    (void)state;
    const op_case cases[] = {
        {OP(SUM, X(3, ANY), AXES(1))},
        {OP(SUM, X(ANY, SOME), AXES(0))},
        {OP(MEAN, X(ANY, SOME), EVERY_AXIS)},
        {OP(VAR, X(WIDE, 2, SOME), AXES(0, 2), .correction = 1)},
        {OP(AMAX, X(ANY, SOME), AXES(1))},
        {OP(AMIN, X(SOME, ANY), AXES(0))},
        {OP(ARGMAX, X(ANY, SOME), AXES(1)), .result = GIVES_I64},
        {OP(SOFTMAX, X(ANY, SOME), AXES(1))},
        {OP(LOG_SOFTMAX, X(SOME, ANY), AXES(0))},
        {OP(STANDARDIZE, X(ANY, 3, WIDE), AXES(0, 2))},
    };
    check_ops(cases, FLOATS);
}

/* A running f32 total stops growing long before the end. */
static void a_long_mean_keeps_its_precision(void **state) {
    lehr_context *context = *state;
    lehr_tensor *tenths = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(1 << 23, 4));
    lehr_tensor_fill(tenths, 0.1);
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = lehr_input(g, tenths);
    const lehr_tensor *of_all = output_of(g, lehr_mean(g, x, LEHR_ALL_AXES, false));
    const lehr_tensor *of_columns = output_of(g, lehr_mean(g, x, LEHR_INTS(0), false));
    run_step(g);
    assert_true(is_close(lehr_tensor_get(of_all, 0), 0.1, 1e-6));
    assert_true(is_close(lehr_tensor_get(of_columns, 3), 0.1, 1e-6));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_in_every_dtype),
        cmocka_unit_test(statistics_and_normalisation),
        cmocka_unit_test(sizes_0_and_1),
        cmocka_unit_test(nan_infinity_and_ties),
        cmocka_unit_test(long_axes),
        cmocka_unit_test(dynamic_axes),
        backend_test(a_long_mean_keeps_its_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
