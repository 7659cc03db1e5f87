/* What the command does about the signals that ask training to stop. */
#ifndef LEHR_DIST_LAUNCHER_STOP_H
#define LEHR_DIST_LAUNCHER_STOP_H

#include "base/signals.h"

/* A shell's exit status for a command that a signal ended is this plus the signal. */
enum { LEHR_EXIT_BY_SIGNAL = 128 };
/* For a stall or a lost link, after which it is worth starting the job again. It is sysexits.h's EX_TEMPFAIL. */
enum { LEHR_EXIT_TRY_AGAIN = 75 };

/* From now on the stop signals end training after the current step. A second Ctrl-C ends the process at once. */
void lehr_catch_stop_signals(void);
/* The first signal that was caught, or 0. */
int lehr_caught_signal(void);
/* Prints the response to a first Ctrl-C. */
void lehr_say_stopping(void);

/* The escape sequence that erases a progress bar before a line on standard error; "" if that is no terminal. */
const char *lehr_clear_line(void);

#endif
