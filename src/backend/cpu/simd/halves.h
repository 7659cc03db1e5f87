/* Vectors of bf16 and f16: conversions, and the instruction that multiplies pairs of bf16. */
#ifndef LEHR_BACKEND_CPU_SIMD_HALVES_H
#define LEHR_BACKEND_CPU_SIMD_HALVES_H

#include "backend/cpu/simd/vectors.h"
#include "base/halves.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

/* Each lane holds two bf16, with the even term in its low half. */
typedef uint32_t lehr_pairs __attribute__((vector_size(sizeof(lehr_vector))));
typedef uint16_t lehr_halves __attribute__((vector_size(sizeof(lehr_vector) / 2), aligned(2), may_alias));

LEHR_INLINE lehr_vector lehr_widen_bf16(lehr_halves x) {
#if LEHR_LANES == 16
    return (lehr_vector)((lehr_pairs)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif LEHR_LANES == 8
    return (lehr_vector)((lehr_pairs)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#else
    return (lehr_vector)(__builtin_convertvector(x, lehr_pairs) << 16);
#endif
}

LEHR_INLINE lehr_vector lehr_widen_f16(lehr_halves x) {
#if LEHR_LANES == 16
    return _mm512_cvtph_ps((__m256i)x);
#elif LEHR_LANES == 8
    return _mm256_cvtph_ps((__m128i)x);
#elif defined __aarch64__
    return (lehr_vector)vcvt_f32_f16((float16x4_t)x);
#else
    return (lehr_vector){lehr_from_f16(x[0]), lehr_from_f16(x[1]), lehr_from_f16(x[2]), lehr_from_f16(x[3])};
#endif
}

/* To the nearest, and a tie to the even one. */
LEHR_INLINE lehr_vector lehr_round_bf16(lehr_vector x) {
    const lehr_pairs bits = (lehr_pairs)x, is_nan = (lehr_pairs)(x != x); /* NOLINT(misc-redundant-expression) */
    return (lehr_vector)(((bits + 0x7FFF + (bits >> 16 & 1)) | is_nan) & 0xFFFF0000);
}

LEHR_INLINE lehr_halves lehr_narrow_bf16(lehr_vector x) {
    return __builtin_convertvector((lehr_pairs)lehr_round_bf16(x) >> 16, lehr_halves);
}

LEHR_INLINE lehr_halves lehr_narrow_f16(lehr_vector x) {
#if LEHR_LANES == 16
    return (lehr_halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif LEHR_LANES == 8
    return (lehr_halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined __aarch64__
    return (lehr_halves)vcvt_f16_f32((float32x4_t)x);
#else
    return (lehr_halves){lehr_to_f16(x[0]), lehr_to_f16(x[1]), lehr_to_f16(x[2]), lehr_to_f16(x[3])};
#endif
}

LEHR_INLINE lehr_vector lehr_load_bf16(const uint16_t *from) { return lehr_widen_bf16(*(const lehr_halves *)from); }
LEHR_INLINE lehr_vector lehr_load_f16(const uint16_t *from) { return lehr_widen_f16(*(const lehr_halves *)from); }
LEHR_INLINE void lehr_store_bf16(uint16_t *to, lehr_vector x) { *(lehr_halves *)to = lehr_narrow_bf16(x); }
LEHR_INLINE void lehr_store_f16(uint16_t *to, lehr_vector x) { *(lehr_halves *)to = lehr_narrow_f16(x); }

/* Touches only the first `count` elements, which may be more than a vector has. */
LEHR_INLINE lehr_halves lehr_load_first_halves(const uint16_t *from, int64_t count) {
    if (count >= LEHR_LANES)
        return *(const lehr_halves *)from;
#if LEHR_LANES == 16 && !defined LEHR_SANITIZE
    return (lehr_halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
#else
    lehr_halves x = {0};
    for (int64_t lane = 0; lane < count; lane++)
        x[lane] = from[lane];
    return x;
#endif
}

LEHR_INLINE void lehr_store_first_halves(uint16_t *to, lehr_halves x, int64_t count) {
    if (count >= LEHR_LANES) {
        *(lehr_halves *)to = x;
        return;
    }
#if LEHR_LANES == 16 && !defined LEHR_SANITIZE
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << count) - 1), (__m256i)x);
#else
    for (int64_t lane = 0; lane < count; lane++)
        to[lane] = x[lane];
#endif
}

/* The same for f32, bf16 or f16. */

LEHR_INLINE lehr_vector lehr_load_first(const void *from, lehr_dtype dtype, int64_t count) {
    if (dtype == LEHR_F32)
        return lehr_load_first_floats(from, count);
    if (dtype == LEHR_BF16)
        return lehr_widen_bf16(lehr_load_first_halves(from, count));
    return lehr_widen_f16(lehr_load_first_halves(from, count));
}

LEHR_INLINE void lehr_store_first(void *to, lehr_dtype dtype, lehr_vector x, int64_t count) {
    if (dtype == LEHR_F32)
        lehr_store_first_floats(to, x, count);
    else
        lehr_store_first_halves(to, dtype == LEHR_BF16 ? lehr_narrow_bf16(x) : lehr_narrow_f16(x), count);
}

/* Of numbers that bf16 holds exactly. */
LEHR_INLINE lehr_pairs lehr_pair_rounded(lehr_vector even, lehr_vector odd) {
    return (lehr_pairs)even >> 16 | (lehr_pairs)odd;
}

LEHR_INLINE lehr_pairs lehr_pair_up(lehr_vector even, lehr_vector odd) {
    return lehr_pair_rounded(lehr_round_bf16(even), lehr_round_bf16(odd));
}

/* These two are for factors of lehr_add_pairs, and may take a subnormal number for 0 as it does. */

LEHR_INLINE lehr_pairs lehr_pair_factors(lehr_vector even, lehr_vector odd) {
#ifdef __AVX512BF16__
#define LEHR_FROM_BOTH_HALVES(lane, unused) (lane) | (LEHR_LANES + (lane)) << 16
    const lehr_pairs sources = {LEHR_EACH_LANE(LEHR_FROM_BOTH_HALVES, 0)};
    return (lehr_pairs)_mm512_permutexvar_epi16((__m512i)sources, (__m512i)_mm512_cvtne2ps_pbh(odd, even));
#else
    return lehr_pair_up(even, odd);
#endif
}

LEHR_INLINE lehr_halves lehr_narrow_factors(lehr_vector x) {
#ifdef __AVX512BF16__
    return (lehr_halves)_mm512_cvtneps_pbh(x);
#else
    return lehr_narrow_bf16(x);
#endif
}

#if LEHR_MULTIPLIES_PAIRS
/* Adds both products of each lane to its sum. The instructions take a subnormal number for 0. */
LEHR_INLINE lehr_vector lehr_add_pairs(lehr_vector sum, lehr_pairs a, lehr_pairs b) {
#if defined __AVX512BF16__
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
    __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
#else /* for the tests on a machine without it */
    sum += (lehr_vector)(a & 0xFFFF0000) * (lehr_vector)(b & 0xFFFF0000);
    sum += (lehr_vector)(a << 16) * (lehr_vector)(b << 16);
#endif
    return sum;
}
#endif

/* Each stage exchanges the blocks of `d` lanes that lie across the diagonal. */
#define LEHR_UPPER_ROW(lane, d) ((lane) & (d) ? LEHR_LANES + (lane) - (d) : (lane))
#define LEHR_LOWER_ROW(lane, d) ((lane) & (d) ? LEHR_LANES + (lane) : (lane) + (d))
#define LEHR_TRANSPOSE_STAGE(rows, d)                                                                                  \
    LEHR_UNROLLED                                                                                                      \
    for (int i = 0; i < LEHR_LANES; i++)                                                                               \
        if (!(i & (d))) {                                                                                              \
            const lehr_vector upper = (rows)[i], lower = (rows)[i + (d)];                                              \
            (rows)[i] = LEHR_SHUFFLE(upper, lower, LEHR_UPPER_ROW, d);                                                 \
            (rows)[i + (d)] = LEHR_SHUFFLE(upper, lower, LEHR_LOWER_ROW, d);                                           \
        }

/* Moves floats and pairs alike. */
LEHR_INLINE void lehr_transpose_words(lehr_vector rows[LEHR_LANES]) {
#if LEHR_LANES > 8
    LEHR_TRANSPOSE_STAGE(rows, 8)
#endif
#if LEHR_LANES > 4
    LEHR_TRANSPOSE_STAGE(rows, 4)
#endif
    LEHR_TRANSPOSE_STAGE(rows, 2)
    LEHR_TRANSPOSE_STAGE(rows, 1)
}

#endif
