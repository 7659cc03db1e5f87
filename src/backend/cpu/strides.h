/* How far apart the rows of a matrix in scratch lie. */
#ifndef LEHR_BACKEND_CPU_STRIDES_H
#define LEHR_BACKEND_CPU_STRIDES_H

#include "base/integers.h"

enum { LEHR_LINE_FLOATS = 16 };

/* Whole cache lines, and an odd number of them if there are many, so that the rows spread over the cache's sets. */
static inline int64_t lehr_spread_stride(int64_t floats) {
    const int64_t lines = lehr_ceil_div(floats, LEHR_LINE_FLOATS);
    return (lines > 4 ? lines | 1 : lines) * LEHR_LINE_FLOATS;
}

#endif
