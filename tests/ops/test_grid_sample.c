#include <math.h>

#include "support/ops_check.h"

static lehr_value record_sample(lehr_graph *g, const lehr_value *in, const void *options) {
    return lehr_grid_sample(g, in[0], in[1], options);
}

static double brought_inside(double x, double size, const lehr_grid_sample_options *o) {
    const double low = o->align_corners ? 0 : -0.5, high = size - 1 - low;
    while (o->padding_mode == LEHR_OUTSIDE_REFLECTION && high > low && (x < low || x > high))
        x = 2 * (x < low ? low : high) - x;
    return o->padding_mode == LEHR_OUTSIDE_ZEROS ? x : fmin(fmax(x, 0), size - 1);
}

static double cubic(double d) {
    return d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1 : -0.75 * d * d * d + 3.75 * d * d - 6 * d + 3;
}

/* The share of one pixel along one axis. */
static double share_of(double pixel, double coordinate, double size, const lehr_grid_sample_options *o) {
    const double x = o->align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (o->mode == LEHR_SAMPLE_NEAREST)
        return nearbyint(brought_inside(x, size, o)) == pixel;
    if (o->mode == LEHR_SAMPLE_LINEAR)
        return fmax(0, 1 - fabs(brought_inside(x, size, o) - pixel));
    double sum = 0;
    for (int tap = -1; tap <= 2; tap++)
        sum += brought_inside(floor(x) + tap, size, o) == pixel ? cubic(fabs(floor(x) + tap - x)) : 0;
    return sum;
}

static array samples(lehr_arena *arena, const array *in, const void *options) {
    const int rank = in[0].shape.rank;
    const array y = array_zeros(arena, tuple_with(tuple_without(in[1].shape, rank - 1), 1, in[0].shape.at[1]));
    for (int64_t i = 0; i < y.count; i++) {
        const tuple at = coordinates(&y, i);
        const double *point = element(&in[1], tuple_with(tuple_without(at, 1), rank - 1, 0));
        for (int64_t j = 0; j < in[0].count; j++) {
            const tuple pixel = coordinates(&in[0], j);
            double term = pixel.at[0] == at.at[0] && pixel.at[1] == at.at[1] ? in[0].at[j] : 0;
            for (int axis = 2; axis < rank && term != 0; axis++)
                term *= share_of((double)pixel.at[axis], point[rank - 1 - axis], (double)in[0].shape.at[axis], options);
            y.at[i] += term;
        }
    }
    return y;
}

static const op_under_test grid_sample = {record_sample, samples};

#define SAMPLE(mode, outside, aligned, ...)                                                                            \
#mode " " #outside, &grid_sample,                                                                                  \
        &(lehr_grid_sample_options){LEHR_SAMPLE_##mode, LEHR_OUTSIDE_##outside, aligned }, {                           \
        __VA_ARGS__                                                                                                    \
    }

static void each_mode_and_padding(void **state) {
    (void)state;
    const op_case cases[] = {
        {SAMPLE(LINEAR, ZEROS, false, X(2, 2, 3, 4), within(-1.3, 1.3, X(2, 2, 3, 2)))},
        {SAMPLE(LINEAR, BORDER, true, X(1, 1, 2, 3, 2), X(1, 2, 1, 3, 3))},
        {SAMPLE(LINEAR, REFLECTION, true, X(1, 2, 1, 4), within(-5, 5, X(1, 2, 3, 2)))},
        {SAMPLE(NEAREST, REFLECTION, false, X(1, 2, 3, 4), X(1, 3, 3, 2))},
        {SAMPLE(NEAREST, ZEROS, false, X(1, 1, 1, 4), listing(NUMBERS(-0.5, 0, 0, 0, 0.5, 0, 1, 0), X(1, 1, 4, 2)))},
        {SAMPLE(CUBIC, REFLECTION, false, X(1, 1, 3, 4), X(1, 2, 2, 2))},
    };
    check_ops(cases, F32);
}

static void a_grid_of_another_rank_is_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_grid_sample(g, zeros_in(g, LEHR_F32, LEHR_INTS(1, 1, 2, 2)), zeros_in(g, LEHR_F32, LEHR_INTS(1, 2, 2, 3)),
                     NULL);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "grid_sample (test_grid_sample.c:", "f32[1,2,2,3]");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_mode_and_padding),
                                       context_test(a_grid_of_another_rank_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
