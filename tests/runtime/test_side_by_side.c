/* Contexts on different threads do not disturb each other. */
#include "support/ranks.h"
#include "support/steps.h"

enum { THREADS = 4, PRODUCTS = 20000, ROUNDS = 25 };

/* Many tiny products, as two calls of BLAS must begin at nearly the same moment to collide. */
static lehr_status multiply_own_numbers(lehr_context *context, void *user) {
    (void)user;
    const double own = lehr_rank(context) + 1;
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(PRODUCTS, 2, 2));
    lehr_tensor *product = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill(x, own);
    lehr_status status = LEHR_OK;
    for (int round = 0; round < ROUNDS && status == LEHR_OK; round++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value input = lehr_input(g, x);
        lehr_output(g, product, lehr_matmul(g, input, input));
        status = lehr_run(g);
        const float *got = lehr_tensor_data(product);
        for (int64_t i = 0; status == LEHR_OK && i < lehr_tensor_count(product); i++)
            if (got[i] != 2 * own * own)
                lehr_fail(context, LEHR_ERROR_VALUE, "found %g in place of %g", got[i], 2 * own * own);
    }
    return status != LEHR_OK ? status : lehr_take_status(context);
}

static void eager_products_stay_right(void **state) {
    (void)state;
    run_ranks_well(THREADS, LEHR_BACKEND_EAGER, multiply_own_numbers, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(eager_products_stay_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
