#include "support/steps.h"

#include <math.h>

static void every_dtype_starts_at_zero_and_stores_its_own_kind(void **state) {
    static const struct {
        lehr_dtype dtype;
        const char *name;
        size_t bytes;
        double stored; /* of 2.7 */
    } cases[] = {{LEHR_F32, "f32", 4, (double)2.7F},
                 {LEHR_F64, "f64", 8, 2.7},
                 {LEHR_I64, "i64", 8, 2},
                 {LEHR_I32, "i32", 4, 2},
                 {LEHR_U8, "u8", 1, 2},
                 {LEHR_BOOL, "bool", 1, 1}};
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_string_equal(lehr_dtype_name(cases[c].dtype), cases[c].name);
        assert_int_equal(lehr_dtype_bytes(cases[c].dtype), cases[c].bytes);
        lehr_tensor *tensor = lehr_tensor_create(*state, cases[c].dtype, LEHR_INTS(1, 3));
        assert_int_equal(lehr_tensor_dtype(tensor), cases[c].dtype);
        assert_shape(tensor, 1, 3);
        lehr_tensor_set(tensor, 1, 2.7);
        assert_holds(tensor, 0, cases[c].stored, 0);
        lehr_tensor_fill(tensor, 2.7);
        assert_true(lehr_tensor_get(tensor, 2) == cases[c].stored);
        lehr_tensor_destroy(tensor);
    }
}

static void a_scalar_has_one_element_and_an_empty_tensor_none(void **state) {
    assert_int_equal(lehr_tensor_count(lehr_tensor_create(*state, LEHR_F32, LEHR_SCALAR)), 1);
    lehr_tensor *empty = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(3, 0));
    lehr_tensor_fill(empty, 1);
    lehr_tensor_fill_normal(empty, 0, 1);
    assert_int_equal(lehr_tensor_count(empty), 0);
}

static void resizing_keeps_the_leading_elements(void **state) {
    lehr_tensor *tensor = vector_of(*state, 1, 2, 3, 4);
    const void *data = lehr_tensor_data(tensor);
    assert_int_equal(lehr_tensor_resize(tensor, LEHR_INTS(1, 3)), LEHR_OK);
    assert_shape(tensor, 1, 3);
    assert_holds(tensor, 1, 2, 3);
    assert_ptr_equal(lehr_tensor_data(tensor), data);
    assert_int_equal(lehr_tensor_resize(tensor, LEHR_INTS(1000, 3)), LEHR_OK);
    assert_true(lehr_tensor_get(tensor, 2) == 3);
    assert_int_equal(lehr_tensor_resize(tensor, lehr_tensor_shape(tensor)), LEHR_OK);
    assert_shape(tensor, 1000, 3);
}

static void a_refused_resize_changes_nothing(void **state) {
    lehr_tensor *tensor = vector_of(*state, 1, 2);
    assert_error(*state, lehr_tensor_resize(tensor, LEHR_INTS(2, -3)), LEHR_ERROR_SHAPE, "-3");
    assert_error(*state, lehr_tensor_resize(tensor, LEHR_INTS(1 << 24, 1 << 24)), LEHR_ERROR_MEMORY, "memory");
    assert_holds(tensor, 1, 2);
}

static void wrong_arguments_are_refused(void **state) {
    assert_null(lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(2, -1)));
    assert_pending(*state, LEHR_ERROR_SHAPE, "-1");
    assert_null(lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)));
    assert_pending(*state, LEHR_ERROR_SHAPE, "11");
    assert_null(lehr_tensor_create(*state, (lehr_dtype)42, LEHR_SCALAR));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "42");
    assert_null(lehr_tensor_create(*state, LEHR_F64, LEHR_INTS(INT64_C(1) << 32, INT64_C(1) << 32)));
    assert_int_not_equal(lehr_take_status(*state), LEHR_OK);

    lehr_tensor *tensor = vector_of(*state, 1, 2);
    assert_true(isnan(lehr_tensor_get(tensor, 7)));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "7");
    lehr_tensor_set(tensor, -1, 9);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "-1");
    lehr_mark_dynamic(tensor, 3, "batch");
    assert_int_not_equal(lehr_take_status(*state), LEHR_OK);
    assert_holds(tensor, 1, 2);
}

static void assert_moments(const lehr_tensor *tensor, double mean, double deviation) {
    const double count = (double)lehr_tensor_count(tensor);
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++) {
        const double centred = lehr_tensor_get(tensor, i) - mean;
        sum += centred;
        squares += centred * centred;
    }
    const double four_standard_errors = 4 * deviation / sqrt(count);
    assert_true(is_close(sum / count, 0, four_standard_errors));
    assert_true(is_close(sqrt(squares / count), deviation, four_standard_errors));
}

static void random_fills_follow_their_distributions(void **state) {
    lehr_tensor *tensor = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(20001));
    lehr_tensor_fill_uniform(tensor, -1, 5);
    assert_moments(tensor, 2, sqrt(3));
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        assert_true(is_close(lehr_tensor_get(tensor, i), 2, 3));
    lehr_tensor_fill_normal(tensor, -3, 0.5);
    assert_moments(tensor, -3, 0.5);
}

static double first_draw(lehr_context *context) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F64, LEHR_INTS(3));
    lehr_tensor_fill_uniform(tensor, 0, 1);
    return lehr_tensor_get(tensor, 0);
}

static void a_seed_repeats_its_draws(void **state) {
    const double first = first_draw(*state), second = first_draw(*state);
    assert_true(first != second);
    lehr_manual_seed(*state, 1);
    assert_true(first_draw(*state) != first);
    lehr_manual_seed(*state, 0);
    assert_true(first_draw(*state) == first);
    assert_true(first_draw(*state) == second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(every_dtype_starts_at_zero_and_stores_its_own_kind),
        context_test(a_scalar_has_one_element_and_an_empty_tensor_none),
        context_test(resizing_keeps_the_leading_elements),
        context_test(a_refused_resize_changes_nothing),
        context_test(wrong_arguments_are_refused),
        context_test(random_fills_follow_their_distributions),
        context_test(a_seed_repeats_its_draws),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
