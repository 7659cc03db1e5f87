#include "backend/cuda/peak.h"

#include <math.h>

#include "backend/cuda/functions.h"
#include "backend/cuda/memory.h"
#include "base/integers.h"

enum {
    THREADS = 128,
    ROUNDS = 256,
    FLOPS_OF_ROUND = THREADS / 32 * 2 * 64 * 64 * 16,
    FLOATS_PER_BLOCK = 1 << 16,
    MOST_BLOCKS = 1 << 12, /* which read 1 GiB, far more than any cache holds */
};

/* A launch that takes this long is timed well enough. */
static const double long_enough = 0.05;

static const lehr_function_family family = {"peak", "peak.cuh", .per_module = 2};

typedef struct {
    lehr_gpu *gpu;
    lehr_gpu_functions functions;
    const lehr_gpu_function *multiply, *read;
    CUevent start, end;
} bench;

static void add_functions(void *argument) {
    bench *b = argument;
    b->multiply = lehr_add_function(
        &b->functions,
        (lehr_gpu_function){&family, "(float *memory, long long rounds) { only_multiply(memory, rounds); }\n", THREADS,
                            64 * 20 * (int)sizeof(float)});
    b->read = lehr_add_function(
        &b->functions,
        (lehr_gpu_function){&family, "(float *memory, long long count) { only_read((float4 *)memory, count); }\n",
                            THREADS});
}

/* 0 on failure. */
static double seconds_of(const bench *b, const lehr_gpu_function *f, int64_t blocks, int64_t amount) {
    lehr_gpu *gpu = b->gpu;
    const lehr_driver *driver = &gpu->driver;
    CUstream stream = gpu->work.stream;
    void *arguments[] = {&gpu->workspace, &amount};
    const char *action = "measure its peaks";
    float milliseconds;
    const bool ok = lehr_gpu_check(gpu, driver->record_event(b->start, stream), action) &&
                    lehr_gpu_check(gpu,
                                   driver->launch(f->variant[LEHR_NARROW].handle, (unsigned)blocks, 1, 1, THREADS, 1, 1,
                                                  (unsigned)f->shared_bytes, stream, arguments, NULL),
                                   action) &&
                    lehr_gpu_check(gpu, driver->record_event(b->end, stream), action) &&
                    lehr_wait_for_gpu(gpu, action) &&
                    lehr_gpu_check(gpu, driver->elapsed_time(&milliseconds, b->start, b->end), action);
    return ok ? fmax(milliseconds / 1e3, 1e-9) : 0;
}

/* Both grow their launch until it is long enough or the largest. */

static double flops_per_second(const bench *b) {
    for (int64_t blocks = 1;; blocks *= 8) {
        const double seconds = seconds_of(b, b->multiply, blocks, ROUNDS);
        if (seconds == 0 || (seconds >= long_enough && blocks > 1) || blocks == MOST_BLOCKS)
            return seconds > 0 ? (double)blocks * ROUNDS * FLOPS_OF_ROUND / seconds : 0;
    }
}

static double bytes_per_second(const bench *b) {
    lehr_gpu *gpu = b->gpu;
    const int64_t block_bytes = FLOATS_PER_BLOCK * (int64_t)sizeof(float);
    const int64_t most = lehr_bound(lehr_gpu_memory.available_bytes(&gpu->base) / 2 / block_bytes, 1, MOST_BLOCKS);
    for (int64_t blocks = 1;; blocks = lehr_min(blocks * 8, most)) {
        const int64_t bytes = blocks * block_bytes;
        if (!lehr_reserve_workspace(gpu, bytes) ||
            !lehr_gpu_check(gpu,
                            gpu->driver.fill(lehr_device_address(gpu->workspace), 0, (size_t)bytes, gpu->work.stream),
                            "clear memory"))
            return 0;
        const double seconds = seconds_of(b, b->read, blocks, blocks * FLOATS_PER_BLOCK / 4);
        if (seconds == 0 || (seconds >= long_enough && blocks > 1) || blocks == most)
            return seconds > 0 ? (double)bytes / seconds : 0;
    }
}

bool lehr_measure_gpu_peaks(lehr_device *device, lehr_peaks *peaks) {
    lehr_gpu *gpu = (lehr_gpu *)device;
    lehr_error *error = device->request.error;
    if (!gpu->context)
        return lehr_error_set(error, LEHR_ERROR_ARGUMENT, "a profile needs a GPU; leave gpu_arch out");
    lehr_arena arena = {.error = error};
    bench b = {gpu, {gpu, &arena}};
    const bool ok = lehr_protect(error, add_functions, &b) && lehr_build_functions(&b.functions, NULL) &&
                    lehr_gpu_check(gpu, gpu->driver.create_event(&b.start, 0), "make an event") &&
                    lehr_gpu_check(gpu, gpu->driver.create_event(&b.end, 0), "make an event") &&
                    (peaks->bytes_per_second = bytes_per_second(&b)) > 0 &&
                    (peaks->flops_per_second = flops_per_second(&b)) > 0;
    if (b.start)
        (void)gpu->driver.destroy_event(b.start);
    if (b.end)
        (void)gpu->driver.destroy_event(b.end);
    lehr_unload_functions(&b.functions);
    lehr_arena_release(&arena);
    return ok;
}
