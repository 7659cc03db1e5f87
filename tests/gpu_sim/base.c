#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

CUresult sim_report(CUresult result, const char *format, ...) {
    char message[SIM_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "gpu-sim: %s\n", message);
    return result;
}

static void *required(void *memory) {
    if (!memory) {
        sim_report(CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left for the simulator");
        abort();
    }
    return memory;
}

void *sim_allocate(size_t size) { return required(calloc(1, size + 1)); }
void *sim_allocate_aligned(size_t size) { return required(aligned_alloc(64, sim_round_up(size + 1, 64))); }
void *sim_duplicate(const void *bytes, size_t size) { return memcpy(required(malloc(size + 1)), bytes, size); }

void *sim_grow(void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = 2 * count + 8;
    return required(realloc(items, *capacity * item_size));
}

double sim_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
