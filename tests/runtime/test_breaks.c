#include "support/steps.h"

#include <math.h>

#include "runtime/context.h"

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static void a_gradient_is_read_and_the_step_is_still_applied_once(void **state) {
    lehr_tensor *w = vector_of(*state, 3, 4), *steps = vector_of(*state, 0);
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(*state);
        lehr_assign(g, steps, lehr_add(g, lehr_input(g, steps), lehr_constant(g, 1)));
        const lehr_value x = lehr_input(g, w), dx = lehr_grad(g, total(g, lehr_mul(g, x, x)), x);
        const double norm = lehr_item(g, lehr_sqrt(g, total(g, lehr_mul(g, dx, dx))));
        assert_true(is_close(norm, 10 - 2 * step, 1e-5));
        assert_holds(steps, step);
        lehr_assign(g, w, lehr_sub(g, x, lehr_div(g, dx, lehr_number(g, norm))));
        run_step(g);
    }
    assert_holds(w, 1.2, 1.6);
    assert_holds(steps, 3);
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void a_whole_value_is_read_and_may_become_an_input(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2, 3), *copy = lehr_tensor_create(*state, LEHR_BOOL, LEHR_SCALAR);
    lehr_mark_dynamic(x, 0, "n");
    lehr_graph *g = lehr_begin(*state);
    lehr_assign(g, x, lehr_neg(g, lehr_input(g, x)));
    const lehr_value kept = lehr_dropout(g, lehr_full(g, LEHR_SHAPE(lehr_fixed(64)), 1, LEHR_F32), 0.5);
    const double kept_total = lehr_item(g, total(g, lehr_mul(g, kept, lehr_arange(g, lehr_fixed(64), LEHR_F32))));
    lehr_read(g, copy, lehr_input(g, x));
    assert_holds(copy, -1, -2, -3);
    assert_holds(x, 1, 2, 3);
    lehr_tensor_set(copy, 0, 7);
    const lehr_tensor *y = output_of(g, lehr_add(g, lehr_input(g, copy), lehr_input(g, x)));
    const lehr_tensor *again = output_of(g, total(g, lehr_mul(g, kept, lehr_arange(g, lehr_fixed(64), LEHR_F32))));
    run_step(g);
    assert_holds(y, 6, -4, -6);
    assert_holds(again, kept_total);
}

static void what_a_value_does_not_need_compiles_nothing(void **state) {
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(*state);
        for (int i = 0; i < step; i++)
            lehr_mul(g, lehr_number(g, i), lehr_constant(g, step));
        assert_true(lehr_item(g, lehr_neg(g, lehr_number(g, step))) == -step);
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_requirement_in_the_prefix_is_honoured(void **state) {
    lehr_tensor *table = vector_of(*state, 1, 2), *index = tensor_of(*state, LEHR_I64, LEHR_INTS(2), NUMBERS(1, 5));
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, table), picked = lehr_index_select(g, x, 0, lehr_input(g, index));
    lehr_assign(g, table, picked);
    assert_true(lehr_item(g, total(g, x)) == 3);
    assert_true(isnan(lehr_item(g, total(g, picked))));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "index_select", "found 5 at [1]");
    assert_holds(table, 1, 2);
}

static void each_break_has_a_reason_and_a_place(void **state) {
    lehr_context *context = *state;
    lehr_graph *g = lehr_begin(context);
    const int line = __LINE__ + 1;
    assert_true(lehr_item(g, lehr_integer(g, 4)) == 4);
    assert_int_equal(context->recording.breaks.count, 1);
    assert_string_equal(context->recording.breaks.at->reason, "lehr_item reads a value of i64 mid-step");
    assert_int_equal(context->recording.breaks.at->place.line, line);
}

static void fullgraph_makes_a_break_an_error(void **state) {
    lehr_set_fullgraph(*state, true);
    lehr_graph *g = lehr_begin(*state);
    assert_true(isnan(lehr_item(g, lehr_number(g, 1))));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "item (test_breaks.c:", "fullgraph");
    g = lehr_begin(*state);
    lehr_read(g, vector_of(*state, 0), lehr_number(g, 1));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "read (test_breaks.c:", "fullgraph");
    assert_int_equal(lehr_graph_count(*state), 0);
}

static void wrong_reads_are_refused(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2);
    lehr_graph *g = lehr_begin(*state);
    assert_true(isnan(lehr_item(g, lehr_input(g, x))));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "item", "f32[2]");
    g = lehr_begin(*state);
    lehr_read(g, x, lehr_neg(g, lehr_input(g, x)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "read", "a tensor of its own");
    assert_holds(x, 1, 2);
    g = lehr_begin(*state);
    lehr_read(g, NULL, lehr_number(g, 1));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "read", "NULL");
    assert_true(isnan(lehr_item(NULL, LEHR_NO_VALUE)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_gradient_is_read_and_the_step_is_still_applied_once),
        backend_test(a_whole_value_is_read_and_may_become_an_input),
        context_test(what_a_value_does_not_need_compiles_nothing),
        backend_test(a_requirement_in_the_prefix_is_honoured),
        context_test(each_break_has_a_reason_and_a_place),
        context_test(fullgraph_makes_a_break_an_error),
        context_test(wrong_reads_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
