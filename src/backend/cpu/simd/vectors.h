/* Operations on vectors that C's operators lack. */
#ifndef LEHR_BACKEND_CPU_SIMD_VECTORS_H
#define LEHR_BACKEND_CPU_SIMD_VECTORS_H

#include "backend/cpu/simd/simd.h"
#include "base/integers.h"

#if LEHR_LANES > 4
#include <immintrin.h>
#endif

#ifdef LEHR_SANITIZE /* with a check on each access, unrolled tiles are slow to build */
#define LEHR_INLINE static inline
#define LEHR_UNROLLED
#else
#define LEHR_INLINE static inline __attribute__((always_inline))
#define LEHR_UNROLLED _Pragma("GCC unroll 16")
#endif

/* Keeps the compiler from making several pointers of it, each of which it would have to move. */
#define LEHR_ONE_POINTER(x) __asm__("" : "+r"(x))

typedef int32_t lehr_lane_ints __attribute__((vector_size(sizeof(lehr_vector))));

/* f(lane, x) for each lane, as a list. */
#define LEHR_FOUR_LANES(f, first, x) f((first), x), f((first) + 1, x), f((first) + 2, x), f((first) + 3, x)
#if LEHR_LANES == 16
#define LEHR_EACH_LANE(f, x)                                                                                           \
    LEHR_FOUR_LANES(f, 0, x), LEHR_FOUR_LANES(f, 4, x), LEHR_FOUR_LANES(f, 8, x), LEHR_FOUR_LANES(f, 12, x)
#elif LEHR_LANES == 8
#define LEHR_EACH_LANE(f, x) LEHR_FOUR_LANES(f, 0, x), LEHR_FOUR_LANES(f, 4, x)
#else
#define LEHR_EACH_LANE(f, x) LEHR_FOUR_LANES(f, 0, x)
#endif

/* Each lane takes the element source(lane, x) of a and b together. */
#ifdef __clang__
#define LEHR_SHUFFLE(a, b, source, x) __builtin_shufflevector(a, b, LEHR_EACH_LANE(source, x))
#else
#define LEHR_SHUFFLE(a, b, source, x) __builtin_shuffle(a, b, (lehr_lane_ints){LEHR_EACH_LANE(source, x)})
#endif

LEHR_INLINE lehr_vector lehr_splat(float x) { return x - (lehr_vector){0}; }

LEHR_INLINE lehr_vector lehr_choose(lehr_lane_ints mask, lehr_vector a, lehr_vector b) {
    return (lehr_vector)((mask & (lehr_lane_ints)a) | (~mask & (lehr_lane_ints)b));
}

/* b, if either is NaN. */
LEHR_INLINE lehr_vector lehr_larger(lehr_vector a, lehr_vector b) {
#if LEHR_LANES == 16
    return _mm512_max_ps(a, b);
#elif LEHR_LANES == 8
    return _mm256_max_ps(a, b);
#else
    return lehr_choose(a > b, a, b);
#endif
}

LEHR_INLINE lehr_vector lehr_smaller(lehr_vector a, lehr_vector b) {
#if LEHR_LANES == 16
    return _mm512_min_ps(a, b);
#elif LEHR_LANES == 8
    return _mm256_min_ps(a, b);
#else
    return lehr_choose(a < b, a, b);
#endif
}

LEHR_INLINE bool lehr_any(lehr_lane_ints mask) {
#if LEHR_LANES == 16
    return _mm512_movepi32_mask((__m512i)mask);
#elif LEHR_LANES == 8
    return _mm256_movemask_ps((__m256)mask);
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

/* These two touch only the first `count` elements, which is at least 1 and may be more than a vector has. */

LEHR_INLINE lehr_vector lehr_load_first_floats(const float *from, int64_t count) {
    if (count >= LEHR_LANES) /* some processors prefetch nothing for a masked load */
        return *(const lehr_vector *)from;
#if LEHR_LANES == 16 && !defined LEHR_SANITIZE /* the sanitizers cannot see masked instructions */
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#else
    lehr_vector x = {0};
    for (int64_t lane = 0; lane < count; lane++)
        x[lane] = from[lane];
    return x;
#endif
}

LEHR_INLINE void lehr_store_first_floats(float *to, lehr_vector x, int64_t count) {
    if (count >= LEHR_LANES) {
        *(lehr_vector *)to = x;
        return;
    }
#if LEHR_LANES == 16 && !defined LEHR_SANITIZE
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
#else
    for (int64_t lane = 0; lane < count; lane++)
        to[lane] = x[lane];
#endif
}

#endif
