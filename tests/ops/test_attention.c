#include "support/ops_check.h"

#include <math.h>

typedef enum { NO_MASK, STRIPED, EMPTY_ROWS, SLOPED } mask_kind;

typedef struct {
    bool is_causal;
    mask_kind mask;
    double scale;
} settings;

/* What the mask adds to a score. */
static double bias_at(const settings *s, int64_t query, int64_t key) {
    if (s->is_causal && key > query)
        return -INFINITY;
    if (s->mask == STRIPED || s->mask == EMPTY_ROWS)
        return sin((double)(s->mask == STRIPED ? query + 2 * key : 2 * query)) > -0.5 ? 0 : -INFINITY;
    return s->mask == SLOPED ? 0.03125 * (double)(key - query) : 0;
}

static lehr_value record_mask(lehr_graph *g, const lehr_value *in, mask_kind kind) {
    const lehr_value query = lehr_unsqueeze(g, lehr_arange(g, lehr_size_of(g, in[0], -2), LEHR_F64), 1);
    const lehr_value key = lehr_arange(g, lehr_size_of(g, in[1], -2), LEHR_F64);
    if (kind == SLOPED)
        return lehr_mul(g, lehr_sub(g, key, query), lehr_constant(g, 0.03125));
    const lehr_value angle = kind == STRIPED ? lehr_add(g, query, lehr_add(g, key, key)) : lehr_add(g, query, query);
    return lehr_gt(g, lehr_sin(g, angle), lehr_constant(g, -0.5));
}

static lehr_value record(lehr_graph *g, const lehr_value *in, const void *with) {
    const settings *s = with;
    const lehr_attention_options options = {
        .mask = s->mask ? record_mask(g, in, s->mask) : LEHR_NO_VALUE, .is_causal = s->is_causal, .scale = s->scale};
    return lehr_attention(g, in[0], in[1], in[2], &options);
}

enum { MOST_KEYS = 256 };

/* Without `grad` it adds up y; with it, y is the result's gradient. */
static void visit_rows(const array *in, const settings *s, const array *y, const array *grad) {
    const int last = in[0].shape.rank - 1;
    const int64_t queries = in[0].shape.at[last - 1], keys = in[1].shape.at[last - 1];
    const int64_t d = in[0].shape.at[last], e = in[2].shape.at[last];
    const int64_t group = last > 1 && y->count ? in[0].shape.at[last - 2] / in[1].shape.at[last - 2] : 1;
    const double scale = s->scale != 0 ? s->scale : 1 / sqrt((double)d);
    for (int64_t row = 0; row * e < y->count; row++) {
        const int64_t first_key = row / queries / group * keys;
        double p[MOST_KEYS], dp[MOST_KEYS], total = 0, mean_dp = 0;
        for (int64_t j = 0; j < keys; j++) {
            double score = 0;
            for (int64_t i = 0; i < d; i++)
                score += in[0].at[row * d + i] * in[1].at[(first_key + j) * d + i];
            total += p[j] = exp(scale * score + bias_at(s, row % queries, j));
        }
        for (int64_t j = 0; j < keys; j++) {
            p[j] = total > 0 ? p[j] / total : 0;
            dp[j] = 0;
            for (int64_t i = 0; i < e; i++) {
                dp[j] += y->at[row * e + i] * in[2].at[(first_key + j) * e + i];
                if (grad)
                    grad[2].at[(first_key + j) * e + i] += p[j] * y->at[row * e + i];
                else
                    y->at[row * e + i] += p[j] * in[2].at[(first_key + j) * e + i];
            }
            mean_dp += p[j] * dp[j];
        }
        for (int64_t j = 0; grad && j < keys; j++)
            for (int64_t i = 0; i < d; i++) {
                grad[0].at[row * d + i] += scale * p[j] * (dp[j] - mean_dp) * in[1].at[(first_key + j) * d + i];
                grad[1].at[(first_key + j) * d + i] += scale * p[j] * (dp[j] - mean_dp) * in[0].at[row * d + i];
            }
    }
}

static array reference(lehr_arena *arena, const array *in, const void *with) {
    tuple shape = in[0].shape;
    shape.at[shape.rank - 1] = in[2].shape.at[shape.rank - 1];
    const array y = array_zeros(arena, shape);
    visit_rows(in, with, &y, NULL);
    return y;
}

static void gradient(const array *in, const void *with, const array *dy, const array *grad) {
    visit_rows(in, with, dy, grad);
}

static const op_under_test by_differences = {record, reference, NULL}, by_formula = {record, reference, gradient};
static const settings plain = {0}, causal = {.is_causal = true}, striped = {.mask = STRIPED},
                      sloped = {.mask = SLOPED, .scale = 0.3}, empty_rows = {.is_causal = true, .mask = EMPTY_ROWS};

static void small_attention_matches_differences(void **state) {
    (void)state;
    const op_case cases[] = {
        {"one head", &by_differences, &plain, .in = {X(3, 4), X(5, 4), X(5, 2)}, .twice = true},
        {"causal, grouped", &by_differences, &causal, .in = {X(2, 4, 3, 2), X(2, 2, 5, 2), X(2, 2, 5, 3)}},
        {"rows that see nothing", &by_differences, &empty_rows, .in = {X(2, 6, 3), X(2, 4, 3), X(2, 4, 3)}},
        {"additive mask", &by_differences, &sloped, .in = {X(2, 3, 3), X(1, 4, 3), X(1, 4, 3)}},
    };
    check_ops(cases, FLOATS);
}

static void large_attention_crosses_blocks(void **state) {
    (void)state;
    const op_case cases[] = {
        {"narrow heads", &by_formula, &plain, .in = {X(2, 131, 24), X(2, 101, 24), X(2, 101, 24)}},
        {"causal, grouped, wide", &by_formula, &causal, .in = {X(1, 4, 150, 70), X(1, 2, 150, 70), X(1, 2, 150, 81)}},
        {"causal, more queries", &by_formula, &causal, .in = {X(1, 140, 8), X(1, 50, 8), X(1, 50, 8)}},
        {"bool mask", &by_formula, &striped, .in = {X(2, 70, 16), X(2, 99, 16), X(2, 99, 5)}},
        {"rows that see nothing", &by_formula, &empty_rows, .in = {X(1, 70, 8), X(1, 99, 8), X(1, 99, 8)}},
        {"additive mask", &by_formula, &sloped, .in = {X(2, 70, 16), X(2, 99, 16), X(2, 99, 16)}},
        {"any length", &by_formula, &causal, .in = {X(2, ANY, 8), X(2, ANY, 8), X(2, ANY, 8)}},
        {"any number of keys", &by_formula, &plain, .in = {X(2, 3, 8), X(2, ANY, 8), X(2, ANY, 8)}},
    };
    check_ops(cases, F32 | EVERY_ISA | TF32_TOO);
}

enum { RESULTS = 5 };

/* The heads are split from one axis, as in a transformer, so no operand is dense. */
static void record_dropout_and_learnt_mask(lehr_graph *g, lehr_tensor **results) {
    lehr_value in[RESULTS - 1];
    for (int i = 0; i < 3; i++)
        in[i] = lehr_transpose(g, random_input(g, LEHR_INTS(2, 70, i ? 1 : 2, 12), 1), 1, 2);
    in[3] = random_input(g, LEHR_INTS(2, 1, 70), 1);
    const lehr_value y =
        lehr_attention(g, in[0], in[1], in[2], &(lehr_attention_options){.mask = in[3], .dropout = 0.3});
    const lehr_value loss = lehr_sum(g, lehr_sin(g, y), LEHR_ALL_AXES, false);
    for (int i = 0; i < RESULTS; i++)
        results[i] = output_of(g, i < RESULTS - 1 ? lehr_grad(g, loss, in[i]) : y);
}

static void the_kernel_drops_what_the_decomposition_drops(void **state) {
    (void)state;
    lehr_context *context[] = {open_context(LEHR_BACKEND_EAGER), open_context(compiled_backend())};
    lehr_tensor *results[2][RESULTS];
    for (int i = 0; i < 2; i++) {
        lehr_graph *g = lehr_begin(context[i]);
        record_dropout_and_learnt_mask(g, results[i]);
        run_step(g);
    }
    for (int r = 0; r < RESULTS; r++)
        for (int64_t i = 0; i < lehr_tensor_count(results[0][r]); i++)
            if (!is_close(lehr_tensor_get(results[1][r], i), lehr_tensor_get(results[0][r], i), 2e-5))
                fail_msg("result %d differs at %d", r, (int)i);
    close_context(context[0]);
    close_context(context[1]);
}

static void weights_times_values_is_attention(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value q = random_input(g, LEHR_INTS(2, 6, 8), 1), k = random_input(g, LEHR_INTS(2, 10, 8), 1);
    const lehr_value v = random_input(g, LEHR_INTS(2, 10, 8), 1);
    const lehr_attention_options options = {.is_causal = true};
    const lehr_value difference =
        lehr_sub(g, lehr_matmul(g, lehr_attention_weights(g, q, k, &options), v), lehr_attention(g, q, k, v, &options));
    const lehr_tensor *worst = output_of(g, lehr_amax(g, lehr_abs(g, difference), LEHR_ALL_AXES, false));
    run_step(g);
    assert_true(lehr_tensor_get(worst, 0) < 1e-5);
}

static void wrong_shapes_are_named(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value kv = zeros_in(g, LEHR_F32, LEHR_INTS(2, 5, 8));
    lehr_attention(g, zeros_in(g, LEHR_F32, LEHR_INTS(3, 5, 8)), kv, kv, NULL);
    assert_pending(*state, LEHR_ERROR_SHAPE, "attention", "f32[3,5,8]", "divides");

    g = lehr_begin(*state);
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(2, 5, 8));
    lehr_attention(g, x, x, x, &(lehr_attention_options){.mask = zeros_in(g, LEHR_BOOL, LEHR_INTS(5, 4))});
    assert_pending(*state, LEHR_ERROR_SHAPE, "bool[5,4]", "f32[2,5,5]");
}

/* Many models mask with a large finite number. In a row of nothing else, it would swallow the log of the row's total.
 */
static void a_huge_finite_mask_leaves_gradients_right(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value q = zeros_in(g, LEHR_F32, LEHR_INTS(1, 3)), k = zeros_in(g, LEHR_F32, LEHR_INTS(4, 3));
    const lehr_value v = zeros_in(g, LEHR_F32, LEHR_INTS(4, 1));
    const lehr_value mask = lehr_input(g, vector_of(*state, -1e9, -1e9, -1e9, -1e9));
    const lehr_value y = lehr_attention(g, q, k, v, &(lehr_attention_options){.mask = mask});
    const lehr_tensor *dv = output_of(g, lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), v));
    run_step(g);
    assert_holds(dv, 0.25, 0.25, 0.25, 0.25);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_attention_matches_differences),
        cmocka_unit_test(large_attention_crosses_blocks),
        cmocka_unit_test(the_kernel_drops_what_the_decomposition_drops),
        backend_test(a_huge_finite_mask_leaves_gradients_right),
        backend_test(weights_times_values_is_attention),
        context_test(wrong_shapes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
