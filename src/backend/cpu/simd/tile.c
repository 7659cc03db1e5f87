/* The register tile: a few rows by a few vectors of sums, which stay in registers through all of a chunk's terms.
 * A is read one element at a time, so its rows may lie anywhere, which is what lets a convolution skip im2col. */
#include "backend/cpu/simd/halves.h"

/* The tile is unrolled and flattened under the sanitizers too, which would otherwise check each access to a sum. */
#define UNROLLED _Pragma("GCC unroll 8")

enum { STEPS_AT_ONCE = 4, LINE_FLOATS = 16 };

/* Each way for A to lie has its own copy of the tile, in which as many offsets as possible are constants. The tile is
 * otherwise bound by its count of instructions, wherever two threads share a core. */
typedef enum { PACKED, ALONG_THE_SUM, STRIDED } lie;

/* One tile's rows. Those past the last real one repeat the first, and write to the spare space. */
typedef struct {
    const float *a[LEHR_MAX_TILE_ROWS];
    float *c[LEHR_MAX_TILE_ROWS];
    int64_t c_panel_stride[LEHR_MAX_TILE_ROWS];
} tile_rows;

typedef lehr_vector tile_sums[LEHR_MAX_TILE_ROWS][LEHR_MAX_VECTORS];

typedef struct {
    int rows, vectors;
    lie a;
    bool pairs;
} shape;

/* Eight sums are too few to hide the latency of their additions, so the odd terms then have sums of their own. */
LEHR_INLINE int banks_of(const shape s) { return s.vectors == 1 && LEHR_REGISTERS >= 32 ? 2 : 1; }

/* Left to itself, GCC lets the sums of an unrolled loop wander from register to register. */
LEHR_INLINE lehr_vector multiply_add(const lehr_word *a, lehr_vector b, lehr_vector sum, const shape s) {
#if LEHR_LANES == 16
    if (s.vectors == 1 && !s.pairs) { /* a word that is used once is loaded by the same instruction */
        __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(*a));
        return sum;
    }
#endif
#ifdef __AVX512BF16__
    if (s.vectors == 1) {
        __asm__("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(*a));
        return sum;
    }
#endif
#if LEHR_MULTIPLIES_PAIRS
    typedef uint32_t pair __attribute__((aligned(2), may_alias));
    if (s.pairs)
        return lehr_add_pairs(sum, *(const pair *)a + (lehr_pairs){0}, (lehr_pairs)b);
#endif
    (void)s;
#ifdef __FMA__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(lehr_splat(*a)), "v"(b));
    return sum;
#else
    return sum + *a * b;
#endif
}

LEHR_INLINE void add_term(tile_sums sums, const float *const *a, int64_t k, const float *b, int bank, const shape s) {
    UNROLLED
    for (int i = 0; i < s.rows; i++) {
        const float *word = s.a == PACKED ? &a[0][k + i] : &a[i][k];
        UNROLLED
        for (int j = 0; j < s.vectors; j++)
            sums[i][j + bank] = multiply_add(word, ((const lehr_vector *)b)[j], sums[i][j + bank], s);
    }
    __asm__ volatile("" ::: "memory"); /* or the next term's loads are hoisted, and push sums out of their registers */
}

LEHR_INLINE void store_first(float *c, lehr_vector sum, int count) {
#if LEHR_LANES == 16
    _mm512_mask_storeu_ps(c, (__mmask16)((1U << lehr_bound(count, 0, LEHR_LANES)) - 1), sum);
#elif LEHR_LANES == 8
    if (count >= LEHR_LANES) /* a masked store is slow here */
        *(lehr_vector *)c = sum;
    else if (count > 0)
        _mm256_maskstore_ps(c, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
                            sum);
#else
    UNROLLED
    for (int lane = 0; lane < LEHR_LANES; lane++)
        if (lane < count)
            c[lane] = sum[lane];
#endif
}

LEHR_INLINE void store_sums(const tile_rows *at, int64_t panel, tile_sums sums, bool accumulates, int missing,
                            const shape s) {
    UNROLLED
    for (int i = 0; i < s.rows; i++) {
        lehr_vector *c = (lehr_vector *)(at->c[i] + panel * at->c_panel_stride[i]);
        UNROLLED
        for (int j = 0; j < s.vectors; j++) {
            if (accumulates)
                sums[i][j] += c[j];
            if (missing)
                store_first((float *)&c[j], sums[i][j], (s.vectors - j) * LEHR_LANES - missing);
            else
                c[j] = sums[i][j];
        }
    }
}

/* With packed rows, it also asks for one cache line from `ahead` on for every few terms. */
LEHR_INLINE void multiply_tile(const lehr_tiles *t, const tile_rows *at, int64_t panel, const float *ahead,
                               const shape s) {
    tile_sums sums;
    const float *a[LEHR_MAX_TILE_ROWS];
    UNROLLED
    for (int i = 0; i < s.rows; i++) {
        a[i] = at->a[i];
        UNROLLED
        for (int j = 0; j < s.vectors * LEHR_LANES; j += LINE_FLOATS)
            if (s.a != ALONG_THE_SUM)
                __builtin_prefetch(at->c[i] + panel * at->c_panel_stride[i] + j, 1);
        UNROLLED
        for (int j = 0; j < s.vectors * banks_of(s); j++)
            sums[i][j] = (lehr_vector){0};
    }
    const int64_t a_step = s.a == PACKED ? s.rows : s.a == ALONG_THE_SUM ? 1 : t->a_step;
    const int64_t b_step = t->b_step, steps = t->steps;
    for (int64_t run = 0; run < t->run_count; run++) {
        int64_t k = s.a == PACKED ? run * steps * s.rows : t->runs[run].first, left = steps;
        const float *b = t->b + panel * t->b_panel_stride + t->runs[run].second;
        for (; left >= STEPS_AT_ONCE; left -= STEPS_AT_ONCE) {
            if (s.a == PACKED)
                __builtin_prefetch(ahead, 0, 2), ahead += LINE_FLOATS;
            if (s.a == ALONG_THE_SUM)
                LEHR_ONE_POINTER(k);
            UNROLLED
            for (int step = 0; step < STEPS_AT_ONCE; step++, k += a_step, b += b_step) {
                LEHR_ONE_POINTER(b);
                if (s.a == STRIDED)
                    LEHR_ONE_POINTER(k);
                add_term(sums, a, k, b, step % banks_of(s), s);
            }
        }
        for (; left > 0; left--, k += a_step, b += b_step) {
            LEHR_ONE_POINTER(k);
            add_term(sums, a, k, b, 0, s);
        }
    }
    UNROLLED
    for (int i = 0; i < s.rows; i++)
        if (banks_of(s) > 1)
            sums[i][0] += sums[i][1];
    if (__builtin_expect(t->missing && panel + 1 == t->panels, 0))
        store_sums(at, panel, sums, false, t->missing, s);
    else
        store_sums(at, panel, sums, t->accumulates, 0, s);
}

LEHR_INLINE void find_rows(const lehr_tiles *t, int64_t first, tile_rows *at, const shape s) {
    UNROLLED
    for (int i = 0; i < s.rows; i++) {
        const bool is_real = first + i < t->row_count;
        const lehr_offsets *row = &t->rows[is_real ? first + i : first];
        at->a[i] = s.a == PACKED ? t->packed_a + first * t->run_count * t->steps : t->a + row->first;
        at->c[i] = is_real ? t->c + row->second : t->spare;
        at->c_panel_stride[i] = is_real ? (int64_t)s.vectors * LEHR_LANES : 0;
    }
}

/* Short rows that follow one another, or overlap as windows do, are read too unevenly for the processor's prefetcher.
 * Of several runs, only the highest meets lines that no earlier tile has used. */
LEHR_INLINE void fetch_rows(const lehr_tiles *t, int64_t first, const shape s) {
    enum { SHORT_ROW = 256 };
    if (s.a != ALONG_THE_SUM || t->steps > SHORT_ROW || first + s.rows > t->row_count)
        return;
    const int64_t start = t->rows[first].first, end = t->rows[first + s.rows - 1].first + t->steps;
    const float *a = t->a + lehr_max(t->runs[0].first, t->runs[t->run_count - 1].first);
    if (end - start <= 2L * s.rows * t->steps)
        for (int64_t i = start; i < end; i += LINE_FLOATS)
            __builtin_prefetch(a + i, 0, 2);
}

/* A tile's rows stay in the first-level cache while all panels pass. */
LEHR_INLINE void multiply_in_place(const lehr_tiles *t, const shape s) {
    for (int64_t first = 0; first < t->row_count; first += s.rows) {
        tile_rows at;
        find_rows(t, first, &at, s);
        fetch_rows(t, first + s.rows, s);
        for (int64_t panel = 0; panel < t->panels; panel++)
            multiply_tile(t, &at, panel, NULL, s);
    }
}

/* A panel stays there while all rows pass, which is less to read. The first tiles fetch the next panel meanwhile. */
LEHR_INLINE void multiply_packed(const lehr_tiles *t, const shape s) {
    const int64_t terms = t->run_count * t->steps, panel_floats = terms * s.vectors * LEHR_LANES;
    LEHR_FOR_ISA(lehr_pack_rows)(t, s.rows);
    for (int64_t panel = 0; panel < t->panels; panel++) {
        const float *next = panel + 1 < t->panels ? t->b + (panel + 1) * t->b_panel_stride + t->runs->second : NULL;
        int64_t fetched = 0;
        for (int64_t first = 0; first < t->row_count; first += s.rows) {
            tile_rows at;
            find_rows(t, first, &at, s);
            multiply_tile(t, &at, panel, next && fetched < panel_floats ? next + fetched : at.a[0], s);
            fetched += terms / STEPS_AT_ONCE * LINE_FLOATS;
        }
    }
}

LEHR_INLINE void multiply_as_a_lies(const lehr_tiles *t, const int rows, const int vectors, const bool pairs) {
    if (t->packed_a)
        multiply_packed(t, (shape){rows, vectors, PACKED, pairs});
    else if (t->a_step == 1)
        multiply_in_place(t, (shape){rows, vectors, ALONG_THE_SUM, pairs});
    else
        multiply_in_place(t, (shape){rows, vectors, STRIDED, pairs});
}

#define TILE(rows, vectors)                                                                                            \
    static __attribute__((noinline, flatten)) void multiply_##vectors(const lehr_tiles *t) {                           \
        if (LEHR_MULTIPLIES_PAIRS && t->pairs)                                                                         \
            multiply_as_a_lies(t, rows, vectors, true);                                                                \
        else                                                                                                           \
            multiply_as_a_lies(t, rows, vectors, false);                                                               \
    }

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
