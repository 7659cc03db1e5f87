#include "support/steps.h"

#include "base/integers.h"

/* 1, 2, ..., length along a dynamic axis. */
static lehr_value counting(lehr_graph *g, const char *name, int64_t length) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, LEHR_INTS(length));
    for (int64_t i = 0; i < length; i++)
        lehr_tensor_set(tensor, i, (double)i + 1);
    lehr_mark_dynamic(tensor, 0, name);
    return lehr_input(g, tensor);
}

static lehr_size length_of(lehr_graph *g, const char *name, int64_t length) {
    return lehr_size_of(g, counting(g, name, length), 0);
}

static void sizes_0_and_1_are_ordinary(void **state) {
    static const int64_t lengths[] = {0, 1, 5};
    static const char *const names[] = {"a", "b", "c"};
    for (int combination = 0; combination < 27; combination++) {
        const int64_t length[] = {lengths[combination % 3], lengths[combination / 3 % 3], lengths[combination / 9]};
        const lehr_tensor *doubled[3];
        lehr_graph *g = lehr_begin(*state);
        for (int k = 0; k < 3; k++)
            doubled[k] = output_of(g, lehr_mul(g, counting(g, names[k], length[k]), lehr_constant(g, 2)));
        run_step(g);
        for (int k = 0; k < 3; k++) {
            assert_shape(doubled[k], length[k]);
            for (int64_t i = 0; i < length[k]; i++)
                assert_true(lehr_tensor_get(doubled[k], i) == 2 * ((double)i + 1));
        }
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_mask_is_sized_from_an_input(void **state) {
    lehr_tensor *x = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(2, 1));
    lehr_mark_dynamic(x, -1, "L");
    for (int64_t length = 3; length <= 5; length++) {
        assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(2, length)), LEHR_OK);
        lehr_graph *g = lehr_begin(*state);
        const lehr_size size = lehr_size_of(g, lehr_input(g, x), 1);
        const lehr_value places = lehr_arange(g, size, LEHR_I64);
        const lehr_value ones = lehr_full(g, LEHR_SHAPE(size, size), 1, LEHR_F32);
        const lehr_tensor *mask = output_of(g, lehr_mul(g, ones, lehr_le(g, places, lehr_unsqueeze(g, places, 1))));
        run_step(g);
        assert_shape(mask, length, length);
        for (int64_t i = 0; i < length * length; i++)
            assert_true(lehr_tensor_get(mask, i) == (i % length <= i / length));
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void size_arithmetic_stays_dynamic(void **state) {
    static const int64_t rounds[][2] = {{7, 2}, {0, 1}, {1, 9}, {6, 6}};
    for (int round = 0; round < LEHR_LENGTH(rounds); round++) {
        const int64_t a = rounds[round][0], b = rounds[round][1];
        lehr_graph *g = lehr_begin(*state);
        const lehr_size sa = length_of(g, "a", a), sb = length_of(g, "b", b);
        const lehr_size sum = lehr_size_add(g, sa, sb), difference = lehr_size_sub(g, sa, sb);
        const struct {
            lehr_size size;
            int64_t want;
        } cases[] = {
            {sum, a + b},
            {difference, a - b},
            {lehr_size_mul(g, sum, difference), a * a - b * b},
            {lehr_size_div(g, sa, sb), a / b},
            {lehr_size_div(g, difference, lehr_fixed(3)), lehr_floor_div(a - b, 3)},
            {lehr_size_div(g, lehr_size_mul(g, sa, lehr_fixed(6)), lehr_fixed(4)), a * 6 / 4},
            {lehr_size_mul(g, lehr_size_div(g, sa, lehr_fixed(2)), lehr_fixed(2)), a / 2 * 2},
            {lehr_size_min(g, sa, sb), lehr_min(a, b)},
            {lehr_size_max(g, difference, lehr_fixed(0)), lehr_max(a - b, 0)},
            {lehr_size_div(g, lehr_fixed(-7), lehr_fixed(2)), -4},
        };
        const lehr_tensor *got[LEHR_LENGTH(cases)];
        for (int c = 0; c < LEHR_LENGTH(cases); c++) {
            assert_int_equal(lehr_size_now(g, cases[c].size), cases[c].want);
            got[c] = output_of(g, lehr_size_value(g, cases[c].size));
        }
        run_step(g);
        for (int c = 0; c < LEHR_LENGTH(cases); c++)
            assert_holds(got[c], (double)cases[c].want);
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_number_taken_from_a_size_is_compiled_in(void **state) {
    for (int64_t step = 0; step < 4; step++) {
        const int64_t length = 2 + step % 2;
        lehr_graph *g = lehr_begin(*state);
        const int64_t now = lehr_size_now(g, length_of(g, "n", length));
        const lehr_tensor *y = output_of(g, lehr_arange(g, lehr_fixed(now), LEHR_I32));
        run_step(g);
        assert_shape(y, length);
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

/* A program must not outlive the agreement that it was built on. */
static void sizes_that_must_agree_are_compared_at_every_step(void **state) {
    static const struct { int64_t a, b; } steps[] = {{3, 3}, {3, 4}, {5, 5}, {5, 1}, {1, 1}};
    for (int i = 0; i < LEHR_LENGTH(steps); i++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value a = counting(g, "a", steps[i].a), b = counting(g, "b", steps[i].b);
        const lehr_tensor *dot = output_of(g, lehr_sum(g, lehr_mul(g, a, b), LEHR_ALL_AXES, false));
        if (steps[i].a != steps[i].b) {
            assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "mul");
            continue;
        }
        run_step(g);
        const double n = (double)steps[i].a;
        assert_holds(dot, n * (n + 1) * (2 * n + 1) / 6);
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_bound_that_a_later_size_breaks_is_an_error(void **state) {
    for (int64_t length = 4; length >= 2; length--) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_tensor *y = output_of(g, lehr_narrow(g, counting(g, "n", length), 0, lehr_fixed(1), lehr_fixed(2)));
        if (length < 3) {
            assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "narrow");
            continue;
        }
        run_step(g);
        assert_holds(y, 2, 3);
    }
}

static void a_dynamic_tensor_is_assigned(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2, 3);
    lehr_mark_dynamic(x, 0, "n");
    for (int64_t length = 3; length >= 2; length--) {
        assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(length)), LEHR_OK);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value old = lehr_input(g, x);
        lehr_assign(g, x, lehr_add(g, old, lehr_size_value(g, lehr_size_of(g, old, 0))));
        run_step(g);
    }
    assert_holds(x, 6, 7);
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void the_first_of_two_failed_requirements_is_named(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = counting(g, "n", 3);
    lehr_require(g, lehr_lt(g, x, lehr_integer(g, 3)), x, "too large", "use less");
    lehr_require(g, lehr_gt(g, x, lehr_integer(g, 1)), x, "too small", "use more");
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "too large: found 3 at [2]");
}

static void wrong_sizes_are_refused(void **state) {
    lehr_graph *g = lehr_begin(*state);
    counting(g, "batch", 3);
    counting(g, "batch", 4);
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "batch", "3", "4");
    g = lehr_begin(*state);
    lehr_size_div(g, lehr_fixed(6), length_of(g, "n", 0));
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    g = lehr_begin(*state);
    lehr_size_mul(g, lehr_fixed(INT64_C(1) << 40), lehr_fixed(INT64_C(1) << 40));
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    g = lehr_begin(*state);
    output_of(g, lehr_arange(g, lehr_fixed(INT64_MAX), LEHR_I64));
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    g = lehr_begin(*state);
    lehr_arange(g, lehr_size_sub(g, length_of(g, "n", 2), lehr_fixed(3)), LEHR_I64);
    assert_int_not_equal(lehr_run(g), LEHR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(sizes_0_and_1_are_ordinary),
        backend_test(a_mask_is_sized_from_an_input),
        backend_test(size_arithmetic_stays_dynamic),
        backend_test(a_number_taken_from_a_size_is_compiled_in),
        backend_test(sizes_that_must_agree_are_compared_at_every_step),
        backend_test(a_bound_that_a_later_size_breaks_is_an_error),
        backend_test(a_dynamic_tensor_is_assigned),
        context_test(the_first_of_two_failed_requirements_is_named),
        context_test(wrong_sizes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
