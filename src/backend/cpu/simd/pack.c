/* Copies an operand into panels of words, whose rows follow one another, and converts its elements on the way. */
#include "backend/cpu/simd/halves.h"

enum {
    STREAMS = 8,       /* rows that are read side by side, so that whole lines are written */
    STRIP_STEPS = 256, /* that are transposed at a time, so that the panel's rows stay in cache */
};

/* The commonest ways to make a vector of words have loops of their own. */
typedef enum {
    SAME_WORDS,   /* f32 as it is, or bf16 whose pairs lie side by side */
    WIDENED_BF16, /* consecutive elements */
    PAIRED_BF16,  /* two runs of consecutive elements */
    CONVERTED,    /* any other */
} method;

/* Reads words whose first elements lie `stride` elements apart. */
typedef struct {
    lehr_reading reading;
    int64_t stride, bytes;
} reader;

static method method_of(const reader *r) {
    const lehr_reading *how = &r->reading;
    if (how->stored == LEHR_F32)
        return how->factor == LEHR_F32 && r->stride == 1 ? SAME_WORDS : CONVERTED;
    if (how->stored != LEHR_BF16 || how->factor == LEHR_F16 || how->lacks_partner)
        return CONVERTED;
    if (r->stride == 1)
        return how->pairs ? PAIRED_BF16 : WIDENED_BF16;
    return how->pairs && r->stride == 2 && how->partner == 1 ? SAME_WORDS : CONVERTED;
}

static lehr_vector gather_floats(const float *from, int64_t stride, int64_t count) {
    lehr_vector x = {0};
    for (int64_t lane = 0; lane < lehr_min(count, LEHR_LANES); lane++)
        x[lane] = from[lane * stride];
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

static lehr_vector convert(const reader *r, const char *from, int64_t count) {
    const lehr_reading *how = &r->reading;
    const lehr_vector none = {0};
    if (how->pairs && !how->lacks_partner && r->stride == 2 && how->partner == 1) {
        const lehr_vector low = read_factors(how, from, 1, 2 * count);
        const lehr_vector high =
            2 * count > LEHR_LANES ? read_factors(how, from + LEHR_LANES * r->bytes, 1, 2 * count - LEHR_LANES) : none;
        return (lehr_vector)lehr_pair_rounded(LEHR_SHUFFLE(low, high, EVERY_OTHER, 0),
                                              LEHR_SHUFFLE(low, high, EVERY_OTHER, 1));
    }
    const lehr_vector first = read_factors(how, from, r->stride, count);
    if (!how->pairs)
        return first;
    return (lehr_vector)lehr_pair_rounded(
        first, how->lacks_partner ? none : read_factors(how, from + how->partner * r->bytes, r->stride, count));
}

/* At least one word, and zeros after the first `count`. */
LEHR_INLINE lehr_vector read_words(const reader *r, const char *from, int64_t count, const method m) {
    if (m == SAME_WORDS)
        return lehr_load_first(from, LEHR_F32, count);
    if (m == CONVERTED)
        return convert(r, from, count);
    const uint16_t *halves = (const uint16_t *)from;
    const lehr_vector first = lehr_widen_bf16(lehr_load_first_halves(halves, count));
    if (m == WIDENED_BF16)
        return first;
    return (lehr_vector)lehr_pair_rounded(first,
                                          lehr_widen_bf16(lehr_load_first_halves(halves + r->reading.partner, count)));
}

LEHR_INLINE void fetch(const reader *r, const char *from, const method m) {
    __builtin_prefetch(from, 0, 2);
    if (m == PAIRED_BF16 || (m == CONVERTED && r->reading.pairs))
        __builtin_prefetch(from + (r->stride == 2 ? LEHR_LANES : r->reading.partner) * r->bytes, 0, 2);
}

/* The vectors run along the columns. */
LEHR_INLINE void copy_rows(const lehr_packing *p, const reader *r, const method m) {
    const int64_t step_bytes = p->step_stride * r->bytes;
    for (int64_t first = 0; first < p->steps; first += STREAMS) {
        const int64_t steps = lehr_min(STREAMS, p->steps - first);
        float *panel = p->to + first * p->to_stride;
        for (int64_t column = 0; column < p->columns; column += p->width, panel += p->panel_stride)
            for (int64_t j = 0; j < p->width; j += LEHR_LANES) {
                const int64_t count = p->columns - column - j, room = p->width - j;
                const char *from = (const char *)p->from + first * step_bytes + (column + j) * r->stride * r->bytes;
                float *to = panel + j;
                if (count >= LEHR_LANES && room >= LEHR_LANES)
                    for (int64_t step = 0; step < steps; step++, from += step_bytes, to += p->to_stride) {
                        fetch(r, from + STREAMS * step_bytes, m);
                        *(lehr_vector *)to = read_words(r, from, LEHR_LANES, m);
                    }
                else
                    for (int64_t step = 0; step < steps; step++, from += step_bytes, to += p->to_stride)
                        lehr_store_first(to, LEHR_F32, count > 0 ? read_words(r, from, count, m) : (lehr_vector){0},
                                         room);
            }
    }
}

/* The first `steps` of each of `columns` columns, up to a vector of both, into rows with `room` for words. */
LEHR_INLINE void transpose_square(const lehr_packing *p, const reader *r, const char *from, float *to, int64_t steps,
                                  int64_t columns, int64_t room, const method m) {
    const int64_t column_bytes = p->column_stride * r->bytes;
    lehr_vector square[LEHR_LANES];
    LEHR_UNROLLED
    for (int i = 0; i < LEHR_LANES; i++, from += column_bytes) {
        fetch(r, from + LEHR_LANES * column_bytes, m);
        square[i] = i < columns ? read_words(r, from, steps, m) : (lehr_vector){0};
    }
    lehr_transpose_words(square);
    LEHR_UNROLLED
    for (int i = 0; i < LEHR_LANES; i++)
        if (i < steps)
            lehr_store_first(to + i * p->to_stride, LEHR_F32, square[i], room);
}

/* The vectors run along the steps, and are transposed. */
LEHR_INLINE void copy_columns(const lehr_packing *p, const reader *r, const method m) {
    float *panel = p->to;
    for (int64_t column = 0; column < p->columns; column += p->width, panel += p->panel_stride)
        for (int64_t first = 0; first < p->steps; first += STRIP_STEPS)
            for (int64_t j = 0; j < p->width; j += LEHR_LANES)
                for (int64_t step = first; step < lehr_min(first + STRIP_STEPS, p->steps); step += LEHR_LANES) {
                    const char *from =
                        (const char *)p->from + ((column + j) * p->column_stride + step * p->step_stride) * r->bytes;
                    transpose_square(p, r, from, panel + step * p->to_stride + j, p->steps - step,
                                     p->columns - column - j, p->width - j, m);
                }
}

void LEHR_FOR_ISA(lehr_pack)(const lehr_packing *packing) {
    const lehr_packing p = *packing;
    const bool transposes = p.columns > 1 && p.steps > 1 && p.step_stride > 0 && p.step_stride < p.column_stride;
    const reader r = {p.reading, transposes ? p.step_stride : p.column_stride,
                      p.reading.stored == LEHR_F32 ? sizeof(float) : sizeof(uint16_t)};
    const method m = method_of(&r);
    if (transposes && m == SAME_WORDS)
        copy_columns(&p, &r, SAME_WORDS);
    else if (transposes)
        copy_columns(&p, &r, CONVERTED);
    else if (m == SAME_WORDS)
        copy_rows(&p, &r, SAME_WORDS);
    else if (m == WIDENED_BF16)
        copy_rows(&p, &r, WIDENED_BF16);
    else if (m == PAIRED_BF16 && LEHR_MULTIPLIES_PAIRS)
        copy_rows(&p, &r, PAIRED_BF16);
    else
        copy_rows(&p, &r, CONVERTED);
}
