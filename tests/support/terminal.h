#ifndef LEHR_TESTS_TERMINAL_H
#define LEHR_TESTS_TERMINAL_H

/* The master side of a new terminal. Skips the test on a system that has none, as in a root without /dev/pts. */
int open_terminal(unsigned short columns);

#endif
