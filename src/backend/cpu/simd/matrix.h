/* A strided matrix, and how it moves between an array and a task's scratch. */
#ifndef LEHR_BACKEND_CPU_SIMD_MATRIX_H
#define LEHR_BACKEND_CPU_SIMD_MATRIX_H

#include "backend/cpu/simd/simd.h"

/* Of f32, or of a float of 16 bits. */
static inline int64_t lehr_float_bytes(lehr_dtype dtype) { return dtype == LEHR_F32 ? 4 : 2; }

typedef struct {
    void *data;
    lehr_dtype dtype;
    int64_t rows, columns, row_stride, column_stride;
} lehr_matrix;

static inline lehr_matrix lehr_matrix_of_floats(float *data, int64_t rows, int64_t columns, int64_t row_stride) {
    return (lehr_matrix){data, LEHR_F32, rows, columns, row_stride, 1};
}

static inline lehr_matrix lehr_transposed_matrix(lehr_matrix m) {
    return (lehr_matrix){m.data, m.dtype, m.columns, m.rows, m.column_stride, m.row_stride};
}

static inline void *lehr_matrix_element(const lehr_matrix *m, int64_t row, int64_t column) {
    return (char *)m->data + (row * m->row_stride + column * m->column_stride) * lehr_float_bytes(m->dtype);
}

static inline lehr_matrix lehr_matrix_rows(lehr_matrix m, int64_t first, int64_t count) {
    m.data = lehr_matrix_element(&m, first, 0);
    m.rows = count;
    return m;
}

/* Fills all of `to`, with zeros where `from` ends. */
void LEHR_FOR_ISA(lehr_copy_matrix)(lehr_matrix from, lehr_matrix to);

#endif
