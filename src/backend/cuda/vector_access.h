/* Whether a loop's threads can each take several adjacent columns, and load and store them 16 bytes at a time. */
#ifndef LEHR_BACKEND_CUDA_VECTOR_ACCESS_H
#define LEHR_BACKEND_CUDA_VECTOR_ACCESS_H

#include "backend/cuda/compile.h"

enum { LEHR_VECTOR_BYTES = 16 };

/* Whether the buffer starts at a multiple of that many bytes, up to LEHR_VECTOR_BYTES. */
bool lehr_is_aligned(const lehr_buffer *buffer, int bytes);
/* Whether the elements of each `width` columns are adjacent and aligned. */
bool lehr_lies_in_packs(const lehr_gpu_compilation *c, const lehr_buffer *buffer, lehr_size index, int width);

typedef struct {
    int width; /* 1 for the narrow path */
    /* If some arrays lie across the columns, as in a transposition, the bytes of their smallest element; else 0. A warp
     * should then take many rows of few columns. */
    int crossing_bytes;
    int cost; /* of one element */
} lehr_vector_form;

lehr_vector_form lehr_vector_form_of(const lehr_gpu_compilation *c, const lehr_kernel *k, int widest);

/* The cost of one element of the stage, or of all stages for 0. A body of up to LEHR_LIGHT_COST is memory-bound. */
int lehr_cost_of_sweep(const lehr_gpu_compilation *c, const lehr_kernel *k, int stage);
enum { LEHR_LIGHT_COST = 32 };

#endif
