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

/* c[row, :] = (or +=) the sum over runs and steps of a[row + run + step] * b[run + step, :] */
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
    bool accumulates;
    float *spare;    /* for a panel's columns */
    float *packed_a; /* room for all terms of whole tiles of rows, or NULL to read A in place */
} lehr_tiles;

enum {
    LEHR_MAX_TILE_ROWS = 8,
    LEHR_MAX_VECTORS = 4,
    LEHR_FAR_STEP = 128, /* a step this long meets few cache sets, and no prefetcher follows it */
};

/* Copies `steps` rows of `columns` elements into panels of `width`. The last is filled up with zeros. */
typedef struct {
    const float *from;
    float *to;
    int64_t steps, step_stride, columns, column_stride, width, to_stride, panel_stride;
} lehr_packing;

typedef struct {
    const char *name;
    int lanes;
    int (*choose_vectors)(int64_t columns); /* across the panels of a matrix that wide */
    void (*multiply)(const lehr_tiles *tiles);
    /* The same for one run, where both a and b have a step of 1, and b has no panels. */
    void (*multiply_by_dots)(const lehr_tiles *tiles, int64_t columns, int64_t column_stride);
    void (*pack)(const lehr_packing *packing);
    void (*add)(float *total, const float *part, int64_t count);
    double (*spin)(int64_t rounds); /* does nothing but multiply-adds, and returns their FLOPs */
    const lehr_routine *attention, *attention_backward;
    const struct lehr_winograd_tasks *winograd;
    const lehr_math *math;
    const char *const *flags; /* for the C compiler; ends with NULL */
} lehr_isa;

/* The best that the processor has, or the one that LEHR_ISA names if it has that. */
const lehr_isa *lehr_choose_isa(const lehr_logger *logger);

#endif
