/* Small integer helpers. */
#ifndef LEHR_BASE_INTEGERS_H
#define LEHR_BASE_INTEGERS_H

#include <stdint.h>

static inline int64_t lehr_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t lehr_max(int64_t a, int64_t b) { return a > b ? a : b; }
/* An option whose default is 1. */
static inline int64_t lehr_or_one(int64_t setting) { return setting ? setting : 1; }
static inline int64_t lehr_bound(int64_t x, int64_t low, int64_t high) { return lehr_max(low, lehr_min(x, high)); }

/* For any a, and b > 0. */
static inline int64_t lehr_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t lehr_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t lehr_round_up(int64_t a, int64_t b) { return lehr_ceil_div(a, b) * b; }

#endif
