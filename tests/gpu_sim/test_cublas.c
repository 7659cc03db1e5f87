/* The stand-in for cuBLASLt multiplies in column-major order, and refuses what the library's manual forbids. */
#include "cublas/api.h"
#include "driver/driver.h"
#include "harness.h"

enum { WORKSPACE = 1024 };

typedef enum { NONE, ROW_MAJOR, NOT_TRANSPOSED, MISALIGNED, SMALL_WORKSPACE, NARROW_ATTRIBUTE, IN_PLACE } fault;

static const char *const messages[] = {
    [NONE] = "",
    [ROW_MAJOR] = "has the leading dimension 2",
    [NOT_TRANSPOSED] = "do not make a product",
    [MISALIGNED] = "C is not aligned to the algorithm's 256 bytes",
    [SMALL_WORKSPACE] = "needs a workspace of 1024 bytes",
    [NARROW_ATTRIBUTE] = "has 8 bytes, not 4",
    [IN_PLACE] = "overlaps another matrix",
};

static CUdeviceptr a, b, d, workspace;

static void *pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

/* D = A' B, where A is 3 x 2 and B is 3 x 1. */
static cublasStatus_t multiply(fault planted) {
    const float one = 1, zero = 0;
    const int32_t op = planted == NOT_TRANSPOSED ? CUBLAS_OP_N : CUBLAS_OP_T;
    const uint64_t bytes = WORKSPACE;
    void *result = pointer(planted == IN_PLACE ? b : planted == MISALIGNED ? d + 16 : d);
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t of_a, of_b, of_d;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
    int found;
    return cublasLtCreate(&handle) || cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) ||
           cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &op, sizeof op) ||
           cublasLtMatrixLayoutCreate(&of_a, CUDA_R_32F, 3, 2, planted == ROW_MAJOR ? 2 : 3) ||
           cublasLtMatrixLayoutCreate(&of_b, CUDA_R_32F, 3, 1, 3) ||
           cublasLtMatrixLayoutCreate(&of_d, CUDA_R_32F, 2, 1, 2) || cublasLtMatmulPreferenceCreate(&preference) ||
           cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes,
                                                planted == NARROW_ATTRIBUTE ? 4 : sizeof bytes) ||
           cublasLtMatmulAlgoGetHeuristic(handle, operation, of_a, of_b, of_d, of_d, preference, 1, &best, &found) ||
           cublasLtMatmul(handle, operation, &one, pointer(a), of_a, pointer(b), of_b, &zero, result, of_d, result,
                          of_d, &best.algo, pointer(workspace), WORKSPACE - (planted == SMALL_WORKSPACE), NULL);
}

static CUresult multiply_and_compare(const void *planted) {
    float got[2];
    if (multiply(*(const fault *)planted))
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(cuMemcpyDtoH_v2(got, d, sizeof got));
    return got[0] == 321 && got[1] == 654 ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

static void each_fault_is_named(void **state) {
    start_driver();
    a = on_device((float[]){1, 2, 3, 4, 5, 6}, 6 * sizeof(float));
    b = on_device((float[]){1, 10, 100}, 3 * sizeof(float));
    d = on_device(NULL, 64);
    workspace = on_device(NULL, WORKSPACE);
    for (fault planted = NONE; planted < SIM_COUNT(messages); planted++) {
        const outcome seen = in_child(*state, multiply_and_compare, &planted);
        assert_contains(seen.message, messages[planted]);
        assert_int_equal(seen.result, planted == NONE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_fault_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
