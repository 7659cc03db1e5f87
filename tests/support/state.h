/* Checks on a module's parameters and buffers. */
#ifndef LEHR_TESTS_STATE_H
#define LEHR_TESTS_STATE_H

#include "support/steps.h"

/* The whole state, in order, as in "fc.weight[2,3] fc.bias[2]". */
void assert_state(lehr_module *module, const char *want);

/* Hashes of the elements, for comparing bits. The optimizer may be NULL. */
uint64_t digest_of_tensor(const lehr_tensor *tensor);
uint64_t digest_of_state(lehr_module *module, lehr_optimizer *optimizer);

#endif
