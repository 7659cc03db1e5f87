/* Products of strided matrices of f32 on the register tile, for routines. */
#ifndef LEHR_BACKEND_CPU_SIMD_PANELS_H
#define LEHR_BACKEND_CPU_SIMD_PANELS_H

#include "backend/cpu/simd/matrix.h"
#include "base/integers.h"

enum { LEHR_MOST_MATRIX_ROWS = 96 /* of one product */ };

/* Up to `count` rows from `first` on. */
static inline lehr_matrix lehr_some_rows(lehr_matrix m, int64_t first, int64_t count) {
    return lehr_matrix_rows(m, first, lehr_min(count, m.rows - first));
}

static inline lehr_matrix lehr_some_columns(lehr_matrix m, int64_t first, int64_t count) {
    return lehr_transposed_matrix(lehr_some_rows(lehr_transposed_matrix(m), first, count));
}

/* Into panels that are `vectors` wide. */
static inline void lehr_pack_matrix(lehr_matrix b, int vectors, float *to) {
    const int64_t width = (int64_t)vectors * LEHR_LANES;
    LEHR_FOR_ISA(lehr_pack)
    (&(lehr_packing){.from = b.data,
                     .to = to,
                     .steps = b.rows,
                     .step_stride = b.row_stride,
                     .columns = b.columns,
                     .column_stride = b.column_stride,
                     .width = width,
                     .to_stride = width,
                     .panel_stride = b.rows * width});
}

/* c = (or +=) a b. The elements of c's rows are neighbours, and make whole panels if it accumulates. `room`, if it is
 * given, is for a packed copy of a. */
static inline void lehr_multiply_by_panels(lehr_matrix a, const float *b, int vectors, lehr_matrix c, bool accumulates,
                                           float *room) {
    const int64_t width = (int64_t)vectors * LEHR_LANES, panels = lehr_ceil_div(c.columns, width);
    lehr_offsets rows[LEHR_MOST_MATRIX_ROWS];
    float spare[LEHR_MAX_VECTORS * LEHR_LANES] = {0};
    for (int64_t i = 0; i < a.rows; i++)
        rows[i] = (lehr_offsets){i * a.row_stride, i * c.row_stride};
    LEHR_FOR_ISA(lehr_multiply)
    (&(lehr_tiles){.a = a.data,
                   .b = b,
                   .c = c.data,
                   .rows = rows,
                   .runs = &(lehr_offsets){0, 0},
                   .row_count = a.rows,
                   .run_count = 1,
                   .steps = a.columns,
                   .a_step = a.column_stride,
                   .b_step = width,
                   .panels = panels,
                   .b_panel_stride = a.columns * width,
                   .vectors = vectors,
                   .missing = (int)(panels * width - c.columns),
                   .accumulates = accumulates,
                   .spare = spare,
                   .packed_a = room});
}

#endif
