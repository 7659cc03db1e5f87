#include <complex.h>
#include <math.h>

#include "support/ops_check.h"

typedef enum { FFT, IFFT, RFFT, IRFFT } kind;

typedef struct {
    kind kind;
    int axis;
    lehr_fft_norm norm;
    int64_t length; /* of irfft */
} transform;

static lehr_value record_transform(lehr_graph *g, const lehr_value *in, const void *with) {
    const transform *t = with;
    if (t->kind == IRFFT)
        return lehr_irfft(g, in[0], lehr_fixed(t->length), t->axis, t->norm);
    return (t->kind == FFT ? lehr_fft : t->kind == IFFT ? lehr_ifft : lehr_rfft)(g, in[0], t->axis, t->norm);
}

/* Element j of the whole signal or spectrum, of n elements. */
static double complex term_of(const array *x, const transform *t, tuple at, int64_t j, int64_t n) {
    const bool is_mirrored = t->kind == IRFFT && 2 * j > n;
    at.at[t->axis] = is_mirrored ? n - j : j;
    if (at.at[t->axis] >= x->shape.at[t->axis])
        return 0;
    if (t->kind == RFFT)
        return *element(x, at);
    const double *pair = element(x, tuple_with(at, at.rank, 0));
    return pair[0] + I * (is_mirrored ? -pair[1] : pair[1]);
}

static array by_definition(lehr_arena *arena, const array *in, const void *with) {
    const transform *t = with;
    const bool is_inverse = t->kind == IFFT || t->kind == IRFFT;
    tuple shape = t->kind == RFFT ? in->shape : tuple_without(in->shape, in->shape.rank - 1);
    const int64_t n = t->kind == IRFFT ? t->length : shape.at[t->axis];
    shape.at[t->axis] = t->kind == RFFT ? n / 2 + 1 : n;
    const array y = array_zeros(arena, t->kind == IRFFT ? shape : tuple_with(shape, shape.rank, 2));
    const double power = t->norm == LEHR_FFT_ORTHO ? 0.5 : is_inverse == (t->norm == LEHR_FFT_BACKWARD);
    for (int64_t i = 0; i < y.count; i++) {
        tuple at = coordinates(&y, i);
        at.rank = shape.rank;
        double complex sum = 0;
        for (int64_t j = 0; j < n; j++)
            sum += term_of(in, t, at, j, n) *
                   cexp((is_inverse ? 2 : -2) * M_PI * I * (double)(j * at.at[t->axis]) / (double)n);
        y.at[i] = (t->kind != IRFFT && i % 2 ? cimag(sum) : creal(sum)) / pow((double)n, power);
    }
    return y;
}

static const op_under_test fourier = {record_transform, by_definition};

#define FOURIER(x, ...)                                                                                                \
#__VA_ARGS__ " of " #x, &fourier, &(transform){__VA_ARGS__ }, { x }

static void each_direction_norm_and_kind_of_length(void **state) {
    (void)state;
    const op_case cases[] = {
        {FOURIER(X(2, 12, 2), FFT, 1)},
        {FOURIER(X(7, 2, 2), IFFT, 0)},
        {FOURIER(X(1, 2), IFFT, 0, LEHR_FFT_ORTHO)},
        {FOURIER(X(2, 8), RFFT, 1, LEHR_FFT_ORTHO)},
        {FOURIER(X(13, 2), RFFT, 0, LEHR_FFT_FORWARD)},
        {FOURIER(X(4, 2), IRFFT, 0, LEHR_FFT_BACKWARD, 6)},
        {FOURIER(X(2, 3, 2), IRFFT, 1, LEHR_FFT_FORWARD, 9)},
        {FOURIER(X(5, 2), IRFFT, 0, LEHR_FFT_ORTHO, 3)},
    };
    check_ops(cases, FLOATS);
}

static void one_program_serves_all_lengths(void **state) {
    (void)state;
    const op_case cases[] = {{FOURIER(X(SOME), RFFT, 0)}, {FOURIER(X(ANY, 3, 2), FFT, 1)}};
    check_ops(cases, F32);
}

static void a_short_time_transform_and_its_inverse(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2, 4, 8, 3));
    const lehr_stft_options options = {
        .n_fft = 4, .hop_length = 2, .window = lehr_input(g, vector_of(*state, 1, 2, 1))};
    const lehr_value z = lehr_stft(g, x, &options), back = lehr_istft(g, z, lehr_fixed(5), &options);
    const lehr_tensor *spectrum = output_of(g, z), *signal = output_of(g, back);
    const lehr_tensor *slopes = output_of(g, lehr_grad(g, lehr_sum(g, back, LEHR_ALL_AXES, false), x));
    run_step(g);
    /* The windowed frames are 4 4 1 0, 1 4 4 0 and 4 16 3 0. */
    assert_shape(spectrum, 3, 3, 2);
    assert_holds(spectrum, 9, 0, 9, 0, 23, 0, 3, -4, -3, -4, 1, -16, 1, 0, 1, 0, -9, 0);
    assert_holds(signal, 1, 2, 4, 8, 3);
    assert_holds(slopes, 1, 1, 1, 1, 1);
}

/* The length 4 has its own butterfly, and 14 goes through a convolution. */
static void a_nan_reaches_only_the_parts_that_depend_on_it(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value shorter = lehr_input(g, vector_of(*state, 1, NAN, 3, 4));
    const lehr_value longer = lehr_input(g, vector_of(*state, 0, 1, 0, 0, 0, 0, 0, NAN, 0, 0, 0, 0, 0, 0));
    const lehr_value z = lehr_rfft(g, shorter, 0, LEHR_FFT_BACKWARD);
    const lehr_tensor *parts = output_of(g, lehr_where(g, lehr_eq(g, z, z), z, lehr_constant(g, 9)));
    const lehr_tensor *sines = output_of(g, lehr_imag(g, lehr_rfft(g, longer, 0, LEHR_FFT_BACKWARD)));
    run_step(g);
    assert_holds(parts, 9, 0, -2, 9, 9, 0);
    assert_holds(sines, 0, -0.4338837, -0.7818315, -0.9749279, -0.9749279, -0.7818315, -0.4338837, 0);
}

static void bad_arguments_are_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_fft(g, zeros_in(g, LEHR_F32, LEHR_INTS(4, 3)), 0, LEHR_FFT_BACKWARD);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "fft (test_fft.c:", "f32[4,3]", "pairs");
    g = lehr_begin(*state);
    lehr_rfft(g, zeros_in(g, LEHR_F64, LEHR_INTS(4000)), 0, LEHR_FFT_BACKWARD);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "rfft", "4000", "in f64 it must be 1 to 2048");
    g = lehr_begin(*state);
    const lehr_stft_options gaps = {.n_fft = 4, .hop_length = 6};
    output_of(g, lehr_istft(g, zeros_in(g, LEHR_F32, LEHR_INTS(3, 2, 2)), lehr_fixed(6), &gaps));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "istft", "leave a gap");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_direction_norm_and_kind_of_length),
        cmocka_unit_test(one_program_serves_all_lengths),
        backend_test(a_short_time_transform_and_its_inverse),
        backend_test(a_nan_reaches_only_the_parts_that_depend_on_it),
        context_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
