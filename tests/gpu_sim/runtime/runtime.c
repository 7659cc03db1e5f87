/* Preloaded, this gives PyTorch CUDA tensors, streams and its caching allocator on the simulator. It launches none of
 * PyTorch's kernels; tests/python/kernels_on_cpu.py stands in for those. */
#include <dlfcn.h>

#include "driver/driver.h"
#include "runtime/api.h"

enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76, MULTIPROCESSORS = 132, WARP_SIZE = 32 };

CUresult cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }
CUresult cudaGetLastError(void) { return CUDA_SUCCESS; }

static CUresult absent_function(void) { return CUDA_ERROR_NOT_FOUND; }

/* PyTorch asks for many at once, and calls few. */
CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags,
                                          int *status) {
    (void)version;
    (void)flags;
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function)
        *(CUresult(**)(void))function = absent_function;
    *status = 0;
    return CUDA_SUCCESS;
}

/* Devices */

CUresult cudaGetDeviceCount(int *count) {
    SIM_TRY(cuInit(0));
    return cuDeviceGetCount(count);
}

CUresult cudaGetDeviceProperties(cuda_properties *properties, int device) {
    *properties = (cuda_properties){.warp_size = WARP_SIZE, .multiprocessors = MULTIPROCESSORS};
    SIM_TRY(cuDeviceGetName(properties->name, sizeof properties->name, device));
    SIM_TRY(cuDeviceTotalMem_v2(&properties->bytes, device));
    SIM_TRY(cuDeviceGetAttribute(&properties->major, COMPUTE_CAPABILITY_MAJOR, device));
    return cuDeviceGetAttribute(&properties->minor, COMPUTE_CAPABILITY_MINOR, device);
}

/* As in the real runtime, the current device is that of the driver's current context. */
CUresult cudaGetDevice(int *device) {
    CUcontext context;
    SIM_TRY(cuInit(0));
    SIM_TRY(cuCtxGetCurrent(&context));
    *device = 0;
    return context ? cuCtxGetDevice(device) : CUDA_SUCCESS;
}

CUresult cudaSetDevice(int device) {
    CUcontext context;
    SIM_TRY(cuInit(0));
    SIM_TRY(cuDevicePrimaryCtxRetain(&context, device));
    return cuCtxSetCurrent(context);
}

/* A thread with no context gets the first device's. */
static CUresult enter(void) {
    CUcontext context = NULL;
    return cuCtxGetCurrent(&context) == CUDA_SUCCESS && context ? CUDA_SUCCESS : cudaSetDevice(0);
}

#define ENTERED(call) (enter() == CUDA_SUCCESS ? (call) : CUDA_ERROR_NO_DEVICE)

CUresult cudaDeviceSynchronize(void) { return ENTERED(cuCtxSynchronize()); }

/* Memory */

CUresult cudaMemGetInfo(size_t *available, size_t *total) { return ENTERED(cuMemGetInfo_v2(available, total)); }

/* PyTorch's stand-in kernels download whole storages, so a block starts out written: with NaNs. */
CUresult cudaMalloc(CUdeviceptr *address, size_t size) {
    SIM_TRY(ENTERED(cuMemAlloc_v2(address, size)));
    SIM_TRY(cuMemsetD8Async(*address, UINT8_MAX, size, NULL));
    return cuStreamSynchronize(NULL);
}

CUresult cudaFree(CUdeviceptr address) { return ENTERED(cuMemFree_v2(address)); }

CUresult cudaHostAlloc(void **memory, size_t size, unsigned flags) {
    return ENTERED(cuMemHostAlloc(memory, size, flags));
}

CUresult cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, CUstream stream) {
    SIM_TRY(enter());
    return kind == cudaMemcpyHostToDevice   ? cuMemcpyHtoDAsync_v2((uintptr_t)to, from, size, stream)
           : kind == cudaMemcpyDeviceToHost ? cuMemcpyDtoHAsync_v2(to, (uintptr_t)from, size, stream)
                                            : cuMemcpyDtoDAsync_v2((uintptr_t)to, (uintptr_t)from, size, stream);
}

/* Streams, of which PyTorch captures none */

CUresult cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = *greatest = 0;
    return CUDA_SUCCESS;
}

CUresult cudaStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    (void)priority;
    return ENTERED(cuStreamCreate(stream, flags));
}

CUresult cudaStreamSynchronize(CUstream stream) { return ENTERED(cuStreamSynchronize(stream)); }

CUresult cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return ENTERED(cuStreamWaitEvent(stream, event, flags));
}

CUresult cudaStreamIsCapturing(CUstream stream, int *status) {
    (void)stream;
    *status = 0;
    return CUDA_SUCCESS;
}

CUresult cudaStreamGetCaptureInfo(CUstream stream, int *status, ...) { return cudaStreamIsCapturing(stream, status); }

CUresult cudaThreadExchangeStreamCaptureMode(const int *mode) {
    (void)mode;
    return CUDA_SUCCESS;
}

/* Events */

CUresult cudaEventCreateWithFlags(CUevent *event, unsigned flags) { return ENTERED(cuEventCreate(event, flags)); }
CUresult cudaEventRecord(CUevent event, CUstream stream) { return ENTERED(cuEventRecord(event, stream)); }
CUresult cudaEventQuery(CUevent event) { return ENTERED(cuEventQuery(event)); }
CUresult cudaEventDestroy(CUevent event) { return cuEventDestroy_v2(event); }

CUresult cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : cudaEventRecord(event, stream);
}
