/* What lehr has for each instruction set. The files of simd/ are built once for each. */
#ifndef LEHR_BACKEND_CPU_ISA_H
#define LEHR_BACKEND_CPU_ISA_H

#include "backend/cpu/prelude.h"
#include "base/log.h"
#include "kernel/routine.h"

/* Places in two arrays that go together. */
typedef struct {
    int64_t first, second;
} lehr_offsets;

/* c[row, :] = (or +=) the sum over runs and steps of a[row + run + step] * b[run + step, :]
 * The elements of a and b are words: floats, or pairs of bf16 that each add two products. */
typedef struct {
    const float *a, *b;
    float *c;
    const lehr_offsets *rows; /* in a and c */
    const lehr_offsets *runs; /* in a and b */
    int64_t row_count, run_count;
    int64_t steps, a_step, b_step; /* within a run */
    int64_t panels, b_panel_stride;
    int vectors; /* across a panel */
    int missing; /* columns of the last panel that c has no room for; 0 if it accumulates */
    bool accumulates, pairs;
    float *spare;    /* for a panel's columns */
    float *packed_a; /* room for all terms of whole tiles of rows, or NULL to read A in place */
} lehr_tiles;

enum {
    LEHR_MAX_TILE_ROWS = 8,
    LEHR_MAX_VECTORS = 4,
    LEHR_DOT_TERMS = 1024, /* the most in one call of multiply_by_dots */
    LEHR_FAR_STEP = 128,   /* a step this long meets few cache sets, and no prefetcher follows it */
};

/* How the elements of an operand become words. Zeroed, it takes f32 as it is. */
typedef struct {
    lehr_dtype stored, factor; /* an element is rounded to `factor`, if that is narrower */
    bool pairs;                /* a word holds two bf16: an element, and the one `partner` elements further on */
    bool lacks_partner;        /* 0 stands for the second */
    int64_t partner;
} lehr_reading;

static inline bool lehr_converts(const lehr_reading *r) { return r->stored != LEHR_F32 || r->factor != LEHR_F32; }
static inline int64_t lehr_stored_bytes(const lehr_reading *r) { return r->stored == LEHR_F32 ? 4 : 2; }

/* A matrix whose columns lie along its memory. */
typedef struct {
    const void *start;
    int64_t count, stride;
    lehr_reading reading;
} lehr_columns;

/* Copies `steps` rows of `columns` words into panels of `width`. The last is filled up with zeros. The strides of the
 * source count its elements. */
typedef struct {
    const void *from;
    float *to;
    int64_t steps, step_stride, columns, column_stride, width, to_stride, panel_stride;
    lehr_reading reading;
} lehr_packing;

typedef struct {
    const char *name;
    int lanes;
    bool multiplies_pairs;
    int (*choose_vectors)(int64_t columns); /* across the panels of a matrix that wide */
    void (*multiply)(const lehr_tiles *tiles);
    /* The same for one run, where a has a step of 1, and b is as it was given. */
    void (*multiply_by_dots)(const lehr_tiles *tiles, const lehr_columns *b);
    void (*pack)(const lehr_packing *packing);
    void (*add)(float *total, const float *part, int64_t count);
    double (*spin)(int64_t rounds); /* does nothing but multiply-adds, and returns their FLOPs */
    const lehr_routine *attention, *attention_backward, *grouped_matmul, *recurrence;
    const struct lehr_winograd_tasks *winograd;
    const lehr_math *math;
    const char *const *flags; /* for the C compiler; ends with NULL */
} lehr_isa;

/* The best that the processor has, or the one that LEHR_ISA names if it has that. */
const lehr_isa *lehr_choose_isa(const lehr_logger *logger);

#endif
