/* What each thread does around its share of a step. */
#ifndef LEHR_BASE_THREADS_H
#define LEHR_BASE_THREADS_H

#include <fenv.h>

/* A host may have set flush-to-zero or a rounding mode on its own thread alone, and results would then depend on which
 * thread did what. So every thread computes in the default mode, and restores its own afterwards. */
typedef fenv_t lehr_float_mode;

static inline lehr_float_mode lehr_float_mode_enter(void) {
    lehr_float_mode previous;
    (void)fegetenv(&previous);
    (void)fesetenv(FE_DFL_ENV);
    return previous;
}

static inline void lehr_float_mode_leave(const lehr_float_mode *previous) { (void)fesetenv(previous); }

#endif
