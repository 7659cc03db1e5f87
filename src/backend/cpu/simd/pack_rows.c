/* Copies A into tiles, in which the rows of a term lie side by side. */
#include <string.h>

#include "backend/cpu/simd/vectors.h"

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
LEHR_INLINE void transpose_quads(const float *const *rows, int64_t start, float *to, int64_t to_stride) {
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

/* A tile's rows, however they lie. Those past the last real one repeat it. */
LEHR_INLINE void gather_tile(const lehr_tiles *t, int64_t first, const int rows) {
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
                to[i] = ((const lehr_word *)a[i])[step * a_step];
    }
}

/* `count` rows from `first` on, which are whole tiles and neighbours in memory. */
LEHR_INLINE void copy_tiles(const lehr_tiles *t, int64_t first, int64_t count, const int rows) {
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

LEHR_INLINE void pack_rows(const lehr_tiles *t, const int rows) {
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
