#include "cublas/product.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/halves.h"

static float element_at(const uint8_t *bytes, uint64_t type, uint64_t i) {
    if (type == CUDA_R_32F)
        return ((const float *)bytes)[i];
    return (type == CUDA_R_16F ? lehr_from_f16 : lehr_from_bf16)(((const uint16_t *)bytes)[i]);
}

static void set_element(uint8_t *bytes, uint64_t type, uint64_t i, float x) {
    if (type == CUDA_R_32F)
        ((float *)bytes)[i] = x;
    else
        ((uint16_t *)bytes)[i] = (type == CUDA_R_16F ? lehr_to_f16 : lehr_to_bf16)(x);
}

static float to_tf32(float x) { return isnan(x) ? x : lehr_from_bits((lehr_bits_of(x) + 0x1000) & ~0x1FFFU); }

/* A dense copy in f32, of the values that the tensor cores would multiply. */
static float *factors_of(const sim_blas_layout *m, const uint8_t *bytes, bool is_tf32) {
    float *factors = sim_allocate(m->rows * m->columns * sizeof *factors);
    for (uint64_t column = 0; column < m->columns; column++)
        for (uint64_t row = 0; row < m->rows; row++) {
            const float x = element_at(bytes, m->type, column * m->stride + row);
            factors[column * m->rows + row] = is_tf32 ? to_tf32(x) : x;
        }
    return factors;
}

/* The workspace is left full of NaN, as nothing may count on it. */
CUresult sim_blas_multiply(const void *details, const gpu_sim_range *ranges, size_t count) {
    (void)count;
    const sim_blas_product *p = details;
    const sim_blas_layout *a = &p->layout[SIM_BLAS_A], *b = &p->layout[SIM_BLAS_B], *d = &p->layout[SIM_BLAS_D];
    const bool is_tf32 = p->operation.arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
    const int32_t *op = p->operation.op;
    float *of_a = factors_of(a, ranges[SIM_BLAS_A].bytes, is_tf32),
          *of_b = factors_of(b, ranges[SIM_BLAS_B].bytes, is_tf32);
    float *sums = sim_allocate(d->rows * d->columns * sizeof *sums);
    cblas_sgemm(CblasColMajor, op[0] ? CblasTrans : CblasNoTrans, op[1] ? CblasTrans : CblasNoTrans, (int)d->rows,
                (int)d->columns, (int)(op[0] ? a->rows : a->columns), p->alpha, of_a, (int)a->rows, of_b, (int)b->rows,
                0, sums, (int)d->rows);
    for (uint64_t column = 0; column < d->columns; column++)
        for (uint64_t row = 0; row < d->rows; row++)
            set_element(ranges[SIM_BLAS_D].bytes, d->type, column * d->stride + row, sums[column * d->rows + row]);
    memset(ranges[SIM_BLAS_WORKSPACE].bytes, 0xFF, ranges[SIM_BLAS_WORKSPACE].size);
    free(sums);
    free(of_b);
    free(of_a);
    return CUDA_SUCCESS;
}
