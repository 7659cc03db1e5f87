/* What every part of the simulator uses: the driver's result codes, messages, memory and growing arrays. */
#ifndef GPU_SIM_BASE_H
#define GPU_SIM_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_RESULTS(X)                                                                                                 \
    X(CUDA_SUCCESS, 0, "no error")                                                                                     \
    X(CUDA_ERROR_INVALID_VALUE, 1, "invalid argument")                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory")                                                                    \
    X(CUDA_ERROR_NOT_INITIALIZED, 3, "initialization error")                                                           \
    X(CUDA_ERROR_NO_DEVICE, 100, "no CUDA-capable device is detected")                                                 \
    X(CUDA_ERROR_INVALID_DEVICE, 101, "invalid device ordinal")                                                        \
    X(CUDA_ERROR_INVALID_CONTEXT, 201, "invalid device context")                                                       \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209, "no kernel image is available for execution on the device")                   \
    X(CUDA_ERROR_INVALID_PTX, 218, "a PTX JIT compilation failed")                                                     \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222, "the provided PTX was compiled with an unsupported toolchain")          \
    X(CUDA_ERROR_INVALID_HANDLE, 400, "invalid resource handle")                                                       \
    X(CUDA_ERROR_NOT_FOUND, 500, "named symbol not found")                                                             \
    X(CUDA_ERROR_NOT_READY, 600, "device not ready")                                                                   \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                                     \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715, "an illegal instruction was encountered")                                   \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716, "misaligned address")                                                        \
    X(CUDA_ERROR_LAUNCH_FAILED, 719, "unspecified launch failure")                                                     \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "operation not permitted when stream is capturing")                  \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901, "operation failed due to a previous error during capture")           \
    X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903, "the capture was not initiated in this stream")

#define SIM_ENUMERATOR(name, code, text) name = code,
typedef enum { SIM_RESULTS(SIM_ENUMERATOR) } CUresult;

#define SIM_PRINTF(position) __attribute__((format(printf, position, position + 1)))
#define SIM_COUNT(array) (sizeof(array) / sizeof *(array))
#define SIM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SIM_MAX(a, b) ((a) > (b) ? (a) : (b))

enum { SIM_MESSAGE_SIZE = 640 };

/* Prints one line on standard error, and returns `result`. */
CUresult sim_report(CUresult result, const char *format, ...) SIM_PRINTF(2);

/* These end the process if the host has no memory left, since no test could go on. */
void *sim_allocate(size_t size);         /* zeroed */
void *sim_allocate_aligned(size_t size); /* to a cache line, and not zeroed */
void *sim_duplicate(const void *bytes, size_t size);
void *sim_grow(void *items, size_t count, size_t *capacity, size_t item_size);

#define SIM_ARRAY(type)                                                                                                \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

/* The place of a new last item. */
#define SIM_APPEND(array)                                                                                              \
    (*((array).items = sim_grow((array).items, (array).count, &(array).capacity, sizeof *(array).items),               \
       &(array).items[(array).count++]))

static inline uint64_t sim_round_up(uint64_t n, uint64_t step) { return (n + step - 1) / step * step; }

double sim_seconds(void);

#endif
