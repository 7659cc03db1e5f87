#include "backend/cuda/cublas.h"

#include "backend/cuda/libraries.h"
#include "base/arena.h"

enum { A, B, D, MATRICES };

static const lehr_library_function functions[] = {
#define ROW(field, name, parameters) {#name, offsetof(lehr_cublas, field)},
    LEHR_CUBLAS_FUNCTIONS(ROW)
#undef ROW
};

bool lehr_open_cublas(lehr_cublas *cublas, int major) {
    void *library = lehr_open_nvidia_library("libcublasLt", major);
    cublasLtHandle_t handle = NULL;
    if (!library || lehr_find_functions(cublas, library, functions, LEHR_LENGTH(functions)) ||
        cublas->create(&handle) != LEHR_CUBLAS_STATUS_SUCCESS)
        return false;
    cublas->handle = handle;
    return true;
}

void lehr_close_cublas(const lehr_cublas *cublas) {
    if (cublas->handle)
        (void)cublas->destroy(cublas->handle);
}

/* What the library is told of one product. */
typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout[MATRICES];
    cublasLtMatmulPreference_t preference;
} descriptors;

static cudaDataType type_of(lehr_dtype dtype) {
    return dtype == LEHR_BF16 ? LEHR_CUDA_R_16BF : dtype == LEHR_F16 ? LEHR_CUDA_R_16F : LEHR_CUDA_R_32F;
}

static cublasStatus_t describe(const lehr_cublas *cublas, const lehr_cublas_product *product, descriptors *d) {
    static const cublasLtMatmulDescAttributes_t transposes[] = {LEHR_CUBLASLT_MATMUL_DESC_TRANSA,
                                                                LEHR_CUBLASLT_MATMUL_DESC_TRANSB};
    cublasStatus_t status = cublas->create_operation(
        &d->operation, product->uses_tf32 ? LEHR_CUBLAS_COMPUTE_32F_FAST_TF32 : LEHR_CUBLAS_COMPUTE_32F,
        LEHR_CUDA_R_32F);
    for (int i = 0; !status && i < MATRICES; i++) {
        const lehr_cublas_matrix *m = &product->matrix[i];
        const int32_t op = m->is_transposed ? LEHR_CUBLAS_OP_T : LEHR_CUBLAS_OP_N;
        status =
            cublas->create_layout(&d->layout[i], type_of(m->dtype), (uint64_t)m->rows, (uint64_t)m->columns, m->stride);
        if (!status && i != D)
            status = cublas->set_operation(d->operation, transposes[i], &op, sizeof op);
    }
    return status;
}

/* It takes the heuristic's first answer, since a choice by timing would change the bits from run to run. A split sum
 * must keep its parts in f32. */
static cublasStatus_t choose_algorithm(const lehr_cublas *cublas, lehr_cublas_product *product, descriptors *d) {
    enum { ALIGNMENT = 16 };
    static const uint64_t workspace_bytes = LEHR_CUBLAS_WORKSPACE_BYTES;
    static const uint32_t wishes[][2] = {
        {LEHR_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, LEHR_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {LEHR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, ALIGNMENT},
        {LEHR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, ALIGNMENT},
        {LEHR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, ALIGNMENT},
        {LEHR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, ALIGNMENT},
    };
    cublasStatus_t status = cublas->create_preference(&d->preference);
    if (!status)
        status = cublas->set_preference(d->preference, LEHR_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes,
                                        sizeof workspace_bytes);
    for (int i = 0; !status && i < LEHR_LENGTH(wishes); i++)
        status = cublas->set_preference(d->preference, wishes[i][0], &wishes[i][1], sizeof(uint32_t));
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    if (!status)
        status = cublas->choose(cublas->handle, d->operation, d->layout[A], d->layout[B], d->layout[D], d->layout[D],
                                d->preference, 1, &best, &found);
    if (!status)
        status = found > 0 ? best.state : LEHR_CUBLAS_STATUS_NOT_SUPPORTED;
    product->algorithm = best.algo;
    product->has_algorithm = !status;
    return status;
}

cublasStatus_t lehr_cublas_multiply(const lehr_cublas *cublas, lehr_cublas_product *product, char *const addresses[3],
                                    char *workspace, CUstream stream) {
    static const float one = 1, zero = 0;
    descriptors d = {0};
    cublasStatus_t status = describe(cublas, product, &d);
    if (!status && !product->has_algorithm)
        status = choose_algorithm(cublas, product, &d);
    if (!status)
        status = cublas->multiply(cublas->handle, d.operation, &one, addresses[A], d.layout[A], addresses[B],
                                  d.layout[B], &zero, addresses[D], d.layout[D], addresses[D], d.layout[D],
                                  &product->algorithm, workspace, LEHR_CUBLAS_WORKSPACE_BYTES, stream);
    if (d.preference)
        (void)cublas->destroy_preference(d.preference);
    for (int i = 0; i < MATRICES && d.layout[i]; i++)
        (void)cublas->destroy_layout(d.layout[i]);
    if (d.operation)
        (void)cublas->destroy_operation(d.operation);
    return status;
}
