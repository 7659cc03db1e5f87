/* Elapsed time, and waiting. */
#ifndef LEHR_BASE_CLOCK_H
#define LEHR_BASE_CLOCK_H

#include <sched.h>
#include <time.h>

/* Monotonic time, from an arbitrary origin. */
static inline double lehr_seconds(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Call it in each round of a polling loop that began at `since`. It yields the core at first, and later sleeps. */
static inline void lehr_idle(double since) {
    enum { NAP_NANOSECONDS = 100000 };
    static const double seconds_awake = 0.25; /* a longer wait is for a rank that compiles, or reads data */
    if (lehr_seconds() - since < seconds_awake)
        (void)sched_yield();
    else
        (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}

#endif
