#include "support/workspace.h"

int workspace_setup(void **state) {
    workspace *w = *state = test_malloc(sizeof *w);
    *w = (workspace){open_context(LEHR_BACKEND_CPU), scratch_create()};
    return 0;
}

int workspace_teardown(void **state) {
    workspace *w = *state;
    close_context(w->context);
    scratch_destroy(w->files);
    test_free(w);
    return 0;
}

void expect_ok(const workspace *w, lehr_status status) {
    if (status != LEHR_OK)
        fail_msg("%s", lehr_error_message(w->context));
}
