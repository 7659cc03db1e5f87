/* Trains with standard error on a pseudo-terminal, and looks at what arrives there. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lehr/lehr.h>

#include "support/terminal.h"
#include "support/toy_task.h"
#include "support/workspace.h"

enum { OUTPUT_BYTES = 4096 };

static lehr_status warn_in_step_2(void *self, lehr_event event, lehr_train_state *state) {
    (void)self;
    if (event == LEHR_EVENT_BATCH_START && state->position.step == 2)
        lehr_warn(state->context, "look");
    return LEHR_OK;
}

static lehr_status fit_with_stderr(const workspace *w, int descriptor) {
    lehr_trainer_options options = toy_task(w->context, 0.1);
    lehr_callback *const callbacks[] = {lehr_progress(w->context),
                                        lehr_callback_create(w->context, warn_in_step_2, NULL, 0)};
    options.callbacks = callbacks;
    options.callback_count = 2;
    options.batch_size = 1;
    lehr_set_log_writer(w->context, NULL, NULL);
    const int saved = dup(STDERR_FILENO);
    assert_true(saved >= 0 && descriptor >= 0 && dup2(descriptor, STDERR_FILENO) >= 0);
    const lehr_status status = lehr_fit(lehr_trainer_create(w->context, &options));
    lehr_warn(w->context, "afterwards");
    assert_true(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0 && close(descriptor) == 0);
    return status;
}

static char *output_on_terminal(const workspace *w, unsigned short columns) {
    const int screen = open_terminal(columns);
    expect_ok(w, fit_with_stderr(w, open(ptsname(screen), O_WRONLY | O_NOCTTY)));
    char *output = LEHR_NEW(&w->files->arena, char, OUTPUT_BYTES + 1);
    for (ssize_t size = 0, got; (got = read(screen, output + size, OUTPUT_BYTES - size)) > 0;)
        size += got;
    assert_int_equal(close(screen), 0);
    return output;
}

static void the_bar_fits_and_no_warning_tears_it(void **state) {
    static const unsigned short widths[] = {200, 80, 60, 20, 1};
    const workspace *w = *state;
    scratch_setenv(w->files, "TERM", "xterm");
    scratch_setenv(w->files, "LC_ALL", "C");
    for (int c = 0; c < LEHR_LENGTH(widths); c++) {
        char *output = output_on_terminal(w, widths[c]);
        assert_contains(output, "\r\033[Klehr: warning: look\r\n");
        assert_contains(output, "\r\033[Klehr: warning: afterwards\r\n");
        assert_contains(output, "\r\033[Kepoch 1/1  loss/eval ");
        assert_int_equal(strstr(output, "###") != NULL, widths[c] >= 80);
        assert_true(widths[c] < 60 || strstr(output, " left\033[K"));
        for (const char *part; (part = strsep(&output, "\r"));)
            if (strchr(part, '\033'))
                assert_in_range(strcspn(part, "\033"), 0, widths[c] - 1);
    }
}

static void a_file_gets_plain_lines(void **state) {
    const workspace *w = *state;
    expect_ok(w, fit_with_stderr(w, open(scratch_write_text(w->files, "log", ""), O_WRONLY)));
    const char *output = scratch_read(w->files, "log", NULL);
    assert_null(strpbrk(output, "\r\033"));
    assert_contains(output, "epoch 1/1  step 1/5  loss 0.5514\nlehr: warning: look\n");
    assert_contains(output, "epoch 1/1  step 5/5  mean loss ");
    assert_contains(output, " samples/s\nepoch 1/1  loss/eval ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(the_bar_fits_and_no_warning_tears_it),
        workspace_test(a_file_gets_plain_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
