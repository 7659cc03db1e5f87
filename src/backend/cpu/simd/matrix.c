#include "backend/cpu/simd/matrix.h"

#include "backend/cpu/simd/halves.h"

/* Up to a vector of each row, from one column on. The elements of a row are neighbours. */
typedef struct {
    char *start;
    lehr_dtype dtype;
    int64_t rows, stride_bytes, count;
} strip;

LEHR_INLINE strip strip_of(const lehr_matrix *m, int64_t column, int64_t width) {
    const bool is_past = column >= m->columns;
    return (strip){lehr_matrix_element(m, 0, column), m->dtype, is_past ? 0 : m->rows,
                   m->row_stride * lehr_float_bytes(m->dtype), lehr_min(m->columns - column, width)};
}

/* Runs the statement on a copy of the strip of which the compiler knows the dtype, and whether it is a whole vector. */
#define AS(s, known, statement)                                                                                        \
    if ((s).count >= LEHR_LANES) {                                                                                     \
        const strip it = {(s).start, known, (s).rows, (s).stride_bytes, LEHR_LANES};                                   \
        statement;                                                                                                     \
    } else {                                                                                                           \
        const strip it = {(s).start, known, (s).rows, (s).stride_bytes, lehr_min((s).count, LEHR_LANES - 1)};          \
        statement;                                                                                                     \
    }
#define FOR_ITS_KIND(s, statement)                                                                                     \
    if ((s).dtype == LEHR_F32) {                                                                                       \
        AS(s, LEHR_F32, statement)                                                                                     \
    } else if ((s).dtype == LEHR_BF16) {                                                                               \
        AS(s, LEHR_BF16, statement)                                                                                    \
    } else {                                                                                                           \
        AS(s, LEHR_F16, statement)                                                                                     \
    }

LEHR_INLINE void load_some(const strip s, int64_t first, lehr_vector *to, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = lehr_load_first(s.start + (first + i) * s.stride_bytes, s.dtype, s.count);
}

LEHR_INLINE void store_some(const strip s, int64_t first, const lehr_vector *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        lehr_store_first(s.start + (first + i) * s.stride_bytes, s.dtype, from[i], s.count);
}

/* These two move the rows from `first` on, as many as a vector has lanes. */

static void load_square(const strip *s, int64_t first, lehr_vector *square) {
    const int64_t count = lehr_bound(s->rows - first, 0, LEHR_LANES);
    FOR_ITS_KIND(*s, load_some(it, first, square, count))
    for (int64_t i = count; i < LEHR_LANES; i++)
        square[i] = lehr_splat(0);
}

static void store_square(const strip *s, int64_t first, const lehr_vector *square) {
    FOR_ITS_KIND(*s, store_some(it, first, square, lehr_min(s->rows - first, LEHR_LANES)))
}

/* `width` columns at a time: a vector's, or 1 if they are no neighbours. */
static void copy_rows(const lehr_matrix from, const lehr_matrix to, int64_t width) {
    lehr_vector square[LEHR_LANES];
    for (int64_t i = 0; i < to.rows; i += LEHR_LANES)
        for (int64_t j = 0; j < to.columns; j += width) {
            const strip source = strip_of(&from, j, width), target = strip_of(&to, j, width);
            load_square(&source, i, square);
            store_square(&target, i, square);
        }
}

/* The rows of `from` become the columns of `to`. */
static void copy_transposing(const lehr_matrix from, const lehr_matrix to) {
    lehr_vector square[LEHR_LANES];
    for (int64_t j = 0; j < to.columns; j += LEHR_LANES)
        for (int64_t i = 0; i < to.rows; i += LEHR_LANES) {
            const strip source = strip_of(&from, i, LEHR_LANES), target = strip_of(&to, j, LEHR_LANES);
            load_square(&source, j, square);
            lehr_transpose_words(square);
            store_square(&target, i, square);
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
        copy_rows(from, to, LEHR_LANES);
    else if (lies_by_rows(&to) && lies_by_rows(&flipped))
        copy_transposing(flipped, to);
    else
        copy_rows(from, to, 1);
}
