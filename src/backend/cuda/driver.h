/* NVIDIA's driver, loaded at run time. Its types are restated here, so that lehr builds with no CUDA header;
 * tests/cuda/test_prototypes.c checks them against cuda.h. */
#ifndef LEHR_BACKEND_CUDA_DRIVER_H
#define LEHR_BACKEND_CUDA_DRIVER_H

#include "base/error.h"

typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
#ifndef CU_UUID_HAS_BEEN_DEFINED
#define CU_UUID_HAS_BEEN_DEFINED
typedef struct CUuuid_st {
    char bytes[16];
} CUuuid;
#endif

#define LEHR_DRIVER_CONSTANTS(X)                                                                                       \
    X(CUDA_SUCCESS, 0)                                                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                     \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                                     \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                                       \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                                                         \
    X(CUDA_ERROR_NOT_READY, 600)                                                                                       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                                \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                                              \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                                       \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                                          \
    X(CU_EVENT_DISABLE_TIMING, 2)

#define LEHR_CONSTANT(name, value) LEHR_##name = (value),
enum { LEHR_DRIVER_CONSTANTS(LEHR_CONSTANT) };
#undef LEHR_CONSTANT

/* A plain name would give a function's oldest version, so each is loaded by its versioned name. */
/* clang-format off */
#define LEHR_DRIVER_FUNCTIONS(X)                                                                                       \
    X(init, cuInit, (unsigned flags))                                                                                  \
    X(version, cuDriverGetVersion, (int *version))                                                                     \
    X(error_string, cuGetErrorString, (CUresult error, const char **text))                                             \
    X(device_count, cuDeviceGetCount, (int *count))                                                                    \
    X(get_device, cuDeviceGet, (CUdevice *device, int index))                                                          \
    X(device_name, cuDeviceGetName, (char *name, int bytes, CUdevice device))                                          \
    X(device_uuid, cuDeviceGetUuid_v2, (CUuuid *uuid, CUdevice device))                                                \
    X(device_attribute, cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device))             \
    X(retain_context, cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device))                                 \
    X(release_context, cuDevicePrimaryCtxRelease_v2, (CUdevice device))                                                \
    X(set_context, cuCtxSetCurrent, (CUcontext context))                                                               \
    X(memory_info, cuMemGetInfo_v2, (size_t *unused, size_t *total))                                                   \
    X(allocate, cuMemAlloc_v2, (CUdeviceptr *block, size_t bytes))                                                     \
    X(release, cuMemFree_v2, (CUdeviceptr block))                                                                      \
    X(allocate_pinned, cuMemHostAlloc, (void **block, size_t bytes, unsigned flags))                                   \
    X(release_pinned, cuMemFreeHost, (void *block))                                                                    \
    X(upload, cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream))                 \
    X(download, cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t bytes, CUstream stream))                     \
    X(copy, cuMemcpyDtoDAsync_v2, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream))                   \
    X(fill, cuMemsetD8Async, (CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream))                      \
    X(create_stream, cuStreamCreate, (CUstream *stream, unsigned flags))                                               \
    X(destroy_stream, cuStreamDestroy_v2, (CUstream stream))                                                           \
    X(wait_for_stream, cuStreamSynchronize, (CUstream stream))                                                         \
    X(query_stream, cuStreamQuery, (CUstream stream))                                                                  \
    X(order_after_event, cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags))                          \
    X(create_event, cuEventCreate, (CUevent *event, unsigned flags))                                                   \
    X(destroy_event, cuEventDestroy_v2, (CUevent event))                                                               \
    X(record_event, cuEventRecord, (CUevent event, CUstream stream))                                                   \
    X(wait_for_event, cuEventSynchronize, (CUevent event))                                                             \
    X(elapsed_time, cuEventElapsedTime, (float *milliseconds, CUevent start, CUevent end))                             \
    X(load_module, cuModuleLoadData, (CUmodule *module, const void *image))                                            \
    X(unload_module, cuModuleUnload, (CUmodule module))                                                                \
    X(get_function, cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name))                    \
    X(set_function_attribute, cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value))    \
    X(begin_capture, cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode))                             \
    X(end_capture, cuStreamEndCapture, (CUstream stream, CUgraph *graph))                                              \
    X(destroy_graph, cuGraphDestroy, (CUgraph graph))                                                                  \
    X(instantiate, cuGraphInstantiateWithFlags, (CUgraphExec *executable, CUgraph graph, unsigned long long flags))    \
    X(destroy_executable, cuGraphExecDestroy, (CUgraphExec executable))                                                \
    X(launch_graph, cuGraphLaunch, (CUgraphExec executable, CUstream stream))                                          \
    X(launch, cuLaunchKernel, (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,                 \
                               unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,            \
                               CUstream stream, void **arguments, void **extra))
/* clang-format on */

typedef struct {
#define LEHR_FIELD(field, name, parameters) CUresult(*field) parameters;
    LEHR_DRIVER_FUNCTIONS(LEHR_FIELD)
#undef LEHR_FIELD
    int cuda_version; /* the newest that it runs, as in 12060 for 12.6 */
    int gpus;
} lehr_driver;

/* Loads and starts a driver that is new enough, and has a GPU. It stays loaded. */
bool lehr_load_driver(lehr_driver *driver, lehr_error *error);
/* "an illegal memory access was encountered" */
const char *lehr_driver_error_text(const lehr_driver *driver, CUresult result);

#endif
