/* Copies an operand into panels of words, whose rows follow one another, and converts its elements on the way. */
#include "backend/cpu/simd/halves.h"

enum {
    STREAMS = 8,       /* rows that are read side by side, so that whole lines are written */
    STRIP_STEPS = 256, /* that are transposed at a time, so that the panel's rows stay in cache */
};

/* Reads words whose first elements lie `stride` elements apart. */
typedef struct {
    lehr_reading reading;
    int64_t stride;
} reader;

LEHR_INLINE const char *moved(const reader *r, const void *from, int64_t elements) {
    return (const char *)from + elements * lehr_stored_bytes(&r->reading);
}

LEHR_INLINE bool has_neighbours_as_pairs(const reader *r) {
    return r->reading.pairs && !r->reading.lacks_partner && r->stride == 2 && r->reading.partner == 1;
}

static lehr_vector gather_floats(const float *from, int64_t stride, int64_t count) {
    lehr_vector x = {0};
    for (int64_t lane = 0; lane < lehr_min(count, LEHR_LANES); lane++) {
        __builtin_prefetch(&from[(lane + LEHR_LANES) * stride], 0, 2);
        x[lane] = from[lane * stride];
    }
    return x;
}

static lehr_halves gather_halves(const uint16_t *from, int64_t stride, int64_t count) {
    lehr_halves x = {0};
    for (int64_t lane = 0; lane < lehr_min(count, LEHR_LANES); lane++)
        x[lane] = from[lane * stride];
    return x;
}

LEHR_INLINE lehr_vector read_factors(const lehr_reading *how, const void *from, int64_t stride, int64_t count) {
    lehr_vector x;
    if (how->stored == LEHR_F32) {
        x = stride == 1 ? lehr_load_first(from, LEHR_F32, count) : gather_floats(from, stride, count);
    } else {
        const lehr_halves halves =
            stride == 1 ? lehr_load_first_halves(from, count) : gather_halves(from, stride, count);
        x = how->stored == LEHR_BF16 ? lehr_widen_bf16(halves) : lehr_widen_f16(halves);
    }
    if (how->factor == LEHR_F32 || how->factor == how->stored)
        return x;
    return how->factor == LEHR_BF16 ? lehr_round_bf16(x) : lehr_widen_f16(lehr_narrow_f16(x));
}

#define EVERY_OTHER(lane, first) (2 * (lane) + (first))

/* A pair may start at any element, and so is aligned to 2 bytes only. */
LEHR_INLINE lehr_vector load_pairs(const char *from, int64_t count) {
#if LEHR_LANES == 16 && !defined LEHR_SANITIZE
    if (count < LEHR_LANES)
        return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#endif
    lehr_vector words = {0};
    __builtin_memcpy(&words, from, (size_t)lehr_min(count, LEHR_LANES) * sizeof(float));
    return words;
}

/* At least one word, and zeros after the first `count`. */
LEHR_INLINE lehr_vector read_words(const reader *r, const char *from, int64_t count) {
    const lehr_reading *how = &r->reading;
    const lehr_vector none = {0};
    if (has_neighbours_as_pairs(r) && how->stored == LEHR_BF16)
        return load_pairs(from, count);
#ifdef __AVX512BF16__ /* these take a subnormal number for 0, as the instruction that multiplies the pairs does */
    if (how->pairs && how->stored == LEHR_F32 && !how->lacks_partner && count >= LEHR_LANES) {
        const lehr_vector *first = (const lehr_vector *)from;
        if (has_neighbours_as_pairs(r))
            return (lehr_vector)_mm512_cvtne2ps_pbh(first[1], first[0]);
        if (r->stride == 1)
            return (lehr_vector)lehr_pair_factors(*first, *(const lehr_vector *)moved(r, from, how->partner));
    }
#endif
    if (has_neighbours_as_pairs(r)) {
        const lehr_vector low = read_factors(how, from, 1, 2 * count);
        const lehr_vector high =
            2 * count > LEHR_LANES ? read_factors(how, moved(r, from, LEHR_LANES), 1, 2 * count - LEHR_LANES) : none;
        return (lehr_vector)lehr_pair_rounded(LEHR_SHUFFLE(low, high, EVERY_OTHER, 0),
                                              LEHR_SHUFFLE(low, high, EVERY_OTHER, 1));
    }
    const lehr_vector first = read_factors(how, from, r->stride, count);
    if (!how->pairs)
        return first;
    return (lehr_vector)lehr_pair_rounded(
        first, how->lacks_partner ? none : read_factors(how, moved(r, from, how->partner), r->stride, count));
}

/* For a reader that is not known at compile time. */
static __attribute__((noinline)) lehr_vector read_any_words(const reader *r, const char *from, int64_t count) {
    return read_words(r, from, count);
}

LEHR_INLINE void fetch(const reader *r, const char *from) {
    __builtin_prefetch(from, 0, 2);
    if (r->reading.pairs)
        __builtin_prefetch(moved(r, from, r->stride == 2 ? LEHR_LANES : r->reading.partner), 0, 2);
}

/* The vectors run along the columns. */
LEHR_INLINE void copy_rows(const lehr_packing *p, const reader *r, const bool is_known) {
    for (int64_t first = 0; first < p->steps; first += STREAMS) {
        const int64_t steps = lehr_min(STREAMS, p->steps - first);
        float *panel = p->to + first * p->to_stride;
        for (int64_t column = 0; column < p->columns; column += p->width, panel += p->panel_stride)
            for (int64_t j = 0; j < p->width; j += LEHR_LANES) {
                const int64_t count = p->columns - column - j, room = p->width - j;
                const char *from = moved(r, p->from, first * p->step_stride + (column + j) * r->stride);
                float *to = panel + j;
                for (int64_t step = 0; step < steps;
                     step++, from = moved(r, from, p->step_stride), to += p->to_stride) {
                    fetch(r, moved(r, from, STREAMS * p->step_stride));
                    if (is_known && count >= LEHR_LANES && room >= LEHR_LANES)
                        *(lehr_vector *)to = read_words(r, from, LEHR_LANES);
                    else if (count > 0)
                        lehr_store_first(to, LEHR_F32,
                                         is_known ? read_words(r, from, count) : read_any_words(r, from, count), room);
                    else
                        lehr_store_first(to, LEHR_F32, (lehr_vector){0}, room);
                }
            }
    }
}

/* Up to a vector of steps, from the rows of `square`, which are columns. */
static __attribute__((noinline)) void store_transposed(const lehr_vector *square, int64_t steps, float *to,
                                                       int64_t to_stride, int64_t room) {
    lehr_vector x[LEHR_LANES];
    LEHR_UNROLLED
    for (int i = 0; i < LEHR_LANES; i++)
        x[i] = square[i];
    lehr_transpose_words(x);
    LEHR_UNROLLED
    for (int i = 0; i < LEHR_LANES; i++)
        if (i < steps)
            lehr_store_first(to + i * to_stride, LEHR_F32, x[i], room);
}

/* The vectors run along the steps, and are transposed. */
LEHR_INLINE void copy_columns(const lehr_packing *p, const reader *r, const bool is_known) {
    _Alignas(sizeof(lehr_vector)) lehr_vector square[LEHR_LANES];
    float *panel = p->to;
    for (int64_t column = 0; column < p->columns; column += p->width, panel += p->panel_stride)
        for (int64_t first = 0; first < p->steps; first += STRIP_STEPS)
            for (int64_t j = 0; j < p->width; j += LEHR_LANES)
                for (int64_t step = first; step < lehr_min(first + STRIP_STEPS, p->steps); step += LEHR_LANES) {
                    const int64_t steps = p->steps - step, columns = lehr_bound(p->columns - column - j, 0, LEHR_LANES);
                    const char *from = moved(r, p->from, (column + j) * p->column_stride + step * p->step_stride);
                    for (int64_t i = 0; i < columns; i++, from = moved(r, from, p->column_stride)) {
                        fetch(r, moved(r, from, LEHR_LANES * p->column_stride));
                        square[i] = is_known ? read_words(r, from, steps) : read_any_words(r, from, steps);
                    }
                    for (int64_t i = columns; i < LEHR_LANES; i++)
                        square[i] = (lehr_vector){0};
                    store_transposed(square, steps, panel + step * p->to_stride + j, p->to_stride, p->width - j);
                }
}

LEHR_INLINE void copy(const lehr_packing *p, const reader r, bool transposes, const bool is_known) {
    if (transposes)
        copy_columns(p, &r, is_known);
    else
        copy_rows(p, &r, is_known);
}

/* Copies, and gives true, if the reader is the one that the constants describe. With a stride of 2 its pairs are
 * neighbours. */
LEHR_INLINE bool copy_if(const lehr_packing *p, const reader *r, bool transposes, const lehr_dtype stored,
                         const lehr_dtype factor, const bool pairs, const int64_t stride) {
    const lehr_reading *how = &r->reading;
    const bool is_exact = how->factor == LEHR_F32 || how->factor == how->stored;
    if (how->stored != stored || (factor == stored ? !is_exact : how->factor != factor) || how->pairs != pairs ||
        how->lacks_partner || r->stride != stride || (stride == 2 && how->partner != 1))
        return false;
    copy(p, (reader){{stored, factor, pairs, .partner = stride == 2 ? 1 : how->partner}, stride}, transposes, true);
    return true;
}

/* The commonest readers have loops of their own. */
void LEHR_FOR_ISA(lehr_pack)(const lehr_packing *packing) {
    const lehr_packing p = *packing;
    const bool transposes = p.columns > 1 && p.steps > 1 && p.step_stride > 0 && p.step_stride < p.column_stride;
    const reader r = {p.reading, transposes ? p.step_stride : p.column_stride};
    if (copy_if(&p, &r, transposes, LEHR_F32, LEHR_F32, false, 1) ||
        copy_if(&p, &r, transposes, LEHR_BF16, LEHR_BF16, false, 1) ||
        copy_if(&p, &r, transposes, LEHR_F32, LEHR_BF16, false, 1))
        return;
    if (LEHR_MULTIPLIES_PAIRS && (copy_if(&p, &r, transposes, LEHR_BF16, LEHR_BF16, true, 1) ||
                                  copy_if(&p, &r, transposes, LEHR_BF16, LEHR_BF16, true, 2) ||
                                  copy_if(&p, &r, transposes, LEHR_F32, LEHR_BF16, true, 1) ||
                                  copy_if(&p, &r, transposes, LEHR_F32, LEHR_BF16, true, 2)))
        return;
    copy(&p, r, transposes, false);
}
