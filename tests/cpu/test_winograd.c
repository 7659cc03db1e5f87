/* Convolutions that take Winograd's method, against the eager backend in f64. */
#include <math.h>
#include <omp.h>

#include "backend/cpu/winograd.h"
#include "support/stages.h"

typedef struct {
    int64_t images, height, width, inputs, outputs, padding[2];
    lehr_dtype half; /* in which the images are stored and the weights multiplied; f32 for none */
} sizes;

enum { X, WEIGHT, DY, OPERANDS };
enum { Y, DX, DW, SUMS, RESULTS };

typedef struct {
    lehr_context *context;
    lehr_tensor *operand[OPERANDS], *result[RESULTS];
} convolution;

static const sizes usual = {13, 11, 14, 40, 72, {1, 1}};

/* The images are channels last, and the same for the same sizes. */
static convolution create(lehr_backend backend, const sizes *s) {
    convolution c = {open_context(backend)};
    const lehr_ints shapes[] = {
        LEHR_INTS(s->images, s->height, s->width, s->inputs), LEHR_INTS(s->outputs, s->inputs, 3, 3),
        LEHR_INTS(s->images, s->height + 2 * s->padding[0] - 2, s->width + 2 * s->padding[1] - 2, s->outputs)};
    for (int i = 0; i < OPERANDS; i++) {
        c.operand[i] = lehr_tensor_create(c.context, i == WEIGHT ? LEHR_F32 : s->half, shapes[i]);
        lehr_tensor_fill_normal(c.operand[i], 0, 1);
    }
    return c;
}

static lehr_graph *record(convolution *c, const sizes *s, lehr_dtype dtype) {
    lehr_graph *g = lehr_begin(c->context);
    lehr_value in[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        in[i] = lehr_cast(g, lehr_cast(g, lehr_input(g, c->operand[i]), s->half), dtype);
    const lehr_conv2d_options options = {.padding = {s->padding[0], s->padding[1]}};
    const lehr_value x = lehr_permute(g, in[X], LEHR_INTS(0, 3, 1, 2));
    const lehr_value y = lehr_permute(g, lehr_conv2d(g, x, in[WEIGHT], LEHR_NO_VALUE, &options), LEHR_INTS(0, 2, 3, 1));
    const lehr_value loss = lehr_sum(g, lehr_mul(g, y, in[DY]), LEHR_ALL_AXES, false);
    c->result[Y] = output_of(g, y);
    c->result[DX] = output_of(g, lehr_grad(g, loss, in[X]));
    c->result[DW] = output_of(g, lehr_grad(g, loss, in[WEIGHT]));
    c->result[SUMS] = output_of(g, lehr_sum(g, y, LEHR_INTS(0, 1, 2), false));
    return g;
}

static int count_winograd_kernels(lehr_graph *g) {
    const lehr_schedule *schedule = schedule_of(g);
    int count = 0;
    LEHR_EACH (k, schedule->kernels)
        count += lehr_is_contraction(*k) && lehr_plan_winograd(*k, schedule->exprs.sizes, NULL,
                                                               lehr_choose_isa(&(lehr_logger){0}), &(lehr_winograd){0});
    return count;
}

/* An element may be off by `tolerance` of its own size and of a typical one's, which operands of size 1 would give. */
static void assert_alike(const convolution *got, const convolution *want, const sizes *s, double tolerance) {
    const double pixels = (double)(s->images * s->height * s->width), taps = LEHR_TAPS;
    const double terms[] = {taps * (double)s->inputs, taps * (double)s->outputs, pixels,
                            pixels * taps * (double)s->inputs};
    for (int r = 0; r < RESULTS; r++)
        for (int64_t i = 0; i < lehr_tensor_count(want->result[r]); i++) {
            const double found = lehr_tensor_get(got->result[r], i), wanted = lehr_tensor_get(want->result[r], i);
            if (!is_close(found, wanted, tolerance * (sqrt(terms[r]) + fabs(wanted))))
                fail_msg("%d inputs: element %d of result %d is %.9g, not %.9g", (int)s->inputs, (int)i, r, found,
                         wanted);
        }
}

static void check(const sizes *s, void (*spoil)(const convolution *c), double tolerance) {
    convolution got = create(LEHR_BACKEND_CPU, s), want = create(LEHR_BACKEND_EAGER, s);
    if (spoil) {
        spoil(&got);
        spoil(&want);
    }
    lehr_graph *g = record(&got, s, s->half);
    if (count_winograd_kernels(g) != 3)
        fail_msg("%d inputs: a direction does not take the method", (int)s->inputs);
    run_step(g);
    run_step(record(&want, s, LEHR_F64));
    assert_alike(&got, &want, s, tolerance);
    close_context(got.context);
    close_context(want.context);
}

static void all_three_directions_match_f64(void **state) {
    static const sizes cases[] = {
        {9, 26, 26, 16, 32, {0, 0}},  /* one vector */
        {110, 4, 4, 64, 150, {1, 1}}, /* one tile to an image, and several tasks across the columns */
        {1, 14, 167, 33, 49, {2, 1}}, /* a strip of several chunks, and a last vector of one channel */
        {25, 8, 8, 270, 32, {1, 1}},  /* a sum in two pieces */
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++)
        check(&cases[i], NULL, 1e-5);
    const char *const lesser[] = {"baseline",
#ifdef __x86_64__
                                  "avx2"
#endif
    };
    for (int i = 0; i < LEHR_LENGTH(lesser); i++) {
        scratch_setenv(*state, "LEHR_ISA", lesser[i]);
        check(&(sizes){5, 11, 14, 37, 70, {1, 1}}, NULL, 1e-5);
    }
}

/* Only the results are rounded, so the error is that of one rounding. */
static void it_takes_operands_of_16_bits(void **state) {
    (void)state;
    check(&(sizes){40, 12, 12, 70, 90, {1, 1}, LEHR_BF16}, NULL, 0x1p-8);
    check(&(sizes){13, 11, 14, 40, 72, {1, 1}, LEHR_F16}, NULL, 0x1p-11);
}

static int64_t place_of(int64_t image, int64_t row, int64_t column, int64_t channels) {
    return ((image * usual.height + row) * usual.width + column) * channels;
}

static void plant_infinities(const convolution *c) {
    lehr_tensor_set(c->operand[X], place_of(0, 5, 6, usual.inputs) + 3, INFINITY);
    lehr_tensor_set(c->operand[X], place_of(12, 10, 13, usual.inputs) + 39, NAN);
    lehr_tensor_set(c->operand[DY], place_of(7, 4, 3, usual.outputs) + 70, -INFINITY);
}

static void an_infinity_reaches_only_what_depends_on_it(void **state) {
    (void)state;
    check(&usual, plant_infinities, 1e-5);
}

/* As where a region is filled with a huge number, and masked out of the loss. */
static void plant_a_masked_outlier(const convolution *c) {
    lehr_tensor_set(c->operand[X], place_of(2, 5, 6, usual.inputs) + 3, -1e9);
    for (int64_t row = 4; row <= 6; row++)
        for (int64_t i = 0; i < 3 * usual.outputs; i++)
            lehr_tensor_set(c->operand[DY], place_of(2, row, 5, usual.outputs) + i, 0);
}

static void a_huge_number_leaves_its_neighbours_exact(void **state) {
    (void)state;
    check(&usual, plant_a_masked_outlier, 1e-5);
}

static void threads_change_no_bit(void **state) {
    (void)state;
    const int before = omp_get_max_threads();
    const sizes s = {60, 11, 14, 16, 32, {1, 1}};
    convolution one = create(LEHR_BACKEND_CPU, &s), many = create(LEHR_BACKEND_CPU, &s);
    omp_set_num_threads(1);
    run_step(record(&one, &s, LEHR_F32));
    omp_set_num_threads(7);
    run_step(record(&many, &s, LEHR_F32));
    omp_set_num_threads(before);
    assert_alike(&many, &one, &s, 0);
    close_context(one.context);
    close_context(many.context);
}

static void it_is_left_out_where_it_would_not_gain(void **state) {
    (void)state;
    static const sizes cases[] = {
        {64, 16, 16, 3, 3, {1, 1}},  /* the transforms would cost more than the products */
        {256, 2, 2, 64, 64, {1, 1}}, /* most taps meet padding */
        {1, 8, 8, 256, 256, {1, 1}}, /* few tiles share the weights' transform */
        {0, 16, 16, 64, 64, {1, 1}},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        convolution c = create(LEHR_BACKEND_CPU, &cases[i]);
        assert_int_equal(count_winograd_kernels(record(&c, &cases[i], LEHR_F32)), 0);
        close_context(c.context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(all_three_directions_match_f64),
        cmocka_unit_test(it_takes_operands_of_16_bits),
        cmocka_unit_test(an_infinity_reaches_only_what_depends_on_it),
        cmocka_unit_test(a_huge_number_leaves_its_neighbours_exact),
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(it_is_left_out_where_it_would_not_gain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
