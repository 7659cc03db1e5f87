/* cuBLASLt, NVIDIA's library of matrix products, loaded at run time. Its types are restated here like the driver's. */
#ifndef LEHR_BACKEND_CUDA_CUBLAS_H
#define LEHR_BACKEND_CUDA_CUBLAS_H

#include "backend/cuda/driver.h"
#include "ir/dtype.h"

typedef unsigned cublasStatus_t, cublasComputeType_t, cudaDataType, cublasLtMatmulDescAttributes_t,
    cublasLtMatmulPreferenceAttributes_t;
typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct lehr_cublas_layout *cublasLtMatrixLayout_t;
typedef struct lehr_cublas_operation *cublasLtMatmulDesc_t;
typedef struct lehr_cublas_preference *cublasLtMatmulPreference_t;

typedef struct {
    uint64_t data[8];
} cublasLtMatmulAlgo_t;

typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    cublasStatus_t state;
    float wavesCount;
    int reserved[4];
} cublasLtMatmulHeuristicResult_t;

#define LEHR_CUBLAS_CONSTANTS(X)                                                                                       \
    X(CUBLAS_STATUS_SUCCESS, 0)                                                                                        \
    X(CUBLAS_STATUS_NOT_SUPPORTED, 15)                                                                                 \
    X(CUBLAS_OP_N, 0)                                                                                                  \
    X(CUBLAS_OP_T, 1)                                                                                                  \
    X(CUBLAS_COMPUTE_32F, 68)                                                                                          \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                                                \
    X(CUDA_R_32F, 0)                                                                                                   \
    X(CUDA_R_16F, 2)                                                                                                   \
    X(CUDA_R_16BF, 14)                                                                                                 \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                                                  \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                                                  \
    X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                                                       \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                                     \
    X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                                                   \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                                                   \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                                                   \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                                                   \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

#define LEHR_CONSTANT(name, value) LEHR_##name = (value),
enum { LEHR_CUBLAS_CONSTANTS(LEHR_CONSTANT) };
#undef LEHR_CONSTANT

/* clang-format off */
#define LEHR_CUBLAS_FUNCTIONS(X)                                                                                       \
    X(create, cublasLtCreate, (cublasLtHandle_t *handle))                                                              \
    X(destroy, cublasLtDestroy, (cublasLtHandle_t handle))                                                             \
    X(create_layout, cublasLtMatrixLayoutCreate, (cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,    \
                                                  uint64_t columns, int64_t stride))                                   \
    X(destroy_layout, cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t layout))                                    \
    X(create_operation, cublasLtMatmulDescCreate, (cublasLtMatmulDesc_t *operation, cublasComputeType_t arithmetic,    \
                                                   cudaDataType scale))                                                \
    X(destroy_operation, cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t operation))                                  \
    X(set_operation, cublasLtMatmulDescSetAttribute, (cublasLtMatmulDesc_t operation,                                  \
                                                      cublasLtMatmulDescAttributes_t attribute, const void *value,     \
                                                      size_t bytes))                                                   \
    X(create_preference, cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t *preference))                     \
    X(destroy_preference, cublasLtMatmulPreferenceDestroy, (cublasLtMatmulPreference_t preference))                    \
    X(set_preference, cublasLtMatmulPreferenceSetAttribute, (cublasLtMatmulPreference_t preference,                    \
                                                             cublasLtMatmulPreferenceAttributes_t attribute,           \
                                                             const void *value, size_t bytes))                         \
    X(choose, cublasLtMatmulAlgoGetHeuristic, (cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,                \
                                               cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,                     \
                                               cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,                     \
                                               cublasLtMatmulPreference_t preference, int wanted,                      \
                                               cublasLtMatmulHeuristicResult_t *results, int *found))                  \
    X(multiply, cublasLtMatmul, (cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,           \
                                 const void *a, cublasLtMatrixLayout_t a_layout, const void *b,                        \
                                 cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,                     \
                                 cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,            \
                                 const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,       \
                                 CUstream stream))
/* clang-format on */

typedef struct {
#define LEHR_FIELD(field, name, parameters) cublasStatus_t(*field) parameters;
    LEHR_CUBLAS_FUNCTIONS(LEHR_FIELD)
#undef LEHR_FIELD
    cublasLtHandle_t handle; /* NULL until it is open */
} lehr_cublas;

/* Every product gets the same workspace, so that its algorithm depends only on its sizes. */
enum { LEHR_CUBLAS_WORKSPACE_BYTES = 32 << 20 };

/* A matrix in column-major order. Its address and its stride are multiples of 16 bytes. */
typedef struct {
    lehr_dtype dtype;
    int64_t rows, columns, stride;
    bool is_transposed; /* before it is multiplied */
} lehr_cublas_matrix;

/* matrix[2] = matrix[0] * matrix[1], with sums in f32. */
typedef struct {
    lehr_cublas_matrix matrix[3];
    bool uses_tf32;
    bool has_algorithm;
    cublasLtMatmulAlgo_t algorithm;
} lehr_cublas_product;

/* Finds the library for that major version of CUDA, and makes a handle for the current context. It stays loaded. */
bool lehr_open_cublas(lehr_cublas *cublas, int major);
void lehr_close_cublas(const lehr_cublas *cublas);
/* Queues the product, for which it chooses an algorithm the first time. The workspace is aligned to 256 bytes. */
cublasStatus_t lehr_cublas_multiply(const lehr_cublas *cublas, lehr_cublas_product *product, char *const addresses[3],
                                    char *workspace, CUstream stream);

#endif
