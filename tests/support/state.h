/* Checks on a module's parameters and buffers. */
#ifndef LEHR_TESTS_STATE_H
#define LEHR_TESTS_STATE_H

#include "support/steps.h"

/* The whole state, in order, as in "fc.weight[2,3] fc.bias[2]". */
void assert_state(lehr_module *module, const char *want);

#endif
