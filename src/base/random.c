#include <lehr/random.h>

#include <math.h>

#include "base/philox.h"

/* The seed is the key, and the position and the stream are the counter, so no two streams overlap. */
static lehr_philox_block next_block(lehr_random *random) {
    const uint64_t position = random->position++, stream = random->stream;
    const lehr_philox_block counter = {
        {(uint32_t)position, (uint32_t)(position >> 32), (uint32_t)stream, (uint32_t)(stream >> 32)}};
    return lehr_philox(counter, random->seed);
}

static uint64_t join(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }
static double to_unit_interval(uint64_t bits) { return (double)(bits >> 11) * 0x1p-53; }

uint64_t lehr_random_bits(lehr_random *random) {
    const lehr_philox_block block = next_block(random);
    return join(block.word);
}

double lehr_random_uniform(lehr_random *random) { return to_unit_interval(lehr_random_bits(random)); }

int64_t lehr_random_below(lehr_random *random, int64_t bound) {
    if (bound <= 0)
        return 0;
    const uint64_t range = (uint64_t)bound;
    const uint64_t surplus = -range % range; /* 2^64 mod range: so many draws would favour the small results */
    uint64_t bits;
    do
        bits = lehr_random_bits(random);
    while (bits < surplus);
    return (int64_t)(bits % range);
}

/* Box and Muller's transform, on the two halves of one block. */
double lehr_random_normal(lehr_random *random) {
    const lehr_philox_block block = next_block(random);
    const double radius = sqrt(-2 * log(1 - to_unit_interval(join(block.word))));
    return radius * cos(2 * M_PI * to_unit_interval(join(block.word + 2)));
}

static double log_uniform(lehr_random *random) { return log(1 - lehr_random_uniform(random)); }

/* The logarithm of a Gamma(shape) draw, by Marsaglia and Tsang's method: for a small shape the draw itself underflows.
 * The method needs a shape of at least 1, and Gamma(s) is Gamma(s + 1) U^(1/s). */
static double log_gamma_draw(lehr_random *random, double shape) {
    const double boost = shape < 1 ? log_uniform(random) / shape : 0;
    const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        const double x = lehr_random_normal(random), root = 1 + c * x, v = root * root * root;
        if (v > 0 && log_uniform(random) < x * x / 2 + d * (1 - v + log(v)))
            return log(d) + log(v) + boost;
    }
}

/* X / (X + Y), for X from Gamma(a) and Y from Gamma(b). */
double lehr_random_beta(lehr_random *random, double a, double b) {
    if (!(a > 0 && b > 0 && isfinite(a) && isfinite(b)))
        return NAN;
    const double log_x = log_gamma_draw(random, a);
    const double log_y = log_gamma_draw(random, b);
    if (isinf(log_x) && isinf(log_y)) /* shapes this small leave all the mass at 0 and 1 */
        return lehr_random_uniform(random) < a / (a + b);
    return 1 / (1 + exp(log_y - log_x));
}

/* Fisher and Yates's shuffle, inside out. */
void lehr_random_permutation(lehr_random *random, int64_t *order, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t j = lehr_random_below(random, i + 1);
        order[i] = j < i ? order[j] : i;
        order[j] = i;
    }
}
