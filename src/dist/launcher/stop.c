#include "dist/launcher/stop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lehr/train.h>

static volatile sig_atomic_t caught;

const char *lehr_clear_line(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0) ? "\r\033[K" : "";
}

/* It must stay safe within a signal handler. */
void lehr_say_stopping(void) {
    static const char line[] = "\nlehr: stopping after this step; press Ctrl-C again to end at once\n";
    const size_t skipped = isatty(STDERR_FILENO) ? 0 : 1; /* a terminal has echoed ^C */
    (void)!write(STDERR_FILENO, line + skipped, sizeof line - 1 - skipped);
}

static void on_signal(int number) {
    const int callers_errno = errno;
    if (!caught)
        caught = number;
    lehr_request_stop();
    if (number == SIGINT)
        lehr_say_stopping();
    errno = callers_errno;
}

/* Only Ctrl-C acts on a second signal: `timeout` and Slurm may deliver one SIGTERM twice. */
void lehr_catch_stop_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_mask = lehr_stop_signals()};
    for (int number = 1; number < NSIG; number++) {
        action.sa_flags = SA_RESTART | (number == SIGINT ? (int)SA_RESETHAND : 0);
        if (sigismember(&action.sa_mask, number) == 1)
            (void)sigaction(number, &action, NULL);
    }
}

int lehr_caught_signal(void) { return caught; }
