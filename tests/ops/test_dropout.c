#include "support/steps.h"

#include <math.h>

#include "ops/ops.h"

enum { ROWS = 64, COUNT = 4096 };

typedef struct {
    const float *y, *dx;
} outcome;

static outcome drop_ones(lehr_context *context, double p) {
    lehr_tensor *ones = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(ROWS, COUNT / ROWS));
    lehr_tensor_fill(ones, 1);
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = lehr_input(g, ones), y = lehr_dropout(g, x, p);
    const lehr_tensor *dropped = output_of(g, y),
                      *dx = output_of(g, lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), x));
    run_step(g);
    return (outcome){lehr_tensor_data(dropped), lehr_tensor_data(dx)};
}

static void the_gradient_has_the_forward_mask(void **state) {
    const double chances[] = {0.5, 0.1, 0.9, 1};
    for (int c = 0; c < LEHR_LENGTH(chances); c++) {
        const double p = chances[c];
        const outcome o = drop_ones(*state, p);
        assert_memory_equal(o.y, o.dx, COUNT * sizeof(float));
        int zeros = 0;
        for (int i = 0; i < COUNT; i++) {
            zeros += o.y[i] == 0;
            assert_true(o.y[i] == 0 || o.y[i] == (float)(1 / (1 - p)));
        }
        assert_true(fabs(zeros - p * COUNT) <= 4 * sqrt(COUNT * p * (1 - p)));
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_seed_repeats_and_steps_differ(void **state) {
    lehr_manual_seed(*state, 7);
    const outcome first = drop_ones(*state, 0.5), second = drop_ones(*state, 0.5);
    int agreements = 0;
    for (int i = 0; i < COUNT; i++)
        agreements += first.y[i] == second.y[i];
    assert_in_range(agreements, COUNT / 2 - 128, COUNT / 2 + 128);

    lehr_context *eager = open_context(LEHR_BACKEND_EAGER);
    lehr_manual_seed(eager, 7);
    assert_memory_equal(drop_ones(eager, 0.5).y, first.y, COUNT * sizeof(float));
    close_context(eager);
}

/* The known answers of Salmon, Moraes, Dror and Shaw's Random123 for Philox 2x32-10. */
static void the_bits_are_philox(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value ones = lehr_input(g, tensor_of(*state, LEHR_I32, LEHR_INTS(2), NUMBERS(0, -1)));
    const lehr_tensor *bits =
        output_of(g, lehr_emit_pointwise(g, LEHR_FN_PHILOX, LEHR_I32, LEHR_OPERANDS(ones, ones, ones)));
    run_step(g);
    assert_memory_equal(lehr_tensor_data(bits), ((uint32_t[]){0xff1dae59, 0x2c3f628b}), 2 * sizeof(uint32_t));
}

static void a_wrong_probability_is_named(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_dropout(g, zeros_in(g, LEHR_F32, LEHR_INTS(3)), 1.5);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "dropout", "1.5", "0 to 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(the_gradient_has_the_forward_mask),
        backend_test(a_seed_repeats_and_steps_differ),
        backend_test(the_bits_are_philox),
        context_test(a_wrong_probability_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
