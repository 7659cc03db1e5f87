/* Running on the GPU's simulator, which docs/gpu-simulator.md describes. */
#ifndef LEHR_TESTS_GPU_SIM_H
#define LEHR_TESTS_GPU_SIM_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu_sim/driver/counters.h"

#define GPU_SIM_FOLDER LEHR_BUILD_DIR "/gpu-sim"

/* Makes the simulator the driver of this process and its children. With LEHR_TEST_REAL_GPU set, they keep the
 * machine's. */
static inline void use_gpu_sim(void) {
    static void *library;
    const char *folders = getenv("LD_LIBRARY_PATH");
    char *joined;
    if (library || getenv("LEHR_TEST_REAL_GPU"))
        return;
    library = dlopen(GPU_SIM_FOLDER "/libcuda.so.1", RTLD_NOW);
    if (!library || !dlopen(GPU_SIM_FOLDER "/libnccl.so.2", RTLD_NOW) ||
        !dlopen(GPU_SIM_FOLDER "/libcublasLt.so.13", RTLD_NOW) ||
        asprintf(&joined, GPU_SIM_FOLDER "%s%s", folders ? ":" : "", folders ? folders : "") < 0) {
        (void)fprintf(stderr, "cannot load the GPU's simulator from %s; build the target gpu_sim\n", GPU_SIM_FOLDER);
        exit(1);
    }
    setenv("LD_LIBRARY_PATH", joined, 1);
    free(joined);
}

/* The simulator's counters, which go on counting, or NULL if the driver is a real one. */
static inline const gpu_sim_counters *gpu_sim_counters_now(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return library ? dlsym(library, "gpu_sim_counts") : NULL;
}

#endif
