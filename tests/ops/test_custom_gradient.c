#include "support/steps.h"

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

/* a * b, with gradients that are not its own: dy + b for a, and none for b. */
static lehr_value odd_product(lehr_graph *g, lehr_value a, lehr_value b) {
    const lehr_value seed = lehr_detach(g, lehr_mul(g, a, b)), of_a = lehr_add(g, seed, b);
    return lehr_custom_gradient(g, seed, &a, &of_a, 1);
}

static void the_formula_takes_the_place_of_the_derivative(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value a = lehr_input(g, vector_of(*state, 1, 2)), b = lehr_input(g, vector_of(*state, 3, 5));
    const lehr_value y = odd_product(g, odd_product(g, a, b), b), loss = total(g, lehr_mul(g, y, y));
    assert_true(lehr_has_grad(g, loss, a));
    assert_false(lehr_has_grad(g, loss, b));
    const lehr_tensor *value = output_of(g, y), *of_a = output_of(g, lehr_grad(g, loss, a)),
                      *of_b = output_of(g, lehr_grad(g, loss, b));
    run_step(g);
    assert_holds(value, 9, 50);
    assert_holds(of_a, 24, 110);
    assert_holds(of_b, 0, 0);
}

static void a_formula_may_be_the_seed_or_ignore_it(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value inputs[] = {lehr_input(g, vector_of(*state, 1, 2)), lehr_input(g, vector_of(*state, 3, 5))};
    const lehr_value seed = lehr_detach(g, lehr_mul(g, inputs[0], inputs[1])), gradients[] = {seed, inputs[0]};
    const lehr_value y = lehr_custom_gradient(g, seed, inputs, gradients, 2), loss = total(g, lehr_mul(g, y, y));
    const lehr_tensor *first = output_of(g, lehr_grad(g, loss, inputs[0])),
                      *second = output_of(g, lehr_grad(g, loss, inputs[1]));
    run_step(g);
    assert_holds(first, 6, 20);
    assert_holds(second, 1, 2);
}

static void a_formula_of_another_type_is_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2)), seed = lehr_detach(g, total(g, x));
    lehr_custom_gradient(g, seed, &x, &seed, 1);
    assert_pending(*state, LEHR_ERROR_SHAPE, "custom_gradient", "f32[2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(the_formula_takes_the_place_of_the_derivative),
        context_test(a_formula_may_be_the_seed_or_ignore_it),
        context_test(a_formula_of_another_type_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
