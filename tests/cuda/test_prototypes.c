/* What the backend restates of NVIDIA's headers is what they say. */
#include <string.h>

#include "support/scratch.h"

/* The backend's types get other names here, so that they can stand beside the real ones. Nothing converts between the
 * two, so the checks below pass only for types that C calls compatible. */
#define CUresult restated_result
#define CUdevice_attribute restated_device_attribute
#define CUfunction_attribute restated_function_attribute
#define CUstreamCaptureMode restated_capture_mode
#define nvrtcResult restated_nvrtc_result
#include "backend/cuda/driver.h"
#include "backend/cuda/nvrtc.h"
#undef CUresult
#undef CUdevice_attribute
#undef CUfunction_attribute
#undef CUstreamCaptureMode
#undef nvrtcResult

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#define EXPANDED(name) #name

/* cuda.h has a macro that leads from an outdated function's name to the newest one's. Only the timer's old version is
 * meant, since drivers for CUDA 12.0 have no other. */
#define CHECK_FUNCTION(table, field, name, text)                                                                       \
    if (!__builtin_types_compatible_p(__typeof__(((table *)0)->field), __typeof__(&name)))                             \
        fail_msg("%s has another type", text);                                                                         \
    if (strcmp(text, EXPANDED(name)) != 0 && strcmp(text, "cuEventElapsedTime") != 0)                                  \
        fail_msg("%s is outdated by %s", text, EXPANDED(name));
#define CHECK_DRIVER(field, name, parameters) CHECK_FUNCTION(lehr_driver, field, name, #name)
#define CHECK_NVRTC(field, name, parameters) CHECK_FUNCTION(lehr_nvrtc, field, name, #name)
#define CHECK_CONSTANT(name, value) assert_int_equal(name, LEHR_##name);

static void the_headers_agree(void **state) {
    (void)state;
    LEHR_DRIVER_FUNCTIONS(CHECK_DRIVER)
    LEHR_NVRTC_FUNCTIONS(CHECK_NVRTC)
    LEHR_DRIVER_CONSTANTS(CHECK_CONSTANT)
}
#else
static void the_headers_agree(void **state) {
    (void)state;
    skip(); /* they come with a CUDA toolkit */
}
#endif

#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include <nccl.h>

#define ncclResult_t restated_nccl_result
#define ncclDataType_t restated_nccl_type
#include "backend/cuda/nccl.h"
#undef ncclResult_t
#undef ncclDataType_t

#define CHECK_NCCL(field, name, parameters) CHECK_FUNCTION(lehr_nccl, field, name, #name)

static void nccl_s_header_agrees(void **state) {
    (void)state;
    LEHR_NCCL_FUNCTIONS(CHECK_NCCL)
    CHECK_NCCL(error_string, ncclGetErrorString, ())
    assert_int_equal(NCCL_UNIQUE_ID_BYTES, LEHR_NCCL_ID_BYTES);
    assert_int_equal(ncclSuccess, LEHR_NCCL_SUCCESS);
    assert_int_equal(ncclUint8, LEHR_NCCL_UINT8);
}
#else
static void nccl_s_header_agrees(void **state) {
    (void)state;
    skip();
}
#endif

#if __has_include(<cublasLt.h>) && __has_include(<cuda_runtime.h>)
#include <cublasLt.h>

#define cublasStatus_t restated_status
#define cublasComputeType_t restated_arithmetic
#define cudaDataType restated_type
#define cublasLtMatmulDescAttributes_t restated_operation_attribute
#define cublasLtMatmulPreferenceAttributes_t restated_preference_attribute
#define cublasLtMatrixLayout_t restated_layout
#define cublasLtMatmulDesc_t restated_operation
#define cublasLtMatmulPreference_t restated_preference
#define cublasLtMatmulAlgo_t restated_algorithm
#define cublasLtMatmulHeuristicResult_t restated_choice
#include "backend/cuda/cublas.h"
#undef cublasStatus_t
#undef cublasComputeType_t
#undef cudaDataType
#undef cublasLtMatmulDescAttributes_t
#undef cublasLtMatmulPreferenceAttributes_t
#undef cublasLtMatrixLayout_t
#undef cublasLtMatmulDesc_t
#undef cublasLtMatmulPreference_t
#undef cublasLtMatmulAlgo_t
#undef cublasLtMatmulHeuristicResult_t

/* Its structs have no tags to restate. So the table is declared again with the real types, which are then compared. */
typedef struct {
#define FIELD(field, name, parameters) cublasStatus_t(*field) parameters;
    LEHR_CUBLAS_FUNCTIONS(FIELD)
} cublas_with_real_types;

#define CHECK_CUBLAS(field, name, parameters) CHECK_FUNCTION(cublas_with_real_types, field, name, #name)
#define CHECK_ENUM(restated, type) assert_true(__builtin_types_compatible_p(restated, type));
#define CHECK_OFFSET(field)                                                                                            \
    assert_int_equal(offsetof(restated_choice, field), offsetof(cublasLtMatmulHeuristicResult_t, field));

static void cublas_s_header_agrees(void **state) {
    (void)state;
    LEHR_CUBLAS_FUNCTIONS(CHECK_CUBLAS)
    LEHR_CUBLAS_CONSTANTS(CHECK_CONSTANT)
    CHECK_ENUM(restated_status, cublasStatus_t)
    CHECK_ENUM(restated_arithmetic, cublasComputeType_t)
    CHECK_ENUM(restated_type, cudaDataType)
    CHECK_ENUM(restated_operation_attribute, cublasLtMatmulDescAttributes_t)
    CHECK_ENUM(restated_preference_attribute, cublasLtMatmulPreferenceAttributes_t)
    CHECK_OFFSET(algo)
    CHECK_OFFSET(state)
    assert_int_equal(sizeof(restated_algorithm), sizeof(cublasLtMatmulAlgo_t));
    assert_int_equal(sizeof(restated_choice), sizeof(cublasLtMatmulHeuristicResult_t));
}
#else
static void cublas_s_header_agrees(void **state) {
    (void)state;
    skip();
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_headers_agree), cmocka_unit_test(nccl_s_header_agrees),
                                       cmocka_unit_test(cublas_s_header_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
