/* The part of CUDA 13's runtime that PyTorch needs to keep tensors on a GPU. Its errors have the driver's numbers. */
#ifndef GPU_SIM_RUNTIME_API_H
#define GPU_SIM_RUNTIME_API_H

#include "driver/api.h"

/* The fields that cudaDeviceProp starts with. */
typedef struct {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t bytes, shared_bytes;
    int registers, warp_size;
    size_t pitch;
    int threads, block[3], grid[3];
    size_t constant_bytes;
    int major, minor;
    size_t texture_alignment[2];
    int multiprocessors;
} cuda_properties;

typedef enum { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice } cudaMemcpyKind;

#pragma GCC visibility push(default)

CUresult cudaDriverGetVersion(int *version);
CUresult cudaGetLastError(void);
CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags,
                                          int *status);

CUresult cudaGetDeviceCount(int *count);
CUresult cudaGetDeviceProperties(cuda_properties *properties, int device);
CUresult cudaGetDevice(int *device);
CUresult cudaSetDevice(int device);
CUresult cudaDeviceSynchronize(void);

CUresult cudaMemGetInfo(size_t *available, size_t *total);
CUresult cudaMalloc(CUdeviceptr *address, size_t size);
CUresult cudaFree(CUdeviceptr address);
CUresult cudaHostAlloc(void **memory, size_t size, unsigned flags);
CUresult cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, CUstream stream);

CUresult cudaDeviceGetStreamPriorityRange(int *least, int *greatest);
CUresult cudaStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority);
CUresult cudaStreamSynchronize(CUstream stream);
CUresult cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cudaStreamIsCapturing(CUstream stream, int *status);
CUresult cudaStreamGetCaptureInfo(CUstream stream, int *status, ...);
CUresult cudaThreadExchangeStreamCaptureMode(const int *mode);

CUresult cudaEventCreateWithFlags(CUevent *event, unsigned flags);
CUresult cudaEventRecord(CUevent event, CUstream stream);
CUresult cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags);
CUresult cudaEventQuery(CUevent event);
CUresult cudaEventDestroy(CUevent event);

#pragma GCC visibility pop

#endif
