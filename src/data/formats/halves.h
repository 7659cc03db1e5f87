/* Floats of 16 bits, which f32 holds exactly. */
#ifndef LEHR_DATA_FORMATS_HALVES_H
#define LEHR_DATA_FORMATS_HALVES_H

#include <stdint.h>
#include <string.h>

static inline float lehr_from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline float lehr_from_bf16(uint16_t half) { return lehr_from_bits((uint32_t)half << 16); }

static inline float lehr_from_f16(uint16_t half) {
    enum { FRACTION_BITS = 10, TOP_EXPONENT = 31, BIAS_DIFFERENCE = 127 - 15 };
    const uint32_t exponent = half >> FRACTION_BITS & TOP_EXPONENT, fraction = half & ((1U << FRACTION_BITS) - 1);
    const uint32_t wide_exponent = exponent == TOP_EXPONENT ? UINT8_MAX : exponent + BIAS_DIFFERENCE;
    const float size = exponent == 0 ? (float)fraction * 0x1p-24F
                                     : lehr_from_bits(wide_exponent << 23 | fraction << (23 - FRACTION_BITS));
    return half >> 15 ? -size : size;
}

#endif
