/* Attention on operands of 16 bits, on each instruction set, against the eager backend in f32 on the same numbers. */
#include <math.h>

#include "support/steps.h"

typedef struct {
    int64_t heads, key_heads, queries, keys, width, value_width;
    bool is_causal, has_mask;
    double dropout;
} sizes;

static const sizes cases[] = {
    {2, 2, 131, 101, 24, 24},
    {4, 2, 150, 150, 70, 81, .is_causal = true},
    {1, 1, 300, 49, 5, 3, .is_causal = true},
    {2, 1, 1, 99, 16, 16, .has_mask = true},
    {2, 2, 70, 53, 8, 8, .has_mask = true, .dropout = 0.25},
};

enum { OPERANDS = 3, RESULTS = OPERANDS + 1 };

/* The heads are split from one axis, as in a transformer. */
static lehr_value random_heads(lehr_graph *g, lehr_dtype stored, lehr_dtype dtype, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), stored, shape);
    lehr_tensor_fill_normal(tensor, 0, 1);
    return lehr_transpose(g, lehr_cast(g, lehr_input(g, tensor), dtype), 0, 1);
}

static void record(lehr_graph *g, const sizes *s, lehr_dtype stored, lehr_dtype dtype, lehr_tensor **results) {
    lehr_value in[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        in[i] = random_heads(
            g, stored, dtype,
            LEHR_INTS(i ? s->keys : s->queries, i ? s->key_heads : s->heads, i < 2 ? s->width : s->value_width));
    const lehr_value mask = random_heads(g, stored, dtype, LEHR_INTS(s->queries, 1, s->keys));
    const lehr_value dy = random_heads(g, stored, dtype, LEHR_INTS(s->queries, s->heads, s->value_width));
    const lehr_attention_options options = {
        .mask = s->has_mask ? mask : LEHR_NO_VALUE, .is_causal = s->is_causal, .dropout = s->dropout};
    const lehr_value y = lehr_attention(g, in[0], in[1], in[2], &options);
    const lehr_value loss = lehr_sum(g, lehr_mul(g, y, dy), LEHR_ALL_AXES, false);
    for (int i = 0; i < RESULTS; i++)
        results[i] = output_of(g, i < OPERANDS ? lehr_grad(g, loss, in[i]) : y);
}

static double relative_distance(const lehr_tensor *got, const lehr_tensor *want) {
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < lehr_tensor_count(want); i++) {
        errors += pow(lehr_tensor_get(got, i) - lehr_tensor_get(want, i), 2);
        squares += pow(lehr_tensor_get(want, i), 2);
    }
    return sqrt(errors / squares);
}

static void check(scratch *s, const char *isa, lehr_dtype dtype) {
    scratch_setenv(s, "LEHR_ISA", isa);
    lehr_context *contexts[] = {open_context(LEHR_BACKEND_CPU), open_context(LEHR_BACKEND_EAGER)};
    lehr_tensor *results[2][LEHR_LENGTH(cases)][RESULTS];
    for (int side = 0; side < 2; side++) {
        lehr_graph *g = lehr_begin(contexts[side]);
        for (int i = 0; i < LEHR_LENGTH(cases); i++)
            record(g, &cases[i], dtype, side ? LEHR_F32 : dtype, results[side][i]);
        run_step(g);
    }
    const double rounding = dtype == LEHR_BF16 ? 0x1p-8 : 0x1p-11; /* the most by which one changes a number */
    for (int i = 0; i < LEHR_LENGTH(cases); i++)
        for (int r = 0; r < RESULTS; r++) {
            const double distance = relative_distance(results[0][i][r], results[1][i][r]);
            if (!(distance <= rounding))
                fail_msg("LEHR_ISA=%s, case %d: result %d is off by %g", isa, i, r, distance);
        }
    close_context(contexts[0]);
    close_context(contexts[1]);
}

static void it_is_as_exact_as_its_dtype(void **state) {
    check(*state, "", LEHR_BF16);
    check(*state, "", LEHR_F16);
    check(*state, "baseline", LEHR_BF16);
#ifdef __x86_64__
    check(*state, "avx512_bf16_emulated", LEHR_BF16);
    check(*state, "avx2", LEHR_F16);
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(it_is_as_exact_as_its_dtype)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
