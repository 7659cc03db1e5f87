#include "base/threads.h"

#include <signal.h>

#include "base/arena.h"

int lehr_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument) {
    static const int synchronous[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGXFSZ};
    sigset_t blocked, previous;
    (void)sigfillset(&blocked);
    for (int i = 0; i < LEHR_LENGTH(synchronous); i++)
        (void)sigdelset(&blocked, synchronous[i]);
    (void)pthread_sigmask(SIG_BLOCK, &blocked, &previous); /* a new thread inherits its creator's mask */
    const int cause = pthread_create(thread, NULL, run, argument);
    (void)pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return cause;
}
