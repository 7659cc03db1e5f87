/* A tensor keeps its host interface while its elements are on a GPU. */
#include "runtime/context.h"
#include "runtime/devices.h"
#include "support/gpu_sim.h"
#include "support/steps.h"

enum { COUNT = 100, LAST = COUNT - 1 }; /* too many to travel in the step's block */

static void use_gpu(lehr_context *context) {
    context->device = lehr_open_device(context, LEHR_BACKEND_CUDA, 0, NULL);
    assert_non_null(context->device);
}

static int gpu_setup(void **state) {
    use_gpu_sim();
    cpu_setup(state);
    use_gpu(*state);
    return 0;
}

static lehr_tensor *ones(lehr_context *context) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(COUNT));
    lehr_tensor_fill(tensor, 1);
    lehr_mark_dynamic(tensor, 0, "N");
    return tensor;
}

static lehr_status try_to_double(lehr_tensor *tensor) {
    lehr_graph *g = lehr_begin(lehr_tensor_context(tensor));
    const lehr_value x = lehr_input(g, tensor);
    lehr_require(g, lehr_ge(g, x, lehr_constant(g, 0)), x, "it is negative", "use another");
    lehr_assign(g, tensor, lehr_add(g, x, x));
    return lehr_run(g);
}

static void double_it(lehr_tensor *tensor) { assert_int_equal(try_to_double(tensor), LEHR_OK); }

static void assert_ends(const lehr_tensor *tensor, double first, double last) {
    assert_true(lehr_tensor_get(tensor, 0) == first);
    assert_true(lehr_tensor_get(tensor, lehr_tensor_count(tensor) - 1) == last);
}

static void each_side_sees_what_the_other_wrote(void **state) {
    lehr_tensor *tensor = ones(*state);
    double_it(tensor);
    lehr_tensor_set(tensor, LAST, 5);
    double_it(tensor);
    assert_ends(tensor, 4, 10);
    double_it(tensor);
    lehr_tensor_fill(tensor, 3);
    double_it(tensor);
    assert_ends(tensor, 6, 6);
}

static void a_held_address_is_current_after_every_step(void **state) {
    lehr_tensor *own = ones(*state);
    double_it(own);
    float array[COUNT] = {[0] = 2}, *const addresses[] = {lehr_tensor_data(own), array};
    lehr_tensor *const tensors[] = {own, lehr_tensor_wrap(*state, LEHR_F32, LEHR_INTS(COUNT), array)};
    lehr_mark_dynamic(tensors[1], 0, "N");
    for (int i = 0; i < LEHR_LENGTH(tensors); i++) {
        assert_true(addresses[i][0] == 2);
        double_it(tensors[i]);
        addresses[i][LAST] = 7;
        double_it(tensors[i]);
        assert_true(addresses[i][0] == 8 && addresses[i][LAST] == 14);
    }
}

static void resizing_keeps_the_elements(void **state) {
    lehr_tensor *tensor = ones(*state);
    double_it(tensor);
    assert_int_equal(lehr_tensor_resize(tensor, LEHR_INTS(100L * COUNT)), LEHR_OK);
    double_it(tensor);
    assert_ends(tensor, 4, 0);
    double_it(tensor);
    assert_int_equal(lehr_tensor_resize(tensor, LEHR_INTS(2)), LEHR_OK);
    double_it(tensor);
    assert_ends(tensor, 16, 16);
}

static void a_refused_step_changes_neither_side(void **state) {
    lehr_tensor *tensor = ones(*state);
    lehr_tensor_set(tensor, LAST, -3);
    assert_error(*state, try_to_double(tensor), LEHR_ERROR_VALUE, "found -3 at [99]");
    assert_ends(tensor, 1, -3);
}

static void tensors_follow_the_context_from_device_to_device(void **state) {
    lehr_tensor *tensor = ones(*state);
    for (int round = 0; round < 2; round++) {
        use_gpu(*state);
        double_it(tensor);
        lehr_set_device(*state, "cpu");
        double_it(tensor);
    }
    assert_ends(tensor, 16, 16);
}

static void a_tensor_stays_on_the_gpu_between_steps(void **state) {
    const gpu_sim_counters *now = gpu_sim_counters_now();
    if (!now) {
        skip();
        return;
    }
    lehr_tensor *tensor = ones(*state);
    double_it(tensor);
    assert_ends(tensor, 2, 2);
    const gpu_sim_counters before = *now;
    double_it(tensor);
    assert_true(now->uploaded_bytes - before.uploaded_bytes < COUNT);
    assert_true(now->downloaded_bytes - before.downloaded_bytes < COUNT);
    assert_ends(tensor, 4, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on(gpu, each_side_sees_what_the_other_wrote),
        test_on(gpu, a_held_address_is_current_after_every_step),
        test_on(gpu, resizing_keeps_the_elements),
        test_on(gpu, a_refused_step_changes_neither_side),
        test_on(gpu, tensors_follow_the_context_from_device_to_device),
        test_on(gpu, a_tensor_stays_on_the_gpu_between_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
