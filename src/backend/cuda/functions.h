/* The __global__ functions of a program, and the modules that hold their code. */
#ifndef LEHR_BACKEND_CUDA_FUNCTIONS_H
#define LEHR_BACKEND_CUDA_FUNCTIONS_H

#include "backend/cuda/image.h"

/* A function has 32-bit indices. It is built again with 64-bit ones if it ever meets sizes that need them. */
typedef enum { LEHR_NARROW, LEHR_WIDE, LEHR_INDEX_WIDTHS } lehr_index_width;

/* A kind of function. */
typedef struct {
    const char *name;
    const char *header;   /* of kernels/ */
    int per_module;       /* small functions share a module, since NVRTC has a fixed cost for each; see functions.c */
    bool needs_registers; /* so the assembler may not spill a few of them to fit more blocks */
} lehr_function_family;

typedef struct {
    const lehr_function_family *family;
    const char *text; /* its parameters and its body */
    int threads, shared_bytes;
    struct lehr_function_variant {
        bool is_wanted, is_built;
        CUfunction handle;
        lehr_kernel_resources resources;
    } variant[LEHR_INDEX_WIDTHS];
} lehr_gpu_function;

/* Initialise `gpu` and `arena`. */
typedef struct {
    lehr_gpu *gpu;
    lehr_arena *arena;
    lehr_map by_text;
    LEHR_LIST(lehr_gpu_function *) all;
    LEHR_LIST(CUmodule) modules;
} lehr_gpu_functions;

/* Returns an existing function if one has the same text. Use it within lehr_protect. */
lehr_gpu_function *lehr_add_function(lehr_gpu_functions *f, lehr_gpu_function function);
/* Compiles the variants that are wanted and not built, and loads them if there is a GPU. `description` may be NULL.
 * Never call it within lehr_protect. */
bool lehr_build_functions(lehr_gpu_functions *f, lehr_description *description);
void lehr_unload_functions(lehr_gpu_functions *f);

#endif
