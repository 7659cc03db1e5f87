/* Products of small matrices that lie in a task's scratch, padded so that the tile meets no edge. Attention and
 * Winograd's convolution are made of them. Their sums are short, so the tile does nothing but multiply. */
#ifndef LEHR_BACKEND_CPU_SIMD_DENSE_H
#define LEHR_BACKEND_CPU_SIMD_DENSE_H

#include "backend/cpu/simd/prefetch.h"
#include "backend/cpu/simd/simd.h"

typedef enum {
    LEHR_A_BY_ROWS,  /* a[row][step] */
    LEHR_A_BY_STEPS, /* a[step][row] */
    /* a[row][step][2]. The even lanes take the first of the two, and the odd lanes the second. So a vector covers half
     * as many columns, and 24 of them fill three vectors of 16. */
    LEHR_A_IN_TWOS,
} lehr_dense_order;

enum {
    LEHR_DENSE_ROWS = 4, /* the rows are a multiple of this, and there is at least one step */
    LEHR_TALLEST_DENSE_TILE = 8,
};

/* c[row][:] = (or +=) factor * the sum over the steps of a[row, step] * b[step][:] */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_stride, b_stride, c_stride;
    int64_t rows, steps, vectors;
    lehr_dense_order order;
    float factor;
    bool accumulates;
    bool pairs; /* each element of a and b is two bf16, which add two products; only with LEHR_MULTIPLIES_PAIRS */
    lehr_prefetcher *ahead;
} lehr_dense_product;

void LEHR_FOR_ISA(lehr_multiply_dense)(const lehr_dense_product *p);

#endif
