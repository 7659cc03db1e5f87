/* A recurrent layer's sweeps on vectors of f32. The weight is packed once, and stays in the cache through all steps. */
#include "backend/cpu/simd/panels.h"
#include "backend/cpu/simd/vectors.h"

typedef float number;
typedef lehr_vector lanes;
typedef uint32_t unsigned_words __attribute__((vector_size(sizeof(lehr_vector))));
enum { WIDTH = LEHR_LANES };

LEHR_INLINE lanes load(const lehr_routine_array *a, int64_t at, int64_t count) {
    return lehr_load_first_floats((const float *)a->data + at, count);
}

LEHR_INLINE void store(const lehr_routine_array *a, int64_t at, int64_t count, lanes x) {
    lehr_store_first_floats((float *)a->data + at, x, count);
}

LEHR_INLINE lanes if_positive(lanes test, lanes x) { return lehr_choose(test <= 0, lehr_splat(0), x); }

/* exp(x) - 1, as 2^n (exp(r) - 1) + 2^n - 1 with |r| <= ln(2) / 2. Both gates are saturated long before |x| is 80. */
LEHR_INLINE lanes exp_minus_one(lanes x) {
    x = lehr_smaller(lehr_splat(80), lehr_larger(lehr_splat(-80), x));
    const float rounder = 0x1.8p23F + 127; /* leaves n, with the exponent's bias, in the lowest bits */
    const lanes rounded = x * 1.44269504F + rounder, n = rounded - rounder;
    const lanes r = x - n * 0x1.63p-1F + n * 2.12194440e-4F, power = (lanes)((unsigned_words)rounded << 23);
    const lanes rest =
        (((r * 0.00138144672F + 0.00836878084F) * r + 0.0416683927F) * r + 0.166665196F) * r + 0.49999994F;
    return power * (r * r * rest + r) + (power - 1);
}

LEHR_INLINE lanes sigmoid(lanes x) { return 1 / (2 + exp_minus_one(-x)); }

LEHR_INLINE lanes tangent(lanes x) {
    const lanes growth = exp_minus_one(x + x);
    return growth / (growth + 2);
}

/* The tiles of up to three vectors have as many rows as a task has, or a half or a quarter of that. */
static int vectors_for(int64_t columns) { return (int)lehr_min(LEHR_FOR_ISA(lehr_choose_vectors)(columns), 3); }
static int64_t padded(int64_t columns) { return lehr_round_up(columns, (int64_t)vectors_for(columns) * WIDTH); }

static void pack_weight(const lehr_routine_array *weight, int64_t terms, int64_t columns, bool transposes, float *to) {
    const lehr_matrix b = {weight->data, LEHR_F32, terms, columns, transposes ? 1 : columns, transposes ? terms : 1};
    lehr_pack_matrix(b, vectors_for(columns), to);
}

static void multiply(const lehr_routine_array *a, int64_t start, int64_t stride, int64_t rows, int64_t terms,
                     const float *weight, int64_t columns, float *products) {
    const lehr_matrix c = lehr_matrix_of_floats(products, rows, padded(columns), padded(columns));
    lehr_multiply_by_panels(lehr_matrix_of_floats((float *)a->data + start, rows, terms, stride), weight,
                            vectors_for(columns), c, false, NULL);
}

#include "ops/recurrence_sweep.h"

const lehr_routine LEHR_FOR_ISA(lehr_recurrence_routine) = {
    .tasks = sweep_tasks, .run = sweep_run, .scratch_bytes = sweep_scratch_bytes};
