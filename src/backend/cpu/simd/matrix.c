#include "backend/cpu/simd/matrix.h"

#include "backend/cpu/simd/vectors.h"

/* Up to a vector of each row, from one column on. The elements of a row are neighbours. */
typedef struct {
    char *start;
    int64_t rows, stride_bytes, count;
} strip;

LEHR_INLINE strip strip_of(const lehr_matrix *m, int64_t column) {
    const bool is_past = column >= m->columns;
    return (strip){lehr_matrix_element(m, 0, column), is_past ? 0 : m->rows, m->row_stride * 4, m->columns - column};
}

LEHR_INLINE lehr_vector load(const strip *s, int64_t row) {
    if (row >= s->rows)
        return (lehr_vector){0};
    return lehr_load_first(s->start + row * s->stride_bytes, LEHR_F32, s->count);
}

LEHR_INLINE void store(const strip *s, int64_t row, lehr_vector x) {
    lehr_store_first(s->start + row * s->stride_bytes, LEHR_F32, x, s->count);
}

/* In each square of twice the distance, the two quarters that are off the diagonal change places. */
#define UPPER(lane, distance) ((lane) & (distance) ? LEHR_LANES + (lane) - (distance) : (lane))
#define LOWER(lane, distance) ((lane) & (distance) ? LEHR_LANES + (lane) : (lane) + (distance))
#define SWAP_QUARTERS(x, distance)                                                                                     \
    LEHR_UNROLLED                                                                                                      \
    for (int i = 0; i < LEHR_LANES; i++)                                                                               \
        if (!(i & (distance))) {                                                                                       \
            const lehr_vector upper = (x)[i], lower = (x)[i + (distance)];                                             \
            (x)[i] = LEHR_SHUFFLE(upper, lower, UPPER, distance);                                                      \
            (x)[i + (distance)] = LEHR_SHUFFLE(upper, lower, LOWER, distance);                                         \
        }

LEHR_INLINE void transpose(lehr_vector *x) {
    SWAP_QUARTERS(x, 1)
    SWAP_QUARTERS(x, 2)
#if LEHR_LANES > 4
    SWAP_QUARTERS(x, 4)
#endif
#if LEHR_LANES > 8
    SWAP_QUARTERS(x, 8)
#endif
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
            LEHR_UNROLLED
            for (int k = 0; k < LEHR_LANES; k++)
                square[k] = load(&source, j + k);
            transpose(square);
            LEHR_UNROLLED
            for (int k = 0; k < LEHR_LANES; k++)
                if (i + k < to.rows)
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
