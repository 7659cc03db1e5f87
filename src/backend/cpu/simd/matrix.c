#include "backend/cpu/simd/matrix.h"

#include "backend/cpu/simd/halves.h"

/* Up to a vector of each row, from one column on. The elements of a row are neighbours. */
typedef struct {
    char *start;
    lehr_dtype dtype;
    int64_t rows, stride_bytes, count;
} strip;

LEHR_INLINE strip strip_of(const lehr_matrix *m, int64_t column) {
    const bool is_past = column >= m->columns;
    return (strip){lehr_matrix_element(m, 0, column), m->dtype, is_past ? 0 : m->rows,
                   m->row_stride * lehr_float_bytes(m->dtype), m->columns - column};
}

LEHR_INLINE lehr_vector load(const strip *s, int64_t row) {
    if (row >= s->rows)
        return (lehr_vector){0};
    return lehr_load_first(s->start + row * s->stride_bytes, s->dtype, s->count);
}

LEHR_INLINE void store(const strip *s, int64_t row, lehr_vector x) {
    lehr_store_first(s->start + row * s->stride_bytes, s->dtype, x, s->count);
}

static void copy_rows(const lehr_matrix from, const lehr_matrix to) {
    for (int64_t j = 0; j < to.columns; j += LEHR_LANES) {
        const strip source = strip_of(&from, j), target = strip_of(&to, j);
        for (int64_t i = 0; i < to.rows; i++)
            store(&target, i, load(&source, i));
    }
}

/* The rows of `from` become the columns of `to`. */
static void copy_transposing(const lehr_matrix from, const lehr_matrix to) {
    for (int64_t i = 0; i < to.rows; i += LEHR_LANES) {
        const strip source = strip_of(&from, i);
        for (int64_t j = 0; j < to.columns; j += LEHR_LANES) {
            const strip target = strip_of(&to, j);
            lehr_vector square[LEHR_LANES];
            for (int k = 0; k < LEHR_LANES; k++)
                square[k] = load(&source, j + k);
            lehr_transpose_words(square);
            for (int64_t k = 0; k < lehr_min(LEHR_LANES, to.rows - i); k++)
                store(&target, i + k, square[k]);
        }
    }
}

static void copy_elements(const lehr_matrix from, const lehr_matrix to) {
    for (int64_t j = 0; j < to.columns; j++) {
        strip source = strip_of(&from, j), target = strip_of(&to, j);
        source.count = target.count = 1;
        for (int64_t i = 0; i < to.rows; i++)
            store(&target, i, load(&source, i));
    }
}

static bool lies_by_rows(const lehr_matrix *m) { return m->column_stride == 1 || m->columns == 1; }

void LEHR_FOR_ISA(lehr_copy_matrix)(lehr_matrix from, lehr_matrix to) {
    if (!lies_by_rows(&to)) {
        from = lehr_transposed_matrix(from);
        to = lehr_transposed_matrix(to);
    }
    const lehr_matrix flipped = lehr_transposed_matrix(from);
    if (lies_by_rows(&to) && lies_by_rows(&from))
        copy_rows(from, to);
    else if (lies_by_rows(&to) && lies_by_rows(&flipped))
        copy_transposing(flipped, to);
    else
        copy_elements(from, to);
}
