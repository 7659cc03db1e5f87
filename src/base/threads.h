/* Starting threads, and setting their floating-point mode. */
#ifndef LEHR_BASE_THREADS_H
#define LEHR_BASE_THREADS_H

#include <fenv.h>
#include <pthread.h>

/* pthread_create for a background thread. The thread blocks every signal except those that it raises itself, such as
 * SIGSEGV, so the caller's threads still get Ctrl-C. Returns 0 or an errno. */
int lehr_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* A host program may have set flush-to-zero or a rounding mode on its own thread only. Results would then depend on
 * which thread ran which task. So every thread computes in the default mode, and restores its own afterwards. */
typedef fenv_t lehr_float_mode;

static inline lehr_float_mode lehr_float_mode_enter(void) {
    lehr_float_mode previous;
    (void)fegetenv(&previous);
    (void)fesetenv(FE_DFL_ENV);
    return previous;
}

static inline void lehr_float_mode_leave(const lehr_float_mode *previous) { (void)fesetenv(previous); }

#endif
