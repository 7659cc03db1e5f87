/* The signals that ask training to stop. */
#ifndef LEHR_BASE_SIGNALS_H
#define LEHR_BASE_SIGNALS_H

#include <signal.h>

static inline sigset_t lehr_stop_signals(void) {
    sigset_t set;
    (void)sigemptyset(&set);
    (void)sigaddset(&set, SIGINT);
    (void)sigaddset(&set, SIGTERM);
    (void)sigaddset(&set, SIGUSR1); /* mpirun and Slurm pass it on with no deadline */
    return set;
}

#endif
