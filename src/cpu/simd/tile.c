/* The register tile: a few rows by a few vectors of sums, which stay in registers through all of a chunk's terms.
 * A is read one element at a time, so its rows may lie anywhere, which is what lets a convolution skip im2col. */
#include <string.h>

#include "base/integers.h"
#include "cpu/simd/simd.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

enum {
    MAX_ROWS = 8,
    FAR = 128, /* a step this long meets few cache sets, and no prefetcher follows it */
};

/* One tile's rows. Those past the last real one repeat it, and write to the spare space. */
typedef struct {
    const float *a[MAX_ROWS];
    float *c[MAX_ROWS];
    int64_t c_panel_stride[MAX_ROWS];
    bool is_packed;
} tile_rows;

INLINE void multiply_tile(const lehr_tiles *t, const tile_rows *at, int64_t panel, const int rows, const int vectors) {
    lehr_vector sums[MAX_ROWS][LEHR_MAX_VECTORS];
    const float *a[MAX_ROWS];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        a[i] = at->a[i];
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] = (lehr_vector){0};
    }
    const int64_t a_step = at->is_packed ? rows : t->a_step, b_step = t->b_step, steps = t->steps;
    for (int64_t run = 0; run < t->run_count; run++) {
        int64_t k = at->is_packed ? run * steps * rows : t->runs[run].first;
        const float *b = t->b + panel * t->b_panel_stride + t->runs[run].second;
        for (int64_t left = steps; left > 0; left--, k += a_step, b += b_step) {
            __asm__("" : "+r"(k)); /* one index for all rows, not a pointer to move for each */
            UNROLLED
            for (int i = 0; i < rows; i++) {
                UNROLLED
                for (int j = 0; j < vectors; j++)
                    sums[i][j] += a[i][k] * ((const lehr_vector *)b)[j];
            }
        }
    }
    const bool accumulates = t->accumulates;
    UNROLLED
    for (int i = 0; i < rows; i++) {
        lehr_vector *c = (lehr_vector *)(at->c[i] + panel * at->c_panel_stride[i]);
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            if (accumulates)
                sums[i][j] += c[j];
            c[j] = sums[i][j];
        }
    }
}

/* Gathers some rows of A as [tile][run][step][row]. */
INLINE void pack_rows(const lehr_tiles *t, const lehr_offsets *first, int64_t count, float *packed, const int rows) {
    enum { AHEAD = 8, LINE = 16 };
    const int64_t terms = t->run_count * t->steps;
    bool are_neighbours = count % rows == 0;
    for (int64_t i = 1; i < count; i++)
        are_neighbours = are_neighbours && first[i].first == first->first + i;
    for (int64_t run = 0; run < t->run_count; run++)
        for (int64_t step = 0; step < t->steps; step++) {
            const float *a = t->a + t->runs[run].first + step * t->a_step;
            float *to = packed + (run * t->steps + step) * rows;
            for (int64_t i = 0; are_neighbours && step + AHEAD < t->steps && i < count + LINE - 1; i += LINE)
                __builtin_prefetch(a + AHEAD * t->a_step + first->first + lehr_min(i, count - 1));
            for (int64_t i = 0; i < count; i += rows, to += terms * rows) {
                if (are_neighbours)
                    memcpy(to, a + first->first + i, (size_t)rows * sizeof *to);
                for (int j = 0; !are_neighbours && j < rows; j++)
                    to[j] = a[first[lehr_min(i + j, count - 1)].first];
            }
        }
}

INLINE void multiply_with(const lehr_tiles *t, const int rows, const int vectors) {
    const int64_t width = (int64_t)vectors * LEHR_LANES, terms = t->run_count * t->steps;
    float *const packed = t->spare + width;
    tile_rows at = {.is_packed = t->panels > 1 && (t->a_step >= FAR || t->a_step <= -FAR)};
    for (int64_t first = 0; first < t->row_count; first += rows) {
        const int64_t in_group = first % LEHR_SPARE_ROWS;
        if (at.is_packed && in_group == 0)
            pack_rows(t, &t->rows[first], lehr_min(LEHR_SPARE_ROWS, t->row_count - first), packed, rows);
        UNROLLED
        for (int i = 0; i < rows; i++) {
            const bool is_real = first + i < t->row_count;
            const lehr_offsets *row = &t->rows[is_real ? first + i : first];
            at.a[i] = at.is_packed ? packed + in_group * terms + i : t->a + row->first;
            at.c[i] = is_real ? t->c + row->second : t->spare;
            at.c_panel_stride[i] = is_real ? width : 0;
        }
        for (int64_t panel = 0; panel < t->panels; panel++)
            multiply_tile(t, &at, panel, rows, vectors);
    }
}

#define TILE(rows, vectors)                                                                                            \
    static __attribute__((noinline)) void multiply_##vectors(const lehr_tiles *t) { multiply_with(t, rows, vectors); }

/* Each leaves room, beside its sums, for one row of B and an element of A. A narrow one loses time to its loads. */
typedef struct {
    void (*multiply)(const lehr_tiles *t);
    int percent_of_time;
} tile;

TILE(8, 1)
#if LEHR_REGISTERS >= 32
TILE(8, 2)
TILE(8, 3)
TILE(6, 4)
static const tile tiles[] = {{multiply_1, 130}, {multiply_2, 108}, {multiply_3, 103}, {multiply_4, 100}};
#elif defined __FMA__
TILE(6, 2)
TILE(4, 3)
static const tile tiles[] = {{multiply_1, 130}, {multiply_2, 100}, {multiply_3, 106}};
#else
TILE(6, 2)
static const tile tiles[] = {{multiply_1, 120}, {multiply_2, 100}};
#endif

static int64_t time_for(int64_t columns, int vectors) {
    return lehr_round_up(columns, (int64_t)vectors * LEHR_LANES) * tiles[vectors - 1].percent_of_time;
}

int LEHR_FOR_ISA(lehr_choose_vectors)(int64_t columns) {
    int best = 1;
    for (int vectors = 2; vectors <= LEHR_LENGTH(tiles); vectors++)
        best = time_for(columns, vectors) <= time_for(columns, best) ? vectors : best;
    return best;
}

void LEHR_FOR_ISA(lehr_multiply)(const lehr_tiles *t) { tiles[t->vectors - 1].multiply(t); }

void LEHR_FOR_ISA(lehr_add_floats)(float *restrict total, const float *restrict part, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        total[i] += part[i];
}
