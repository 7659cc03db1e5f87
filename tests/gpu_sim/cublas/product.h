/* A product as the stand-in for cuBLASLt runs it, on the host. */
#ifndef GPU_SIM_CUBLAS_PRODUCT_H
#define GPU_SIM_CUBLAS_PRODUCT_H

#include "cublas/api.h"
#include "driver/call.h"

/* Column-major. */
typedef struct sim_blas_layout {
    uint64_t type, rows, columns, stride;
} sim_blas_layout;

typedef struct sim_blas_operation {
    unsigned arithmetic;
    int32_t op[2]; /* of A and B */
} sim_blas_operation;

/* The ranges of the call. */
enum { SIM_BLAS_A, SIM_BLAS_B, SIM_BLAS_D, SIM_BLAS_WORKSPACE, SIM_BLAS_RANGES };

/* D = alpha op(A) op(B). It has no padding. */
typedef struct {
    sim_blas_layout layout[SIM_BLAS_D + 1];
    sim_blas_operation operation;
    float alpha;
} sim_blas_product;

static inline uint64_t sim_blas_element_bytes(uint64_t type) { return type == CUDA_R_32F ? 4 : 2; }

gpu_sim_function sim_blas_multiply;

#endif
