/* Elapsed time. */
#ifndef LEHR_BASE_CLOCK_H
#define LEHR_BASE_CLOCK_H

#include <time.h>

/* Since some fixed moment. */
static inline double lehr_seconds(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

#endif
