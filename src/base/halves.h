/* 16-bit floats, all of which f32 holds exactly. Conversions to them round to nearest, with ties to even. */
#ifndef LEHR_BASE_HALVES_H
#define LEHR_BASE_HALVES_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float lehr_from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline uint32_t lehr_bits_of(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline float lehr_from_bf16(uint16_t half) { return lehr_from_bits((uint32_t)half << 16); }

static inline uint16_t lehr_to_bf16(float number) {
    const uint32_t bits = lehr_bits_of(number);
    return isnan(number) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float lehr_from_f16(uint16_t half) {
    enum { FRACTION_BITS = 10, TOP_EXPONENT = 31, BIAS_DIFFERENCE = 127 - 15 };
    const uint32_t exponent = half >> FRACTION_BITS & TOP_EXPONENT, fraction = half & ((1U << FRACTION_BITS) - 1);
    const uint32_t wide_exponent = exponent == TOP_EXPONENT ? UINT8_MAX : exponent + BIAS_DIFFERENCE;
    const float size = exponent == 0 ? (float)fraction * 0x1p-24F
                                     : lehr_from_bits(wide_exponent << 23 | fraction << (23 - FRACTION_BITS));
    return half >> 15 ? -size : size;
}

static inline uint16_t lehr_to_f16(float number) {
    enum { DROPPED_BITS = 13, BIAS_DIFFERENCE = 127 - 15, INFINITE = 0x7C00, NOT_A_NUMBER = 0x7E00 };
    const float size = fabsf(number);
    const uint32_t sign = lehr_bits_of(number) >> 16 & 0x8000, bits = lehr_bits_of(size);
    if (!(size < 65520))
        return (uint16_t)(sign | (isnan(number) ? NOT_A_NUMBER : INFINITE));
    if (size < 0x1p-14F) /* floats near 1/2 are as far apart as the subnormal numbers of f16 */
        return (uint16_t)(sign | (lehr_bits_of(size + 0.5F) - lehr_bits_of(0.5F)));
    const uint32_t rounded = bits + (1U << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1);
    return (uint16_t)(sign | (rounded - ((uint32_t)BIAS_DIFFERENCE << 23)) >> DROPPED_BITS);
}

#endif
