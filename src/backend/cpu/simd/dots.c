/* The tile for a few rows whose B lies along the sum, as a linear layer's weights do. Turning all of B into panels
 * would cost more than the product, so here the vectors run along the sum, and their lanes are added up at the end. */
#include "backend/cpu/simd/halves.h"

/* Beside the sums there is room for a vector of each row and one of a column. */
enum { COLUMNS = 4, ROWS = LEHR_REGISTERS >= 32 ? 4 : 3 };

LEHR_INLINE float add_lanes(lehr_vector v) {
    const union {
        lehr_vector whole;
        lehr_quad quads[LEHR_LANES / 4];
    } parts = {v};
    lehr_quad sum = parts.quads[0];
    for (int i = 1; i < LEHR_LENGTH(parts.quads); i++)
        sum += parts.quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The first `count` elements from k on. */
LEHR_INLINE lehr_vector load(const void *column, int64_t k, int64_t count, const lehr_dtype dtype) {
    if (dtype == LEHR_F32)
        return lehr_load_first((const float *)column + k, LEHR_F32, count);
    const lehr_halves halves = lehr_load_first_halves((const uint16_t *)column + k, count);
    return dtype == LEHR_BF16 ? lehr_widen_bf16(halves) : lehr_widen_f16(halves);
}

LEHR_INLINE void add_terms(lehr_vector sums[ROWS][COLUMNS], const float *const *a, const int rows, const void *const *b,
                           int64_t k, int64_t count, const lehr_dtype dtype) {
    LEHR_UNROLLED
    for (int j = 0; j < COLUMNS; j++) {
        const lehr_vector column = load(b[j], k, count, dtype);
        LEHR_UNROLLED
        for (int i = 0; i < rows; i++)
            sums[i][j] += load(a[i], k, count, LEHR_F32) * column;
    }
}

LEHR_INLINE void multiply_tile(const lehr_tiles *t, int64_t first, const int rows, const void *const b[COLUMNS],
                               float *c, const lehr_dtype dtype) {
    const int64_t steps = t->steps, whole = steps / LEHR_LANES * LEHR_LANES;
    const float *a[ROWS];
    lehr_vector sums[ROWS][COLUMNS] = {0};
    LEHR_UNROLLED
    for (int i = 0; i < rows; i++)
        a[i] = t->a + t->rows[first + i].first;
    for (int64_t k = 0; k < whole; k += LEHR_LANES)
        add_terms(sums, a, rows, b, k, LEHR_LANES, dtype);
    if (whole < steps)
        add_terms(sums, a, rows, b, whole, steps - whole, dtype);
    LEHR_UNROLLED
    for (int i = 0; i < rows; i++) {
        lehr_quad total = {add_lanes(sums[i][0]), add_lanes(sums[i][1]), add_lanes(sums[i][2]), add_lanes(sums[i][3])};
        lehr_quad *to = (lehr_quad *)(c + t->rows[first + i].second);
        if (t->accumulates)
            total += *to;
        *to = total;
    }
}

LEHR_INLINE void multiply_rows(const lehr_tiles *t, const void *const b[COLUMNS], float *c, const lehr_dtype dtype) {
    int64_t first = 0;
    for (; first + ROWS <= t->row_count; first += ROWS)
        multiply_tile(t, first, ROWS, b, c, dtype);
    for (; first + 2 <= t->row_count; first += 2)
        multiply_tile(t, first, 2, b, c, dtype);
    if (first < t->row_count)
        multiply_tile(t, first, 1, b, c, dtype);
}

/* Columns past the last real one repeat it. Those that need rounding get it once for all rows. */
void LEHR_FOR_ISA(lehr_multiply_by_dots)(const lehr_tiles *t, const lehr_columns *b) {
    const lehr_reading *how = &b->reading;
    const bool rounds = how->factor != LEHR_F32 && how->factor != how->stored;
    _Alignas(sizeof(lehr_vector)) float rounded[COLUMNS][LEHR_DOT_TERMS];
    for (int64_t column = 0; column < b->count; column += COLUMNS) {
        const int64_t count = lehr_min(COLUMNS, b->count - column);
        const char *start = (const char *)b->start + column * b->stride * lehr_stored_bytes(how);
        const void *four[COLUMNS];
        for (int j = 0; j < COLUMNS; j++) {
            const int64_t real = lehr_min(j, count - 1);
            four[j] = rounds ? (const char *)rounded[real] : start + real * b->stride * lehr_stored_bytes(how);
        }
        if (rounds)
            LEHR_FOR_ISA(lehr_pack)
        (&(lehr_packing){start, rounded[0], count, b->stride, t->steps, 1, t->steps, LEHR_DOT_TERMS, 0, *how});
        if (rounds || how->stored == LEHR_F32)
            multiply_rows(t, four, t->c + column, LEHR_F32);
        else if (how->stored == LEHR_BF16)
            multiply_rows(t, four, t->c + column, LEHR_BF16);
        else
            multiply_rows(t, four, t->c + column, LEHR_F16);
    }
}
