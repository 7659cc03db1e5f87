/* A recurrent layer's sweeps on vectors of f32. */
#include <string.h>

#include "backend/cpu/simd/dense.h"
#include "backend/cpu/simd/vectors.h"
#include "ops/recurrence.h"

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

/* A panel of a chunk of the terms stays in the first-level cache while all of a task's rows pass. */
enum { CHUNK_TERMS = 256, PANEL_VECTORS = 2, PANEL_WIDTH = PANEL_VECTORS * WIDTH };
_Static_assert(LEHR_SWEPT_TILE_ROWS % LEHR_DENSE_ROWS == 0, "the products have room for whole tiles");

static void pack(const lehr_sweep_packing *p) {
    LEHR_FOR_ISA(lehr_pack)
    (&(lehr_packing){.from = (const float *)p->weight->data + p->start,
                     .to = p->panels,
                     .steps = p->terms,
                     .step_stride = p->term_stride,
                     .columns = p->columns,
                     .column_stride = p->column_stride,
                     .width = PANEL_WIDTH,
                     .to_stride = PANEL_WIDTH,
                     .panel_stride = p->panel_stride});
}

/* The rows are copied, with the last one repeated up to whole tiles, to where they share no cache sets. */
static void multiply(const lehr_sweep_product *whole) {
    float a[LEHR_MOST_SWEPT_ROWS][CHUNK_TERMS + LEHR_LINE_BYTES / sizeof(float)];
    lehr_prefetcher nothing = {0};
    lehr_dense_product p = {.a = a[0],
                            .a_stride = LEHR_LENGTH(a[0]),
                            .b_stride = PANEL_WIDTH,
                            .c_stride = whole->product_stride,
                            .rows = lehr_round_up(whole->rows, LEHR_DENSE_ROWS),
                            .factor = 1,
                            .ahead = &nothing};
    for (int64_t term = 0; term < whole->terms; term += CHUNK_TERMS) {
        const float *chunk = (const float *)whole->a->data + whole->start + term;
        p.steps = lehr_min(CHUNK_TERMS, whole->terms - term);
        p.accumulates = term > 0;
        for (int64_t i = 0; i < p.rows; i++)
            memcpy(a[i], chunk + lehr_min(i, whole->rows - 1) * whole->stride, (size_t)p.steps * sizeof(float));
        p.b = (const float *)whole->panels + term * PANEL_WIDTH;
        p.c = whole->products;
        for (int64_t left = whole->columns; left > 0; left -= PANEL_WIDTH) {
            p.vectors = lehr_min(PANEL_VECTORS, lehr_ceil_div(left, WIDTH));
            for (int64_t i = 0; i < whole->group_panels; i++, p.b += whole->terms * PANEL_WIDTH, p.c += PANEL_WIDTH)
                LEHR_FOR_ISA(lehr_multiply_dense)(&p);
        }
    }
}

#include "ops/recurrence_sweep.h"

const lehr_routine LEHR_FOR_ISA(lehr_recurrence_routine) = {SWEEP_ROUTINE};
