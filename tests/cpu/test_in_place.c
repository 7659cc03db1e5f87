/* Loops that store a result over an operand, against the eager backend. */
#include <omp.h>

#include <lehr/explain.h>

#include "support/steps.h"

enum { ROWS = 4096, WIDTH = 64, NARROW = 8 };

static lehr_value centred(lehr_graph *g, lehr_value x) { return lehr_sub(g, x, lehr_mean(g, x, LEHR_INTS(0), true)); }
static lehr_value softmax(lehr_graph *g, lehr_value x) { return lehr_softmax(g, centred(g, x), 1); }

static lehr_value shifted(lehr_graph *g, lehr_value x) {
    const lehr_value parts[] = {lehr_narrow(g, x, 0, lehr_fixed(ROWS - 1), lehr_fixed(1)),
                                lehr_narrow(g, x, 0, lehr_fixed(0), lehr_fixed(ROWS - 1))};
    return lehr_add(g, centred(g, x), lehr_cat(g, parts, 2, 0));
}

/* The loop stands between two products, so that its operand and its result are both in memory. */
static lehr_graph *record(lehr_context *context, lehr_value (*loop)(lehr_graph *g, lehr_value x),
                          lehr_tensor **result) {
    lehr_manual_seed(context, 1);
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = random_input(g, LEHR_INTS(ROWS, NARROW), 1),
                     first = random_input(g, LEHR_INTS(NARROW, WIDTH), 1);
    const lehr_value second = random_input(g, LEHR_INTS(WIDTH, NARROW), 1);
    *result = output_of(g, lehr_matmul(g, loop(g, lehr_matmul(g, x, first)), second));
    return g;
}

static void only_an_element_that_is_done_with_is_overwritten(void **state) {
    static const struct {
        lehr_value (*loop)(lehr_graph *g, lehr_value x);
        int arrays;
    } cases[] = {{centred, 1}, {softmax, 1}, {shifted, 2}};
    lehr_context *eager = open_context(LEHR_BACKEND_EAGER);
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        lehr_tensor *got, *want;
        const lehr_report *report;
        assert_int_equal(lehr_explain(record(*state, cases[i].loop, &got), NULL, &report), LEHR_OK);
        assert_int_equal((report->peak_bytes - report->tensor_bytes) / (int64_t)sizeof(float[ROWS][WIDTH]),
                         cases[i].arrays);
        run_step(record(*state, cases[i].loop, &got));
        run_step(record(eager, cases[i].loop, &want));
        for (int64_t at = 0; at < lehr_tensor_count(want); at++)
            assert_true(is_close(lehr_tensor_get(got, at), lehr_tensor_get(want, at), 1e-4));
    }
    close_context(eager);
}

int main(void) {
    omp_set_num_threads(1); /* each thread's scratch counts as memory */
    const struct CMUnitTest tests[] = {test_on(cpu, only_an_element_that_is_done_with_is_overwritten)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
