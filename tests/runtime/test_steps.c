/* Inputs, numbers, outputs and assignments, and when a step compiles. */
#include "support/steps.h"

#include <math.h>

static void a_number_changes_freely_and_a_constant_compiles_anew(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2);
    static const struct {
        double number, constant;
        int64_t programs;
    } steps[] = {{2, 10, 1}, {0, 10, 1}, {1, 10, 1}, {10, 10, 1}, {3, 20, 2}, {4, 10, 2}};
    for (int i = 0; i < LEHR_LENGTH(steps); i++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value scaled = lehr_mul(g, lehr_input(g, x), lehr_number(g, steps[i].number));
        const lehr_tensor *y = output_of(g, lehr_add(g, scaled, lehr_constant(g, steps[i].constant)));
        run_step(g);
        assert_holds(y, steps[i].number + steps[i].constant, 2 * steps[i].number + steps[i].constant);
        assert_int_equal(lehr_graph_count(*state), steps[i].programs);
    }
}

static void numbers_take_the_dtype_of_the_array(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value tenth = lehr_number(g, 0.1), third = lehr_constant(g, 1.0 / 3), seven = lehr_integer(g, 7);
    const struct {
        lehr_value value;
        lehr_dtype dtype;
        double want;
    } cases[] = {
        {lehr_add(g, zeros_in(g, LEHR_F32, LEHR_INTS(1)), tenth), LEHR_F32, (double)0.1F},
        {lehr_add(g, tenth, zeros_in(g, LEHR_F32, LEHR_SCALAR)), LEHR_F32, (double)0.1F},
        {lehr_add(g, zeros_in(g, LEHR_F64, LEHR_INTS(1)), tenth), LEHR_F64, 0.1},
        {lehr_add(g, zeros_in(g, LEHR_F64, LEHR_INTS(1)), third), LEHR_F64, 1.0 / 3},
        {lehr_add(g, zeros_in(g, LEHR_I64, LEHR_INTS(1)), tenth), LEHR_F32, (double)0.1F},
        {lehr_add(g, tenth, third), LEHR_F64, 0.1 + 1.0 / 3},
        {lehr_add(g, zeros_in(g, LEHR_U8, LEHR_INTS(1)), seven), LEHR_U8, 7},
        {lehr_add(g, zeros_in(g, LEHR_I32, LEHR_INTS(1)), seven), LEHR_I32, 7},
        {lehr_add(g, zeros_in(g, LEHR_F32, LEHR_INTS(1)), seven), LEHR_F32, 7},
        {lehr_integer(g, INT64_MIN), LEHR_I64, (double)INT64_MIN},
        {lehr_constant(g, NAN), LEHR_F64, NAN},
        {lehr_div(g, seven, lehr_constant(g, -0.0)), LEHR_F64, -INFINITY},
        {lehr_div(g, seven, lehr_constant(g, 0.0)), LEHR_F64, INFINITY},
    };
    const lehr_tensor *got[LEHR_LENGTH(cases)];
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        got[c] = output_of(g, cases[c].value);
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        if (lehr_tensor_dtype(got[c]) != cases[c].dtype || !is_close(lehr_tensor_get(got[c], 0), cases[c].want, 0))
            fail_msg("case %d gave %s %.17g", c, lehr_dtype_name(lehr_tensor_dtype(got[c])),
                     lehr_tensor_get(got[c], 0));
}

static void a_program_serves_any_tensors_but_knows_which_are_the_same(void **state) {
    lehr_tensor *a = vector_of(*state, 1, 2), *b = vector_of(*state, 10, 30);
    const struct {
        lehr_tensor *left, *right;
        double first;
    } steps[] = {{a, a, 0}, {a, b, -9}, {b, a, 9}, {b, b, 0}};
    for (int i = 0; i < LEHR_LENGTH(steps); i++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value left = lehr_input(g, steps[i].left);
        const lehr_tensor *difference = output_of(g, lehr_sub(g, left, lehr_input(g, steps[i].right)));
        run_step(g);
        assert_true(lehr_tensor_get(difference, 0) == steps[i].first);
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void an_input_is_read_when_the_step_runs(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2);
    lehr_graph *g = lehr_begin(*state);
    assert_ptr_equal(lehr_graph_context(g), *state);
    const lehr_value value = lehr_input(g, x);
    const lehr_tensor *copy = output_of(g, value), *second_copy = output_of(g, value);
    lehr_tensor_fill(x, 5);
    run_step(g);
    lehr_tensor_fill(x, 6);
    assert_holds(copy, 5, 5);
    assert_holds(second_copy, 5, 5);
}

static void an_unfinished_recording_is_dropped(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2);
    lehr_graph *g = lehr_begin(*state);
    lehr_assign(g, x, lehr_neg(g, lehr_input(g, x)));
    g = lehr_begin(*state);
    run_step(g);
    assert_holds(x, 1, 2);
}

static void a_read_before_a_write_sees_the_old_value(void **state) {
    lehr_tensor *x = tensor_of(*state, LEHR_F32, LEHR_SCALAR, NUMBERS(3));
    lehr_graph *g = lehr_begin(*state);
    const lehr_value old = lehr_input(g, x), y = lehr_log(g, old);
    lehr_assign(g, x, lehr_log(g, lehr_input(g, x)));
    const lehr_tensor *returned = output_of(g, y), *before = output_of(g, old), *after = output_of(g, lehr_input(g, x));
    run_step(g);
    assert_holds(returned, log(3));
    assert_holds(x, log(3));
    assert_holds(before, 3);
    assert_holds(after, log(3));
}

static void assignments_build_on_each_other(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2), *same = vector_of(*state, 3, 4), *unread = vector_of(*state, 0, 0);
    lehr_graph *g = lehr_begin(*state);
    for (int i = 0; i < 3; i++)
        lehr_assign(g, x, lehr_mul(g, lehr_input(g, x), lehr_constant(g, 2)));
    lehr_assign(g, same, lehr_input(g, same));
    lehr_assign(g, unread, lehr_input(g, x));
    run_step(g);
    assert_holds(x, 8, 16);
    assert_holds(same, 3, 4);
    assert_holds(unread, 8, 16);
}

static void tensors_swap_and_rotate(void **state) {
    lehr_tensor *t[5];
    lehr_value old[5];
    lehr_graph *g = lehr_begin(*state);
    for (int i = 0; i < 5; i++) {
        t[i] = vector_of(*state, i, 10 + i);
        old[i] = lehr_input(g, t[i]);
    }
    const int source[] = {1, 0, 3, 4, 2};
    for (int i = 0; i < 5; i++)
        lehr_assign(g, t[i], old[source[i]]);
    run_step(g);
    for (int i = 0; i < 5; i++)
        assert_holds(t[i], source[i], 10 + source[i]);
}

enum { SIDE = 37 };

static double entry(int64_t row, int64_t column) { return (double)((row * 5 + column * 3) % 7); }

static double transposed_entry(int64_t row, int64_t column) { return entry(column, row); }
static double centred_entry(int64_t row, int64_t column) { return entry(row, column) - entry(0, column); }
static double shifted_entry(int64_t row, int64_t column) { return column ? entry(row, column - 1) : 0; }

static double squared_entry(int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t k = 0; k < SIDE; k++)
        sum += entry(row, k) * entry(k, column);
    return sum;
}

/* Written in place, each of these would read elements that it has already replaced. */
static void a_new_value_may_read_the_old_one_anywhere(void **state) {
    double (*const want[])(int64_t, int64_t) = {transposed_entry, centred_entry, shifted_entry, squared_entry};
    lehr_tensor *t[LEHR_LENGTH(want)];
    lehr_value x[LEHR_LENGTH(want)];
    lehr_graph *g = lehr_begin(*state);
    for (int c = 0; c < LEHR_LENGTH(want); c++) {
        t[c] = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(SIDE, SIDE));
        for (int64_t i = 0; i < lehr_tensor_count(t[c]); i++)
            lehr_tensor_set(t[c], i, entry(i / SIDE, i % SIDE));
        x[c] = lehr_input(g, t[c]);
    }
    const lehr_size zero = lehr_fixed(0), one = lehr_fixed(1);
    lehr_assign(g, t[0], lehr_transpose(g, x[0], 0, 1));
    lehr_assign(g, t[1], lehr_sub(g, x[1], lehr_narrow(g, x[1], 0, zero, one)));
    lehr_assign(g, t[2], lehr_narrow(g, lehr_pad(g, x[2], 1, one, zero, 0), 1, zero, lehr_fixed(SIDE)));
    lehr_assign(g, t[3], lehr_matmul(g, x[3], x[3]));
    run_step(g);
    for (int c = 0; c < LEHR_LENGTH(want); c++)
        for (int64_t i = 0; i < lehr_tensor_count(t[c]); i++)
            if (lehr_tensor_get(t[c], i) != want[c](i / SIDE, i % SIDE))
                fail_msg("case %d is wrong at %d", c, (int)i);
}

static void an_output_takes_on_dtype_and_shape(void **state) {
    lehr_tensor *out = lehr_tensor_create(*state, LEHR_BOOL, LEHR_INTS(1, 1, 40));
    lehr_graph *g = lehr_begin(*state);
    lehr_output(g, out, lehr_arange(g, lehr_fixed(40), LEHR_F64));
    run_step(g);
    assert_int_equal(lehr_tensor_dtype(out), LEHR_F64);
    assert_shape(out, 40);
    assert_true(lehr_tensor_get(out, 39) == 39);
}

static void the_backend_may_change_between_steps(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2);
    for (int step = 0; step < 3; step++) {
        lehr_set_backend(*state, step % 2 ? LEHR_BACKEND_CPU : LEHR_BACKEND_EAGER);
        lehr_graph *g = lehr_begin(*state);
        lehr_assign(g, x, lehr_mul(g, lehr_input(g, x), lehr_constant(g, 2)));
        run_step(g);
    }
    assert_holds(x, 8, 16);
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void a_long_chain_of_ops_runs(void **state) {
    enum { LINKS = 2000 };
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2));
    lehr_value y = x;
    for (int i = 0; i < LINKS; i++)
        y = lehr_add(g, y, x);
    const lehr_tensor *sum = output_of(g, y);
    const lehr_tensor *slope = output_of(g, lehr_grad(g, lehr_sum(g, y, LEHR_ALL_AXES, false), x));
    run_step(g);
    assert_holds(sum, LINKS + 1, 2 * (LINKS + 1));
    assert_holds(slope, LINKS + 1, LINKS + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_number_changes_freely_and_a_constant_compiles_anew),
        backend_test(numbers_take_the_dtype_of_the_array),
        backend_test(a_program_serves_any_tensors_but_knows_which_are_the_same),
        backend_test(an_input_is_read_when_the_step_runs),
        backend_test(an_unfinished_recording_is_dropped),
        backend_test(a_read_before_a_write_sees_the_old_value),
        backend_test(assignments_build_on_each_other),
        backend_test(tensors_swap_and_rotate),
        backend_test(a_new_value_may_read_the_old_one_anywhere),
        backend_test(an_output_takes_on_dtype_and_shape),
        context_test(the_backend_may_change_between_steps),
        backend_test(a_long_chain_of_ops_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
