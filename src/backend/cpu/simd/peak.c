/* The processor's best rate of multiply-adds: enough independent sums to hide their latency, and no memory. */
#include "backend/cpu/simd/simd.h"

enum { SUMS = LEHR_REGISTERS * 3 / 4 };

double LEHR_FOR_ISA(lehr_spin)(int64_t rounds) {
    /* The compiler cannot know what these hold, nor drop what is stored in them. */
    volatile float half = 0.5F, port = 1;
    const lehr_vector factor = half + (lehr_vector){0}, term = port + (lehr_vector){0};
    lehr_vector sums[SUMS], total = {0};
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++)
        sums[i] = port + (lehr_vector){0};
    for (int64_t round = 0; round < rounds; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < SUMS; i++)
            sums[i] = sums[i] * factor + term;
    }
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++)
        total += sums[i];
    for (int lane = 0; lane < LEHR_LANES; lane++)
        port = total[lane];
    return 2.0 * SUMS * LEHR_LANES * (double)rounds;
}
