/* What progress bars share. They are drawn on standard error. */
#ifndef LEHR_TRAIN_TERMINAL_H
#define LEHR_TRAIN_TERMINAL_H

#include "base/text.h"

#define LEHR_ERASE_LINE "\r\033[K"
#define LEHR_SECONDS_BETWEEN_DRAWS 0.1
#define LEHR_SECONDS_BETWEEN_LINES 10.0 /* where there is no terminal */

enum { LEHR_MIN_BAR = 8, LEHR_MAX_BAR = 40 };

/* Whether standard error is a terminal that can redraw a line. */
bool lehr_has_terminal(void);
int lehr_terminal_columns(void);
bool lehr_terminal_speaks_utf8(void);
/* As in "  1:05 left". */
void lehr_append_time_left(lehr_text *text, double seconds);

#endif
