/* The curve of the loss within the progress bar. */
#include <math.h>

#include "support/workspace.h"
#include "train/sparkline.h"

enum { STEPS = 8 };

/* A run of STEPS steps that was resumed at `first`, and has come to `end`. */
static const char *curve(const workspace *w, const double losses[STEPS], int first, int end, int width) {
    lehr_sparkline line = {0};
    lehr_text text = {.arena = &w->files->arena};
    for (int step = first; step < end; step++)
        lehr_sparkline_add(&line, (double)step / STEPS, (double)(step + 1) / STEPS, losses[step]);
    lehr_sparkline_write(&line, &text, width * end / STEPS, width);
    return lehr_string(&text);
}

static void it_spans_the_losses_so_far_at_any_width(void **state) {
    const double falling[STEPS] = {7, 6, 5, 4, 3, 2, 1, 0}, level[STEPS] = {3, 3};
    assert_string_equal(curve(*state, falling, 0, STEPS, 8), "█▇▆▅▄▃▂▁");
    assert_string_equal(curve(*state, falling, 0, STEPS, 4), "█▆▃▁");
    assert_string_equal(curve(*state, falling, 0, 2, 16), "██▁▁");
    assert_string_equal(curve(*state, falling, 0, 0, 8), "");
    assert_string_equal(curve(*state, level, 0, 2, 8), "██");
}

static void what_is_unknown_is_shaded(void **state) {
    const double losses[STEPS] = {9, 9, 1, NAN, 0};
    assert_string_equal(curve(*state, losses, 2, 5, 8), "▒▒█▒▁");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(it_spans_the_losses_so_far_at_any_width),
        workspace_test(what_is_unknown_is_shaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
