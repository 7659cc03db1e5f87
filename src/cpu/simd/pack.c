/* Copies B into panels, whose rows are whole vectors and follow one another. */
#include "base/integers.h"
#include "cpu/simd/simd.h"

static void copy_rows(const lehr_packing *p) {
    const int64_t whole = p->columns / LEHR_LANES * LEHR_LANES;
    for (int64_t step = 0; step < p->steps; step++) {
        const float *from = p->from + step * p->step_stride;
        float *to = p->to + step * p->to_stride;
        for (int64_t j = 0; j < whole; j += LEHR_LANES)
            *(lehr_vector *)(to + j) = *(const lehr_vector *)(from + j);
        for (int64_t j = whole; j < p->columns; j++)
            to[j] = from[j];
    }
}

typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(quad))))){__VA_ARGS__})
#endif

static void transpose_quads(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    quad in[4];
    for (int i = 0; i < 4; i++)
        in[i] = *(const quad *)(from + i * from_stride);
    const quad low[] = {SHUFFLE(in[0], in[1], 0, 4, 1, 5), SHUFFLE(in[2], in[3], 0, 4, 1, 5)};
    const quad high[] = {SHUFFLE(in[0], in[1], 2, 6, 3, 7), SHUFFLE(in[2], in[3], 2, 6, 3, 7)};
    *(quad *)to = SHUFFLE(low[0], low[1], 0, 1, 4, 5);
    *(quad *)(to + to_stride) = SHUFFLE(low[0], low[1], 2, 3, 6, 7);
    *(quad *)(to + 2 * to_stride) = SHUFFLE(high[0], high[1], 0, 1, 4, 5);
    *(quad *)(to + 3 * to_stride) = SHUFFLE(high[0], high[1], 2, 3, 6, 7);
}

/* A few steps at a time, so that the panel's rows stay in cache while each column is read along its own memory. */
static void copy_columns(const lehr_packing *p) {
    enum { STEPS = 64 };
    for (int64_t first = 0; first < p->steps; first += STEPS) {
        const int64_t end = lehr_min(first + STEPS, p->steps);
        for (int64_t j = 0; j < p->columns; j += 4) {
            int64_t step = first;
            for (; p->step_stride == 1 && j + 4 <= p->columns && step + 4 <= end; step += 4)
                transpose_quads(p->from + j * p->column_stride + step, p->column_stride,
                                p->to + step * p->to_stride + j, p->to_stride);
            for (; step < end; step++)
                for (int64_t i = j; i < lehr_min(j + 4, p->columns); i++)
                    p->to[step * p->to_stride + i] = p->from[i * p->column_stride + step * p->step_stride];
        }
    }
}

void LEHR_FOR_ISA(lehr_pack)(const lehr_packing *packing) {
    const lehr_packing p = *packing;
    if (p.column_stride == 1)
        copy_rows(&p);
    else
        copy_columns(&p);
    for (int64_t step = 0; p.columns < p.width && step < p.steps; step++)
        for (int64_t j = p.columns; j < p.width; j++)
            p.to[step * p.to_stride + j] = 0;
}
