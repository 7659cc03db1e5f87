/* Checks on runs of the lehr command. */
#ifndef LEHR_TESTS_COMMAND_H
#define LEHR_TESTS_COMMAND_H

#include "support/scratch.h"

#define run_lehr(s, ...) scratch_run(s, LEHR_COMMAND, __VA_ARGS__)

/* Gives the result back. */
scratch_result expect_success(scratch_result result);
/* Expects the exit status, no result, and one line of error that holds `part`. */
void expect_one_line(scratch_result result, int status, const char *part);

bool same_files(scratch *s, const char *a, const char *b);

#endif
