/* Counter-based random numbers (Philox 4x32-10). A stream is a pure function of its seed and its number, so a run can
 * be repeated, or resumed at any step, with no saved generator. */
#ifndef LEHR_RANDOM_H
#define LEHR_RANDOM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Initialise as (lehr_random){.seed = ..., .stream = ...}. */
typedef struct {
    uint64_t seed, stream, position;
} lehr_random;

uint64_t lehr_random_bits(lehr_random *random);
/* Uniform in [0, 1). */
double lehr_random_uniform(lehr_random *random);
/* Uniform in [0, bound), for bound > 0. */
int64_t lehr_random_below(lehr_random *random, int64_t bound);
double lehr_random_normal(lehr_random *random);
/* Beta(a, b), for a > 0 and b > 0. */
double lehr_random_beta(lehr_random *random, double a, double b);
/* Fills `order` with a permutation of 0 .. count - 1. */
void lehr_random_permutation(lehr_random *random, int64_t *order, int64_t count);

#ifdef __cplusplus
}
#endif
#endif
