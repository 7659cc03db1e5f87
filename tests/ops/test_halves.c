/* bf16 and f16: how they are rounded, and that ops on them compute in f32. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/halves.h"
#include "runtime/context.h"
#include "support/steps.h"

static const lehr_dtype halves[] = {LEHR_BF16, LEHR_F16};
enum { PATTERNS = 1 << 16 };

static float value_of(lehr_dtype dtype, int bits) {
    return (dtype == LEHR_BF16 ? lehr_from_bf16 : lehr_from_f16)((uint16_t)bits);
}

static void assert_same(double got, double want) {
    if (!is_close(got, want, 0) || (!isnan(want) && signbit(got) != signbit(want)))
        fail_msg("%a, want %a", got, want);
}

/* For each bit pattern: its value, and the floats just below, at and just above the middle between it and the next. */
enum { ITSELF, BELOW, MIDDLE, ABOVE, KINDS };

static void fill_with_edges(lehr_dtype dtype, float *given, float *want) {
    for (int bits = 0; bits < PATTERNS; bits++, given += KINDS, want += KINDS) {
        const float own = value_of(dtype, bits), next = isfinite(own) ? value_of(dtype, bits + 1) : own;
        const double gap = isinf(next) && isfinite(own) ? own - value_of(dtype, bits - 1) : next - own;
        const float middle = isfinite(own) ? (float)(own + gap / 2) : own;
        given[ITSELF] = want[ITSELF] = want[BELOW] = own;
        given[BELOW] = nextafterf(middle, own);
        given[MIDDLE] = middle;
        given[ABOVE] = nextafterf(middle, next);
        want[MIDDLE] = bits % 2 ? next : own;
        want[ABOVE] = next;
    }
}

static void check_every_rounding(lehr_context *context, lehr_dtype dtype) {
    const int count = PATTERNS * KINDS - 3; /* so that a row ends within a vector */
    lehr_tensor *given = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(PATTERNS, KINDS)),
                *want = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(PATTERNS, KINDS)),
                *set = lehr_tensor_create(context, dtype, LEHR_INTS(count));
    fill_with_edges(dtype, lehr_tensor_data(given), lehr_tensor_data(want));
    ((float *)lehr_tensor_data(given))[count - 1] = lehr_from_bits(0x7F800001); /* a NaN, in its lowest bit alone */
    assert_int_equal(lehr_tensor_resize(given, LEHR_INTS(count)), LEHR_OK);
    for (int i = 0; i < count; i++)
        lehr_tensor_set(set, i, lehr_tensor_get(given, i));
    lehr_graph *g = lehr_begin(context);
    const lehr_value narrow = lehr_cast(g, lehr_input(g, given), dtype);
    const lehr_tensor *results[] = {set, output_of(g, narrow), output_of(g, lehr_cast(g, narrow, LEHR_F32)),
                                    output_of(g, lehr_cast(g, lehr_input(g, set), LEHR_F64))};
    run_step(g);
    assert_int_equal(lehr_tensor_dtype(results[1]), dtype);
    for (int r = 0; r < LEHR_LENGTH(results); r++)
        for (int i = 0; i < count; i++)
            assert_same(lehr_tensor_get(results[r], i), lehr_tensor_get(want, i));
}

static void casts_round_to_the_nearest_and_ties_to_even(void **state) {
    for (int i = 0; i < LEHR_LENGTH(halves); i++)
        check_every_rounding(*state, halves[i]);
}

static void narrower_instruction_sets_round_alike(void **state) {
    (void)state;
#ifdef __x86_64__
    static const char *const sets[] = {"avx2", "baseline"};
    for (int i = 0; i < LEHR_LENGTH(sets); i++) {
        setenv("LEHR_ISA", sets[i], 1);
        void *context = open_context(LEHR_BACKEND_CPU);
        unsetenv("LEHR_ISA");
        casts_round_to_the_nearest_and_ties_to_even(&context);
        close_context(context);
    }
#endif
}

static void single_numbers_round_too(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value third = lehr_input(g, tensor_of(*state, LEHR_F64, LEHR_SCALAR, NUMBERS(1. / 3)));
    const lehr_value large = lehr_input(g, tensor_of(*state, LEHR_I64, LEHR_SCALAR, NUMBERS(65520)));
    const lehr_value stored = lehr_input(g, tensor_of(*state, LEHR_F16, LEHR_SCALAR, NUMBERS(0x1p-24)));
    const lehr_tensor *results[] = {
        output_of(g, lehr_cast(g, third, LEHR_BF16)), output_of(g, lehr_cast(g, third, LEHR_F16)),
        output_of(g, lehr_cast(g, large, LEHR_F16)), output_of(g, lehr_cast(g, stored, LEHR_BF16)),
        output_of(g, lehr_full(g, (lehr_shape){0}, 257, LEHR_BF16))};
    const double want[] = {0x1.56p-2, 0x1.554p-2, INFINITY, 0x1p-24, 256};
    run_step(g);
    for (int i = 0; i < LEHR_LENGTH(want); i++)
        assert_same(lehr_tensor_get(results[i], 0), want[i]);
}

static void dtypes_are_promoted_as_in_pytorch(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value brain = zeros_in(g, LEHR_BF16, LEHR_INTS(2));
    assert_int_equal(lehr_dtype_of(g, lehr_add(g, brain, zeros_in(g, LEHR_F16, LEHR_INTS(2)))), LEHR_F32);
    assert_int_equal(lehr_dtype_of(g, lehr_add(g, brain, zeros_in(g, LEHR_F32, LEHR_INTS(2)))), LEHR_F32);
    assert_int_equal(lehr_dtype_of(g, lehr_add(g, brain, zeros_in(g, LEHR_F32, LEHR_SCALAR))), LEHR_BF16);
    assert_int_equal(lehr_dtype_of(g, lehr_add(g, brain, zeros_in(g, LEHR_I64, LEHR_INTS(2)))), LEHR_BF16);
    assert_int_equal(lehr_dtype_of(g, lehr_sum(g, brain, LEHR_ALL_AXES, false)), LEHR_BF16);
}

static void a_comparison_sees_rounded_values(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F16, LEHR_INTS(2), NUMBERS(0.1, 300)));
    const lehr_tensor *equal = output_of(g, lehr_eq(g, x, lehr_constant(g, 0.1))),
                      *finite = output_of(g, lehr_isfinite(g, lehr_mul(g, x, x)));
    run_step(g);
    assert_holds(equal, 1, 0);
    assert_holds(finite, 1, 0);
}

static void an_assignment_stores_16_bits(void **state) {
    lehr_tensor *x = tensor_of(*state, LEHR_BF16, LEHR_INTS(3), NUMBERS(1, 256, 258));
    lehr_graph *g = lehr_begin(*state);
    lehr_assign(g, x, lehr_add(g, lehr_input(g, x), lehr_constant(g, 1)));
    run_step(g);
    assert_holds(x, 2, 256, 260);
}

/* Ops, on x [2, 6, 12, 20] and w [6, 6, 3, 3] */

typedef lehr_value op_on(lehr_graph *g, lehr_value x, lehr_value w);
#define OP(name, result)                                                                                               \
    static lehr_value name(lehr_graph *g, lehr_value x, lehr_value w) { return (void)x, (void)w, (result); }

static lehr_value classes(lehr_graph *g) { return lehr_arange(g, lehr_fixed(6), LEHR_I64); }

OP(scaled, lehr_mul(g, x, lehr_constant(g, 1.003)))
OP(activated, lehr_gelu(g, x))
OP(averaged, lehr_mean(g, lehr_abs(g, x), LEHR_ALL_AXES, false))
OP(normalized, lehr_standardize(g, x, LEHR_INTS(0, 2, 3), 1e-5))
OP(weighted, lehr_softmax(g, x, -1))
OP(accumulated, lehr_cumsum(g, x, -1))
OP(turned, lehr_rope(g, x, &(lehr_rope_options){.offset = lehr_constant(g, 1001)}))
OP(pooled, lehr_max_pool2d(g, x, &(lehr_pool2d_options){{3, 3}, {2, 2}, {1, 1}}))
OP(padded, lehr_pad(g, lehr_transpose(g, x, 1, 3), 1, lehr_fixed(1), lehr_fixed(2), 0.5))
OP(embedded, lehr_embedding(g, classes(g), lehr_flatten(g, x, 0, 2), NULL))
OP(scored, lehr_cross_entropy(g, lehr_flatten(g, w, 1, 3), classes(g), NULL))
OP(multiplied, lehr_matmul(g, x, lehr_transpose(g, x, -1, -2)))
OP(convolved, lehr_conv2d(g, x, w, LEHR_NO_VALUE, &(lehr_conv2d_options){.padding = {1, 1}}))
OP(depthwise, lehr_conv2d(g, x, lehr_narrow(g, w, 1, lehr_fixed(0), lehr_fixed(1)), LEHR_NO_VALUE,
                          &(lehr_conv2d_options){.groups = 6}))
OP(attended, lehr_attention(g, x, x, x, &(lehr_attention_options){.is_causal = true}))

enum { RESULT, OF_X, OF_W, OUTPUTS };

static void record(lehr_graph *g, op_on *op, lehr_value x, lehr_value w, const lehr_tensor **outputs) {
    const lehr_value y = op(g, x, w), wide = lehr_cast(g, y, LEHR_F64);
    const lehr_value loss = lehr_sum(g, lehr_mul(g, wide, wide), LEHR_ALL_AXES, false);
    outputs[RESULT] = output_of(g, y);
    outputs[OF_X] = output_of(g, lehr_grad(g, loss, x));
    outputs[OF_W] = output_of(g, lehr_grad(g, loss, w));
}

/* The norm of the difference, as a share of the norm of `want`. */
static double error_of(const lehr_tensor *got, const lehr_tensor *want) {
    double error = 0, size = DBL_MIN;
    for (int64_t i = 0; i < lehr_tensor_count(want); i++) {
        error = hypot(error, lehr_tensor_get(got, i) - lehr_tensor_get(want, i));
        size = hypot(size, lehr_tensor_get(want, i));
    }
    return error / size;
}

static void ops_and_gradients_lose_only_their_rounding(void **state) {
    static op_on *const ops[] = {scaled,   activated, averaged,   weighted,  accumulated, turned,   pooled,    padded,
                                 embedded, scored,    multiplied, convolved, depthwise,   attended, normalized};
    for (int h = 0; h < LEHR_LENGTH(halves); h++) {
        lehr_tensor *x = lehr_tensor_create(*state, halves[h], LEHR_INTS(2, 6, 12, 20)),
                    *w = lehr_tensor_create(*state, halves[h], LEHR_INTS(6, 6, 3, 3));
        lehr_tensor_fill_normal(x, 0, 1);
        lehr_tensor_fill_normal(w, 0, 1);
        const lehr_tensor *got[LEHR_LENGTH(ops)][OUTPUTS], *want[LEHR_LENGTH(ops)][OUTPUTS];
        lehr_graph *g = lehr_begin(*state);
        for (int i = 0; i < LEHR_LENGTH(ops); i++)
            record(g, ops[i], lehr_input(g, x), lehr_input(g, w), got[i]);
        run_step(g);
        const lehr_backend backend = ((lehr_context *)*state)->device->ops->backend;
        lehr_set_backend(*state, LEHR_BACKEND_EAGER);
        g = lehr_begin(*state);
        for (int i = 0; i < LEHR_LENGTH(ops); i++)
            record(g, ops[i], lehr_cast(g, lehr_input(g, x), LEHR_F64), lehr_cast(g, lehr_input(g, w), LEHR_F64),
                   want[i]);
        run_step(g);
        use_backend(*state, backend);
        const double rounding = halves[h] == LEHR_BF16 ? 0x1p-8 : 0x1p-11;
        for (int i = 0; i < LEHR_LENGTH(ops); i++)
            for (int output = 0; output < (ops[i] == normalized ? OF_X : OUTPUTS); output++) {
                assert_int_equal(lehr_tensor_dtype(got[i][output]), halves[h]);
                const double error = error_of(got[i][output], want[i][output]);
                if (!(error <= rounding * (output == RESULT ? 1 : 2)))
                    fail_msg("%s: output %d of op %d is off by %g", lehr_dtype_name(halves[h]), output, i, error);
            }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(casts_round_to_the_nearest_and_ties_to_even),
        cmocka_unit_test(narrower_instruction_sets_round_alike),
        backend_test(single_numbers_round_too),
        context_test(dtypes_are_promoted_as_in_pytorch),
        backend_test(a_comparison_sees_rounded_values),
        backend_test(an_assignment_stores_16_bits),
        backend_test(ops_and_gradients_lose_only_their_rounding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
