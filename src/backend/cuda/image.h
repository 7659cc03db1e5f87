/* From CUDA C to machine code: from the disk cache if it is there, else through NVRTC. */
#ifndef LEHR_BACKEND_CUDA_IMAGE_H
#define LEHR_BACKEND_CUDA_IMAGE_H

#include "backend/cuda/gpu.h"

/* Initialise `source`, which may include the files of kernels/. */
typedef struct {
    const char *source;
    const char *log, *ptx, *cubin; /* the log has the assembler's figures for each kernel */
    char *memory;                  /* holds those three; the caller frees it, whatever the outcome */
} lehr_image;

/* Compiles the images in parallel. Never call it within lehr_protect. */
bool lehr_build_images(const lehr_gpu *gpu, lehr_image *images, int count);

typedef struct {
    int64_t registers, spill_bytes, shared_bytes; /* the last without what a launch adds */
} lehr_kernel_resources;

lehr_kernel_resources lehr_resources_of(const lehr_image *image, const char *kernel_name);

#endif
