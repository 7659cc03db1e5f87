/* For the simulator's own tests, which link it and call the driver's API directly. */
#ifndef GPU_SIM_HARNESS_H
#define GPU_SIM_HARNESS_H

#include "support/scratch.h"

#include "driver/api.h"

#define assert_ok(call) assert_int_equal(call, CUDA_SUCCESS)

/* Starts the driver with the environment as it is now, and makes the first device current. */
void start_driver(void);

/* Compiles CUDA C for sm_80, and gives its PTX or its CUBIN. The test fails if there is no NVRTC. */
const char *compile_cuda(scratch *s, const char *source, bool as_cubin);
CUmodule load_module(const char *ptx);
CUfunction kernel_of(CUmodule module, const char *name);

/* A copy of `bytes` in device memory, or unwritten memory if that is null. */
CUdeviceptr on_device(const void *bytes, size_t size);

/* Launches a kernel whose parameters are two pointers. */
CUresult launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream, CUdeviceptr a, CUdeviceptr b);

typedef struct {
    CUresult result;
    int signal;
    const char *message; /* all of standard error */
} outcome;

/* Runs an action in a child process, since a fault ruins the driver for good. The action must not assert. */
outcome in_child(scratch *s, CUresult (*action)(const void *argument), const void *argument);

#endif
