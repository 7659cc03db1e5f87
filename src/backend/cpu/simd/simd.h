/* For the files that are built once for each instruction set. */
#ifndef LEHR_BACKEND_CPU_SIMD_SIMD_H
#define LEHR_BACKEND_CPU_SIMD_SIMD_H

#include "backend/cpu/isa.h"

#define LEHR_JOIN_NOW(a, b) a##_##b
#define LEHR_JOIN(a, b) LEHR_JOIN_NOW(a, b)
/* lehr_multiply becomes lehr_multiply_avx2. */
#define LEHR_FOR_ISA(name) LEHR_JOIN(name, LEHR_ISA)

/* A word is an f32, or a pair of bf16 that may start at any element of an array. */
typedef float lehr_word __attribute__((aligned(2), may_alias));
typedef float lehr_vector __attribute__((vector_size(LEHR_LANES * sizeof(float)), aligned(2), may_alias));
typedef float lehr_quad __attribute__((vector_size(4 * sizeof(float)), aligned(2), may_alias));

extern const lehr_routine LEHR_FOR_ISA(lehr_attention_forward), LEHR_FOR_ISA(lehr_attention_backward);
extern const lehr_routine LEHR_FOR_ISA(lehr_grouped_matmul_routine), LEHR_FOR_ISA(lehr_recurrence_routine);
extern const struct lehr_winograd_tasks LEHR_FOR_ISA(lehr_winograd);
int LEHR_FOR_ISA(lehr_choose_vectors)(int64_t columns);
void LEHR_FOR_ISA(lehr_multiply)(const lehr_tiles *tiles);
void LEHR_FOR_ISA(lehr_multiply_by_dots)(const lehr_tiles *tiles, const lehr_columns *b);
void LEHR_FOR_ISA(lehr_pack)(const lehr_packing *packing);
/* Fills `packed_a`, as [tile][run][step][row]. */
void LEHR_FOR_ISA(lehr_pack_rows)(const lehr_tiles *tiles, int tile_rows);
void LEHR_FOR_ISA(lehr_add_floats)(float *total, const float *part, int64_t count);
double LEHR_FOR_ISA(lehr_spin)(int64_t rounds);

#endif
