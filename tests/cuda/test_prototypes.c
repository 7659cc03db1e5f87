/* What the backend restates of the driver's and NVRTC's headers is what they say. */
#include <string.h>

#include "support/scratch.h"

/* The backend's types get other names here, so that they can stand beside the real ones. Nothing converts between the
 * two, so the checks below pass only for types that C calls compatible. */
#define CUresult restated_result
#define CUdevice_attribute restated_device_attribute
#define CUfunction_attribute restated_function_attribute
#define nvrtcResult restated_nvrtc_result
#include "backend/cuda/driver.h"
#include "backend/cuda/nvrtc.h"
#undef CUresult
#undef CUdevice_attribute
#undef CUfunction_attribute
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_headers_agree), cmocka_unit_test(nccl_s_header_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
