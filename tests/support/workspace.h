/* A context on the CPU backend, together with a scratch folder. */
#ifndef LEHR_TESTS_WORKSPACE_H
#define LEHR_TESTS_WORKSPACE_H

#include "support/steps.h"

typedef struct {
    lehr_context *context;
    scratch *files;
} workspace;

/* Lists a test whose *state is a fresh workspace. */
#define workspace_test(test) cmocka_unit_test_setup_teardown(test, workspace_setup, workspace_teardown)
int workspace_setup(void **state);
int workspace_teardown(void **state);

/* Fails with the context's message unless `status` is LEHR_OK. */
void expect_ok(const workspace *w, lehr_status status);

#endif
