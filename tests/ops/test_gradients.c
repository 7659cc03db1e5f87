/* What finite differences cannot show: kinks, ties and singular points, where the numbers are PyTorch's. */
#include "support/steps.h"

#include <math.h>

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static lehr_value amax_of_all(lehr_graph *g, lehr_value x) { return lehr_amax(g, x, LEHR_ALL_AXES, false); }
static lehr_value amin_of_all(lehr_graph *g, lehr_value x) { return lehr_amin(g, x, LEHR_ALL_AXES, false); }
static lehr_value log_softmax_of_row(lehr_graph *g, lehr_value x) { return lehr_log_softmax(g, x, 0); }
static lehr_value times_detached(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, lehr_detach(g, x)); }

static lehr_value as_square(lehr_graph *g, lehr_value x) {
    return lehr_reshape(g, x, LEHR_SHAPE(lehr_fixed(1), lehr_fixed(2), lehr_fixed(2)));
}

static lehr_value pool_once(lehr_graph *g, lehr_value x) {
    return lehr_max_pool2d(g, as_square(g, x), &(lehr_pool2d_options){.kernel = {2, 2}});
}

static lehr_value pool_padded(lehr_graph *g, lehr_value x) {
    return lehr_max_pool2d(g, as_square(g, x),
                           &(lehr_pool2d_options){.kernel = {3, 3}, .stride = {1, 1}, .padding = {1, 1}});
}

static lehr_value loss_of_class_1(lehr_graph *g, lehr_value x) {
    return lehr_cross_entropy(g, x, lehr_integer(g, 1), NULL);
}

static void unary_kinks(void **state) {
    const struct {
        const char *name;
        lehr_value (*op)(lehr_graph *g, lehr_value x);
        numbers x, want;
    } cases[] = {
        {"relu", lehr_relu, NUMBERS(-1, 0, 2, NAN), NUMBERS(0, 0, 1, 1)},
        {"abs", lehr_abs, NUMBERS(-1, 0, 2), NUMBERS(-1, 0, 1)},
        {"sqrt", lehr_sqrt, NUMBERS(0, 4), NUMBERS(INFINITY, 0.25)},
        {"sigmoid", lehr_sigmoid, NUMBERS(-1000, 0, 1000), NUMBERS(0, 0.25, 0)},
        {"tanh", lehr_tanh, NUMBERS(-1000, 1000), NUMBERS(0, 0)},
        {"amax shares among ties", amax_of_all, NUMBERS(1, 3, 3, 3), NUMBERS(0, 1.0 / 3, 1.0 / 3, 1.0 / 3)},
        {"amin shares among ties", amin_of_all, NUMBERS(1, 3, 1), NUMBERS(0.5, 0, 0.5)},
        {"max_pool2d takes the first tie", pool_once, NUMBERS(1, 3, 3, 3), NUMBERS(0, 1, 0, 0)},
        {"max_pool2d takes a NaN", pool_once, NUMBERS(1, NAN, 3, 2), NUMBERS(0, 1, 0, 0)},
        {"max_pool2d never takes padding", pool_padded, NUMBERS(0, 0, 0, 0), NUMBERS(4, 0, 0, 0)},
        {"max_pool2d of -inf", pool_once, NUMBERS(-INFINITY, -INFINITY, -INFINITY, -INFINITY), NUMBERS(1, 0, 0, 0)},
        {"log_softmax of -inf", log_softmax_of_row, NUMBERS(-INFINITY, 0, 0), NUMBERS(1, -0.5, -0.5)},
        {"cross_entropy of -inf", loss_of_class_1, NUMBERS(-INFINITY, 0, 0), NUMBERS(0, -0.5, 0.5)},
        {"detach", times_detached, NUMBERS(2, -3), NUMBERS(2, -3)},
    };
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *got[LEHR_LENGTH(cases)];
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(cases[c].x.count), cases[c].x));
        got[c] = output_of(g, lehr_grad(g, total(g, cases[c].op(g, x)), x));
    }
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_holds_at(got[c], cases[c].want, cases[c].name, 0);
}

static void binary_kinks(void **state) {
    const struct {
        const char *name;
        lehr_value (*op)(lehr_graph *g, lehr_value a, lehr_value b);
        numbers in[2], want[2];
    } cases[] = {
        {"maximum", lehr_maximum, {NUMBERS(1, 2, 3), NUMBERS(2, 2, 2)}, {NUMBERS(0, 0.5, 1), NUMBERS(1, 0.5, 0)}},
        {"minimum", lehr_minimum, {NUMBERS(1, 2, 3), NUMBERS(2, 2, 2)}, {NUMBERS(1, 0.5, 0), NUMBERS(0, 0.5, 1)}},
        {"pow of 0", lehr_pow, {NUMBERS(0, 0, 0), NUMBERS(0, 1, 2)}, {NUMBERS(0, 1, 0), NUMBERS(0, 0, 0)}},
        {"pow", lehr_pow, {NUMBERS(-2, 2), NUMBERS(2, 0)}, {NUMBERS(-4, 0), NUMBERS(NAN, M_LN2)}},
    };
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *got[LEHR_LENGTH(cases)][2];
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_value in[2];
        for (int k = 0; k < 2; k++)
            in[k] = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(cases[c].in[k].count), cases[c].in[k]));
        for (int k = 0; k < 2; k++)
            got[c][k] = output_of(g, lehr_grad(g, total(g, cases[c].op(g, in[0], in[1])), in[k]));
    }
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        for (int k = 0; k < 2; k++)
            assert_holds_at(got[c][k], cases[c].want[k], cases[c].name, k);
}

static void no_gradient_flows_through_integers_or_detach(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2)), unused = lehr_input(g, vector_of(*state, 3, 4, 5));
    const lehr_value losses[] = {
        total(g, lehr_detach(g, x)),
        total(g, lehr_cast(g, lehr_cast(g, x, LEHR_I64), LEHR_F32)),
        total(g, lehr_cast(g, lehr_gt(g, x, lehr_constant(g, 0)), LEHR_F32)),
    };
    for (int i = 0; i < LEHR_LENGTH(losses); i++)
        assert_false(lehr_has_grad(g, losses[i], x));
    assert_true(lehr_has_grad(g, total(g, x), x));
    assert_false(lehr_has_grad(g, total(g, x), unused));
    const lehr_tensor *blocked = output_of(g, lehr_grad(g, losses[0], x));
    const lehr_tensor *unrelated = output_of(g, lehr_grad(g, total(g, x), unused));
    run_step(g);
    assert_holds(blocked, 0, 0);
    assert_holds(unrelated, 0, 0, 0);
}

static void gradients_of_any_value_and_any_order(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_SCALAR, NUMBERS(3)));
    const lehr_value square = lehr_mul(g, x, x);
    lehr_value derivative = lehr_mul(g, square, square);
    const lehr_tensor *by_square = output_of(g, lehr_grad(g, derivative, square));
    const lehr_tensor *by_itself = output_of(g, lehr_grad(g, derivative, derivative));
    const double want[] = {108, 108, 72, 24, 0};
    const lehr_tensor *got[LEHR_LENGTH(want)];
    for (int order = 0; order < LEHR_LENGTH(want); order++) {
        derivative = lehr_grad(g, derivative, x);
        got[order] = output_of(g, derivative);
    }
    run_step(g);
    assert_holds(by_square, 18);
    assert_holds(by_itself, 1);
    for (int order = 0; order < LEHR_LENGTH(want); order++)
        assert_holds(got[order], want[order]);
}

/* Equal expressions may be merged only once their gradients have been told apart. */
static void equal_values_have_their_own_gradients(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2));
    const lehr_value first = lehr_neg(g, x), second = lehr_neg(g, x), copy = lehr_detach(g, x);
    const lehr_value loss = total(g, lehr_mul(g, lehr_mul(g, first, second), copy));
    const lehr_tensor *by_first = output_of(g, lehr_grad(g, loss, first));
    const lehr_tensor *by_copy = output_of(g, lehr_grad(g, loss, copy));
    run_step(g);
    assert_holds(by_first, -1, -4);
    assert_holds(by_copy, 1, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(unary_kinks),
        backend_test(binary_kinks),
        backend_test(no_gradient_flows_through_integers_or_detach),
        backend_test(gradients_of_any_value_and_any_order),
        backend_test(equal_values_have_their_own_gradients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
