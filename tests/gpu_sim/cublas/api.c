/* A stand-in for cuBLASLt that takes the worst reading of its documentation. Its algorithm needs all the workspace and
 * all the alignment that the preferences allow, and serves only the product that it was chosen for. */
#include <stdlib.h>
#include <string.h>

#include "cublas/product.h"

enum { A, B, C, D, MATRICES };
enum { WORKSPACE_ALIGNMENT = 256, DEFAULT_ALIGNMENT = 256, REDUCTION_IN_COMPUTE_TYPE = 2, ALL_REDUCTIONS = 7 };

struct sim_blas_handle {
    CUdevice device;
};

typedef struct sim_blas_preference {
    uint64_t workspace_bytes;
    uint32_t reductions, alignment[MATRICES];
} sim_blas_preference;

/* What an algorithm's bytes hold. */
typedef struct {
    uint64_t fingerprint; /* of its product */
    sim_blas_preference needs;
} algorithm;

_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm fits its descriptor");

#define REFUSE(status, ...) (sim_report(CUDA_SUCCESS, "cuBLASLt: " __VA_ARGS__), CUBLAS_STATUS_##status)
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        const cublasStatus_t status_ = (call);                                                                         \
        if (status_)                                                                                                   \
            return status_;                                                                                            \
    } while (0)

/* Handles and descriptors */

static cublasStatus_t destroy(void *object) {
    free(object);
    return object ? CUBLAS_STATUS_SUCCESS : REFUSE(INVALID_VALUE, "null cannot be destroyed");
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    CUdevice device;
    if (cuCtxGetDevice(&device))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = sim_duplicate(&(struct sim_blas_handle){device}, sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, unsigned type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
    if (type != CUDA_R_32F && type != CUDA_R_16F && type != CUDA_R_16BF)
        return REFUSE(NOT_SUPPORTED, "the stand-in does not know the type %u", type);
    if (rows == 0 || columns == 0 || columns > INT32_MAX || stride > INT32_MAX || stride < 0 || (uint64_t)stride < rows)
        return REFUSE(INVALID_VALUE, "a matrix of %zu x %zu has the leading dimension %zd", (size_t)rows,
                      (size_t)columns, (ptrdiff_t)stride);
    *layout = sim_duplicate(&(sim_blas_layout){type, rows, columns, (uint64_t)stride}, sizeof **layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, unsigned arithmetic, unsigned scale_type) {
    if ((arithmetic != CUBLAS_COMPUTE_32F && arithmetic != CUBLAS_COMPUTE_32F_FAST_TF32) || scale_type != CUDA_R_32F)
        return REFUSE(NOT_SUPPORTED, "the stand-in computes and scales only in f32");
    *operation = sim_duplicate(&(sim_blas_operation){arithmetic}, sizeof **operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    const sim_blas_preference defaults = {
        0, ALL_REDUCTIONS, {DEFAULT_ALIGNMENT, DEFAULT_ALIGNMENT, DEFAULT_ALIGNMENT, DEFAULT_ALIGNMENT}};
    *preference = sim_duplicate(&defaults, sizeof defaults);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

static cublasStatus_t set_field(void *field, size_t field_size, unsigned attribute, const void *value, size_t size) {
    if (!field)
        return REFUSE(INVALID_VALUE, "the stand-in does not know the attribute %u", attribute);
    if (size != field_size)
        return REFUSE(INVALID_VALUE, "the attribute %u has %zu bytes, not %zu", attribute, field_size, size);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, unsigned attribute, const void *value,
                                              size_t size) {
    const unsigned matrix = attribute - CUBLASLT_MATMUL_DESC_TRANSA;
    return set_field(matrix <= B ? &operation->op[matrix] : NULL, sizeof(int32_t), attribute, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference, unsigned attribute,
                                                    const void *value, size_t size) {
    const unsigned matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set_field(&preference->workspace_bytes, sizeof(uint64_t), attribute, value, size);
    uint32_t *field = attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK ? &preference->reductions
                      : matrix <= D                                           ? &preference->alignment[matrix]
                                                                              : NULL;
    return set_field(field, sizeof(uint32_t), attribute, value, size);
}

/* Products */

static cublasStatus_t check_product(cublasLtHandle_t handle, const sim_blas_product *p, const sim_blas_layout *c) {
    const sim_blas_layout *a = &p->layout[SIM_BLAS_A], *b = &p->layout[SIM_BLAS_B], *d = &p->layout[SIM_BLAS_D];
    const int32_t *op = p->operation.op;
    CUdevice device;
    if (!handle || cuCtxGetDevice(&device) || device != handle->device)
        return REFUSE(NOT_INITIALIZED, "the handle is not of the current device");
    if ((unsigned)op[0] > CUBLAS_OP_T || (unsigned)op[1] > CUBLAS_OP_T || memcmp(c, d, sizeof *c) != 0 ||
        (op[0] ? a->columns : a->rows) != d->rows || (op[1] ? b->rows : b->columns) != d->columns ||
        (op[0] ? a->rows : a->columns) != (op[1] ? b->columns : b->rows))
        return REFUSE(INVALID_VALUE, "the shapes of op(A), op(B), C and D do not make a product");
    if (a->type != b->type || (d->type != a->type && d->type != CUDA_R_32F) ||
        (p->operation.arithmetic != CUBLAS_COMPUTE_32F && a->type != CUDA_R_32F))
        return REFUSE(NOT_SUPPORTED, "the types of A, B and D do not go together with that of the arithmetic");
    return CUBLAS_STATUS_SUCCESS;
}

/* FNV-1a, of all but alpha. */
static uint64_t fingerprint_of(const sim_blas_product *p) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < offsetof(sim_blas_product, alpha); i++)
        hash = (hash ^ ((const uint8_t *)p)[i]) * 0x100000001B3;
    return hash;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found) {
    const sim_blas_product product = {{*a, *b, *d}, *operation};
    *found = 0;
    TRY(check_product(handle, &product, c));
    if (wanted <= 0)
        return REFUSE(INVALID_VALUE, "%d algorithms are asked for", wanted);
    if (d->type != CUDA_R_32F && preference->reductions & ~(uint32_t)REDUCTION_IN_COMPUTE_TYPE)
        return REFUSE(INVALID_VALUE, "the preferences allow the parts of a sum to be rounded to 16 bits");
    const algorithm chosen = {fingerprint_of(&product), *preference};
    *results = (cublasLtMatmulHeuristicResult_t){.workspaceSize = preference->workspace_bytes, .wavesCount = 1};
    memcpy(&results->algo, &chosen, sizeof chosen);
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static gpu_sim_range range_of(const void *matrix, const sim_blas_layout *m, bool is_written) {
    const uint64_t elements = (m->columns - 1) * m->stride + m->rows;
    return (gpu_sim_range){(uintptr_t)matrix, elements * sim_blas_element_bytes(m->type), is_written};
}

static cublasStatus_t check_memory(const gpu_sim_range *ranges, const void *c, const sim_blas_preference *needs) {
    const uint64_t addresses[] = {ranges[SIM_BLAS_A].address, ranges[SIM_BLAS_B].address, (uintptr_t)c,
                                  ranges[SIM_BLAS_D].address};
    for (int i = 0; i < MATRICES; i++)
        if (addresses[i] % SIM_MAX(needs->alignment[i], 1))
            return REFUSE(INVALID_VALUE, "%c is not aligned to the algorithm's %u bytes", 'A' + i, needs->alignment[i]);
    const gpu_sim_range *workspace = &ranges[SIM_BLAS_WORKSPACE];
    if (workspace->size < needs->workspace_bytes || workspace->address % WORKSPACE_ALIGNMENT)
        return REFUSE(INVALID_VALUE, "the algorithm needs a workspace of %zu bytes, aligned to %d",
                      (size_t)needs->workspace_bytes, WORKSPACE_ALIGNMENT);
    for (const gpu_sim_range *x = &ranges[SIM_BLAS_D]; x < ranges + SIM_BLAS_RANGES; x++)
        for (const gpu_sim_range *y = ranges; y < x; y++)
            if (x->address < y->address + y->size && y->address < x->address + x->size)
                return REFUSE(INVALID_VALUE, "D or the workspace overlaps another matrix");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen, void *workspace,
                              size_t workspace_bytes, CUstream stream) {
    const sim_blas_product product = {{*a_layout, *b_layout, *d_layout}, *operation, *(const float *)alpha};
    const gpu_sim_range ranges[SIM_BLAS_RANGES] = {range_of(a, a_layout, false),
                                                   range_of(b, b_layout, false),
                                                   range_of(d, d_layout, true),
                                                   {(uintptr_t)workspace, workspace_bytes, true}};
    TRY(check_product(handle, &product, c_layout));
    if (*(const float *)beta != 0 || !chosen)
        return REFUSE(NOT_SUPPORTED, "the stand-in needs an algorithm, and a beta of 0");
    algorithm own;
    memcpy(&own, chosen, sizeof own);
    if (own.fingerprint != fingerprint_of(&product))
        return REFUSE(INVALID_VALUE, "the algorithm was not chosen for this product");
    TRY(check_memory(ranges, c, &own.needs));
    return gpu_sim_queue_call(stream, sim_blas_multiply, &product, sizeof product, ranges, SIM_BLAS_RANGES)
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}
