/* Copies B into panels, whose rows are whole vectors and follow one another, and A likewise into tiles. */
#include <string.h>

#include "backend/cpu/simd/simd.h"
#include "base/integers.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    LINE_FLOATS = 16,
    STREAMS =
        8, /* rows that are read side by side, so that each is read along its memory and whole lines are written */
};

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(lehr_quad))))){__VA_ARGS__})
#endif

/* Four elements from `start` on, of each of four rows. */
INLINE void transpose_quads(const float *const *rows, int64_t start, float *to, int64_t to_stride) {
    lehr_quad in[4];
    for (int i = 0; i < 4; i++)
        in[i] = *(const lehr_quad *)(rows[i] + start);
    const lehr_quad low[] = {SHUFFLE(in[0], in[1], 0, 4, 1, 5), SHUFFLE(in[2], in[3], 0, 4, 1, 5)};
    const lehr_quad high[] = {SHUFFLE(in[0], in[1], 2, 6, 3, 7), SHUFFLE(in[2], in[3], 2, 6, 3, 7)};
    *(lehr_quad *)to = SHUFFLE(low[0], low[1], 0, 1, 4, 5);
    *(lehr_quad *)(to + to_stride) = SHUFFLE(low[0], low[1], 2, 3, 6, 7);
    *(lehr_quad *)(to + 2 * to_stride) = SHUFFLE(high[0], high[1], 0, 1, 4, 5);
    *(lehr_quad *)(to + 3 * to_stride) = SHUFFLE(high[0], high[1], 2, 3, 6, 7);
}

/* B */

static void copy_rows(const lehr_packing *p) {
    for (int64_t first = 0; first < p->steps; first += STREAMS) {
        const int64_t count = lehr_min(STREAMS, p->steps - first);
        float *panel = p->to + first * p->to_stride;
        for (int64_t column = 0; column < p->columns; column += p->width, panel += p->panel_stride) {
            const int64_t columns = lehr_min(p->width, p->columns - column), whole = columns / LEHR_LANES * LEHR_LANES;
            const float *from = p->from + first * p->step_stride + column;
            for (int64_t j = 0; j < whole; j += LEHR_LANES)
                for (int64_t step = 0; step < count; step++) {
                    __builtin_prefetch(from + (step + STREAMS) * p->step_stride + j, 0, 2);
                    *(lehr_vector *)(panel + step * p->to_stride + j) =
                        *(const lehr_vector *)(from + step * p->step_stride + j);
                }
            int64_t j = whole;
            for (; j + 4 <= columns; j += 4)
                for (int64_t step = 0; step < count; step++)
                    *(lehr_quad *)(panel + step * p->to_stride + j) =
                        *(const lehr_quad *)(from + step * p->step_stride + j);
            for (; j < columns; j++)
                for (int64_t step = 0; step < count; step++)
                    panel[step * p->to_stride + j] = from[step * p->step_stride + j];
        }
    }
}

/* A few steps at a time, so that the panel's rows stay in cache while each column is read along its own memory. */
static void copy_columns(const lehr_packing *p, const float *from, int64_t columns, float *to) {
    enum { STEPS = 256 };
    for (int64_t first = 0; first < p->steps; first += STEPS) {
        const int64_t end = lehr_min(first + STEPS, p->steps);
        for (int64_t j = 0; j < columns; j += 4) {
            int64_t step = first;
            if (p->step_stride == 1 && j + 4 <= columns) {
                const float *four[4];
                for (int i = 0; i < 4; i++)
                    four[i] = from + (j + i) * p->column_stride;
                for (; step + 4 <= end; step += 4) {
                    __builtin_prefetch(four[step / 4 % 4] + STREAMS * p->column_stride + step, 0, 2);
                    transpose_quads(four, step, to + step * p->to_stride + j, p->to_stride);
                }
            }
            for (; step < end; step++)
                for (int64_t i = j; i < lehr_min(j + 4, columns); i++)
                    to[step * p->to_stride + i] = from[i * p->column_stride + step * p->step_stride];
        }
    }
}

void LEHR_FOR_ISA(lehr_pack)(const lehr_packing *packing) {
    const lehr_packing p = *packing;
    const int64_t panels = p.columns > p.width ? lehr_ceil_div(p.columns, p.width) : 1;
    if (p.column_stride == 1)
        copy_rows(&p);
    else
        for (int64_t i = 0; i < panels; i++)
            copy_columns(&p, p.from + i * p.width * p.column_stride, lehr_min(p.width, p.columns - i * p.width),
                         p.to + i * p.panel_stride);
    const int64_t filled = p.columns - (panels - 1) * p.width;
    float *last = p.to + (panels - 1) * p.panel_stride;
    for (int64_t step = 0; filled < p.width && step < p.steps; step++)
        for (int64_t j = filled; j < p.width; j++)
            last[step * p.to_stride + j] = 0;
}

/* A */

/* A tile's rows, however they lie. Those past the last real one repeat it. */
INLINE void gather_tile(const lehr_tiles *t, int64_t first, const int rows) {
    const int64_t steps = t->steps, a_step = t->a_step, last = t->row_count - 1;
    const int64_t to_next_tile = t->rows[lehr_min(first + rows, last)].first - t->rows[first].first;
    float *to = t->packed_a + first * t->run_count * steps;
    for (int64_t run = 0; run < t->run_count; run++) {
        const float *a[LEHR_MAX_TILE_ROWS];
        for (int i = 0; i < rows; i++)
            a[i] = t->a + t->runs[run].first + t->rows[lehr_min(first + i, last)].first;
        int64_t step = 0;
        for (; a_step == 1 && step + 4 <= steps; step += 4, to += 4L * rows) {
            for (int i = 0; step % LINE_FLOATS == 0 && i < rows; i++)
                __builtin_prefetch(a[i] + to_next_tile + step, 0, 2);
            transpose_quads(a, step, to, rows);
            if (rows > 4) /* six rows are two overlapping fours */
                transpose_quads(a + rows - 4, step, to + rows - 4, rows);
        }
        for (; step < steps; step++, to += rows)
            for (int i = 0; i < rows; i++)
                to[i] = a[i][step * a_step];
    }
}

/* `count` rows from `first` on, which are whole tiles and neighbours in memory. */
INLINE void copy_tiles(const lehr_tiles *t, int64_t first, int64_t count, const int rows) {
    const int64_t steps = t->steps, a_step = t->a_step, terms = t->run_count * steps;
    for (int64_t run = 0; run < t->run_count; run++)
        for (int64_t start = 0; start < steps; start += STREAMS) {
            const int64_t streams = lehr_min(STREAMS, steps - start);
            const float *a = t->a + t->runs[run].first + t->rows[first].first + start * a_step;
            float *to = t->packed_a + first * terms + (run * steps + start) * rows;
            for (int64_t i = 0, fetched = 0; i < count; i += rows, to += terms * rows) {
                for (; fetched < i + rows + LINE_FLOATS; fetched += LINE_FLOATS)
                    for (int step = 0; step < STREAMS; step++)
                        __builtin_prefetch(a + (STREAMS + step) * a_step + fetched, 0, 2);
                for (int64_t step = 0; step < streams; step++)
                    memcpy(to + step * rows, a + step * a_step + i, (size_t)rows * sizeof *to);
            }
        }
}

INLINE void pack_rows(const lehr_tiles *t, const int rows) {
    for (int64_t first = 0, neighbours; first < t->row_count; first += lehr_max(neighbours, rows)) {
        neighbours = 1;
        while (first + neighbours < t->row_count &&
               t->rows[first + neighbours].first == t->rows[first].first + neighbours)
            neighbours++;
        neighbours = neighbours / rows * rows;
        if (neighbours)
            copy_tiles(t, first, neighbours, rows);
        else
            gather_tile(t, first, rows);
    }
}

void LEHR_FOR_ISA(lehr_pack_rows)(const lehr_tiles *tiles, int tile_rows) {
    if (tile_rows == 4)
        pack_rows(tiles, 4);
    else if (tile_rows == 6)
        pack_rows(tiles, 6);
    else
        pack_rows(tiles, LEHR_MAX_TILE_ROWS);
}
