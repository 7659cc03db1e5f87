/* The tile for a few rows whose B lies along the sum, as a linear layer's weights do. Turning all of B into panels
 * would cost more than the product, so here the vectors run along the sum, and their lanes are added up at the end. */
#include "backend/cpu/simd/simd.h"
#include "base/integers.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

/* Beside the sums there is room for a vector of each row and one of a column. */
enum { COLUMNS = 4, ROWS = LEHR_REGISTERS >= 32 ? 4 : 3 };

INLINE float add_lanes(lehr_vector v) {
    const union {
        lehr_vector whole;
        lehr_quad quads[LEHR_LANES / 4];
    } parts = {v};
    lehr_quad sum = parts.quads[0];
    for (int i = 1; i < LEHR_LENGTH(parts.quads); i++)
        sum += parts.quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE void multiply_tile(const lehr_tiles *t, int64_t first, const int rows, const float *const b[COLUMNS], float *c) {
    const int64_t steps = t->steps, whole = steps / LEHR_LANES * LEHR_LANES;
    const float *a[ROWS];
    lehr_vector sums[ROWS][COLUMNS] = {0};
    UNROLLED
    for (int i = 0; i < rows; i++)
        a[i] = t->a + t->rows[first + i].first;
    for (int64_t k = 0; k < whole; k += LEHR_LANES) {
        UNROLLED
        for (int j = 0; j < COLUMNS; j++) {
            const lehr_vector column = *(const lehr_vector *)(b[j] + k);
            UNROLLED
            for (int i = 0; i < rows; i++)
                sums[i][j] += *(const lehr_vector *)(a[i] + k) * column;
        }
    }
    UNROLLED
    for (int i = 0; i < rows; i++) {
        lehr_quad total = {add_lanes(sums[i][0]), add_lanes(sums[i][1]), add_lanes(sums[i][2]), add_lanes(sums[i][3])};
        for (int64_t k = whole; k < steps; k++)
            total += a[i][k] * (lehr_quad){b[0][k], b[1][k], b[2][k], b[3][k]};
        lehr_quad *to = (lehr_quad *)(c + t->rows[first + i].second);
        if (t->accumulates)
            total += *to;
        *to = total;
    }
}

/* Columns past the last real one repeat it. */
void LEHR_FOR_ISA(lehr_multiply_by_dots)(const lehr_tiles *t, int64_t columns, int64_t column_stride) {
    for (int64_t column = 0; column < columns; column += COLUMNS) {
        const float *b[COLUMNS];
        for (int j = 0; j < COLUMNS; j++)
            b[j] = t->b + lehr_min(column + j, columns - 1) * column_stride;
        int64_t first = 0;
        for (; first + ROWS <= t->row_count; first += ROWS)
            multiply_tile(t, first, ROWS, b, t->c + column);
        for (; first + 2 <= t->row_count; first += 2)
            multiply_tile(t, first, 2, b, t->c + column);
        if (first < t->row_count)
            multiply_tile(t, first, 1, b, t->c + column);
    }
}
