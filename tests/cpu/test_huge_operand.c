/* The gradient of a language model's output layer, whose weight is far larger than its batch. */
#include <omp.h>

#include <lehr/explain.h>

#include "support/steps.h"

enum { TOKENS = 512, WORDS = 8192, WIDTH = 1024 };

static void neither_the_weight_nor_the_result_is_copied(void **state) {
    for (int threads = 1; threads <= 4; threads *= 4)
        for (int sums_columns = 0; sums_columns < 2; sums_columns++) {
            omp_set_num_threads(threads);
            lehr_graph *g = lehr_begin(*state);
            const lehr_value dy = zeros_in(g, LEHR_F32, LEHR_INTS(TOKENS, WORDS));
            const lehr_value dx = lehr_matmul(g, dy, zeros_in(g, LEHR_F32, LEHR_INTS(WORDS, WIDTH)));
            output_of(g, sums_columns ? lehr_sum(g, dx, LEHR_INTS(0), false) : dx);
            const lehr_report *report;
            assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
            assert_in_range(report->peak_bytes - report->tensor_bytes, 0, 2 * sizeof(float[TOKENS][WIDTH]));
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {test_on(cpu, neither_the_weight_nor_the_result_is_copied)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
