/* Errors are sticky, and a step that fails changes nothing. */
#include "support/steps.h"

#include <stdio.h>

static void the_first_error_waits_for_a_call_that_returns_a_status(void **state) {
    lehr_context *context = *state;
    lehr_tensor *tensor = vector_of(context, 1, 2);
    assert_false(lehr_fail(context, LEHR_ERROR_FILE, "first of %d", 2));
    assert_false(lehr_fail(context, LEHR_ERROR_VALUE, "second"));
    assert_true(lehr_failed(context));
    assert_true(lehr_failed(context));
    assert_error(context, lehr_tensor_resize(tensor, LEHR_INTS(1)), LEHR_ERROR_FILE, "first of 2");
    assert_shape(tensor, 2);
    assert_false(lehr_failed(context));
    assert_int_equal(lehr_take_status(context), LEHR_OK);
}

static void an_error_from_before_the_recording_stops_the_step(void **state) {
    lehr_context *context = *state;
    lehr_tensor *kept = vector_of(context, 1, 2), *missing = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(-7));
    lehr_graph *g = lehr_begin(context);
    lehr_assign(g, kept, lehr_neg(g, lehr_input(g, kept)));
    lehr_output(g, missing, lehr_input(g, missing));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "-7");
    assert_holds(kept, 1, 2);
    assert_int_equal(lehr_graph_count(context), 0);
}

static void a_failed_value_flows_through_every_kind_of_call(void **state) {
    lehr_context *context = *state;
    lehr_tensor *tensor = vector_of(context, 1, 2);
    lehr_graph *g = lehr_begin(context);
    const lehr_value bad = lehr_refuse(g, LEHR_ERROR_SHAPE, "mine", "the cause is %d", 42);
    assert_int_equal(lehr_shape_of(g, bad).rank, 0);
    lehr_dtype_of(g, bad);
    const lehr_size size = lehr_size_div(g, lehr_size_of(g, bad, 1), lehr_size_of(g, bad, -1));
    lehr_size_now(g, size);
    const lehr_value results[] = {
        bad,
        lehr_where(g, bad, bad, bad),
        lehr_reshape(g, bad, LEHR_SHAPE(size)),
        lehr_cat(g, &bad, 1, 0),
        lehr_gather(g, bad, 0, bad),
        lehr_var(g, bad, LEHR_INTS(1), 1, false),
        lehr_conv2d(g, bad, bad, bad, NULL),
        lehr_max_pool2d(g, bad, NULL),
        lehr_cross_entropy(g, bad, bad, NULL),
        lehr_grad(g, bad, bad),
    };
    for (int i = 0; i < LEHR_LENGTH(results); i++)
        assert_false(lehr_has_value(results[i]));
    assert_false(lehr_has_grad(g, bad, bad));
    lehr_require(g, bad, bad, "what", "remedy");
    lehr_assign(g, tensor, bad);
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "mine", "the cause is 42");

    g = lehr_begin(context);
    lehr_assign(g, tensor, lehr_neg(g, lehr_input(g, tensor)));
    run_step(g);
    assert_holds(tensor, -1, -2);
}

/* What a program meets when lehr_context_create has failed. */
static void every_call_accepts_null(void **state) {
    (void)state;
    lehr_set_backend(NULL, LEHR_BACKEND_EAGER);
    lehr_manual_seed(NULL, 1);
    lehr_tensor *tensor = lehr_tensor_create(NULL, LEHR_F32, LEHR_INTS(2));
    assert_null(tensor);
    lehr_tensor_fill(tensor, 1);
    lehr_tensor_fill_uniform(tensor, 0, 1);
    lehr_tensor_set(tensor, 0, 1);
    lehr_mark_dynamic(tensor, 0, "batch");
    assert_int_equal(lehr_tensor_count(tensor), 0);
    assert_int_not_equal(lehr_tensor_resize(tensor, LEHR_INTS(1)), LEHR_OK);
    lehr_module *model = lehr_nn_sequential(NULL, (lehr_module *[]){lehr_nn_batch_norm(NULL, 2, NULL)}, 1);
    lehr_add_module(model, "head", lehr_nn_linear(NULL, 2, 2, true));
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, NULL);
    lehr_set_lr(optimizer, 0.2);
    lehr_graph *g = lehr_begin(NULL);
    const lehr_value x = lehr_call(g, lehr_get_module(model, "head"), lehr_input(g, tensor));
    const lehr_value loss = lehr_mul(g, lehr_number(g, 2), lehr_size_value(g, lehr_size_of(g, x, 0)));
    lehr_minimize(g, optimizer, loss);
    lehr_output(g, tensor, loss);
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    assert_non_null(lehr_error_message(NULL));
    lehr_tensor_destroy(tensor);
    lehr_context_destroy(NULL);
}

static int mismatch_line;

static lehr_value mismatched_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_input(g, lehr_get_tensor(self, "up"));
    mismatch_line = __LINE__ + 1;
    return lehr_matmul(g, x, weight);
}

static void a_mismatch_names_the_op_the_module_the_line_and_the_shapes(void **state) {
    lehr_context *context = *state;
    lehr_module *model = lehr_nn_sequential(context, NULL, 0);
    lehr_module *block = lehr_add_module(model, "block2", lehr_nn_sequential(context, NULL, 0));
    lehr_module *ffn = lehr_add_module(block, "ffn", lehr_module_create(context, "FFN", mismatched_forward));
    lehr_add_parameter(ffn, "up", lehr_tensor_create(context, LEHR_F32, LEHR_INTS(32, 8)));
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(4, 8));
    lehr_mark_dynamic(x, 0, "B");
    lehr_graph *g = lehr_begin(context);
    output_of(g, lehr_call(g, model, lehr_input(g, x)));
    char line[64];
    (void)snprintf(line, sizeof line, "test_errors.c:%d", mismatch_line);
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "matmul", "block2.ffn", line, "[B", ",8]", "[32,8]", "; ");
}

static void a_refused_step_assigns_nothing(void **state) {
    lehr_context *context = *state;
    lehr_tensor *early = vector_of(context, 1, 2), *late = vector_of(context, 3, 4);
    lehr_tensor *checked = tensor_of(context, LEHR_F32, LEHR_INTS(2, 3), NUMBERS(1, 2, 3, 4, -5.5, -6));
    for (int attempt = 0; attempt < 2; attempt++) {
        lehr_graph *g = lehr_begin(context);
        lehr_assign(g, early, lehr_neg(g, lehr_input(g, early)));
        const lehr_value x = lehr_input(g, checked);
        lehr_require(g, lehr_gt(g, x, lehr_constant(g, 0)), x, "a 100%s \"size\" is negative", "take its\nabs");
        lehr_assign(g, late, lehr_neg(g, lehr_input(g, late)));
        if (attempt == 1) {
            run_step(g);
            break;
        }
        assert_error(context, lehr_run(g), LEHR_ERROR_VALUE, "a 100%s \"size\" is negative", "-5.5", "[1,1]",
                     "take its", "test_errors.c:");
        assert_holds(early, 1, 2);
        assert_holds(late, 3, 4);
        lehr_tensor_fill(checked, 1);
    }
    assert_holds(early, -1, -2);
    assert_holds(late, -3, -4);
    assert_int_equal(lehr_graph_count(context), 1);
}

/* The two steps differ in nothing but their words. */
static void a_refusal_uses_the_words_of_its_own_recording(void **state) {
    static const char *const complaints[] = {"too hot", "too cold"};
    for (int i = 0; i < LEHR_LENGTH(complaints); i++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value ok = zeros_in(g, LEHR_BOOL, LEHR_INTS(2));
        lehr_require(g, ok, ok, complaints[i], "wait");
        assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, complaints[i]);
    }
}

static void misuse_of_a_recording_is_refused(void **state) {
    lehr_context *context = *state;
    lehr_tensor *pair = vector_of(context, 1, 2);
    lehr_graph *g = lehr_begin(context);
    const lehr_value stale = lehr_input(g, pair);
    g = lehr_begin(context);
    lehr_input(g, pair);
    assert_false(lehr_has_value(lehr_neg(g, stale)));
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "recording");

    g = lehr_begin(context);
    lehr_exp(g, LEHR_NO_VALUE);
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "LEHR_NO_VALUE", "test_errors.c:");

    g = lehr_begin(context);
    lehr_assign(g, pair, zeros_in(g, LEHR_F32, LEHR_INTS(3)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "assign", "[2]", "[3]");
    g = lehr_begin(context);
    lehr_assign(g, pair, zeros_in(g, LEHR_F64, LEHR_INTS(2)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "assign", "f32", "f64");

    g = lehr_begin(context);
    lehr_output(g, pair, lehr_input(g, pair));
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "output", "input");
    g = lehr_begin(context);
    lehr_output(g, pair, zeros_in(g, LEHR_F32, LEHR_INTS(9)));
    lehr_input(g, pair);
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "output", "input");

    g = lehr_begin(context);
    lehr_assign(g, pair, lehr_neg(g, lehr_input(g, pair)));
    run_step(g);
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "lehr_begin");
    assert_holds(pair, -1, -2);

    lehr_context *other = open_context(LEHR_BACKEND_EAGER);
    g = lehr_begin(other);
    lehr_input(g, pair);
    assert_error(other, lehr_run(g), LEHR_ERROR_ARGUMENT, "context");
    close_context(other);
}

static void a_tensor_that_is_resized_while_recording_fails_the_step(void **state) {
    lehr_tensor *tensor = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(2));
    lehr_graph *g = lehr_begin(*state);
    output_of(g, lehr_neg(g, lehr_input(g, tensor)));
    const lehr_status resized = lehr_tensor_resize(tensor, LEHR_INTS(1));
    assert_true(resized != LEHR_OK || lehr_run(g) != LEHR_OK);
    assert_contains(lehr_error_message(*state), "resize");
}

static void sizes_past_32_bits_are_exact_and_too_little_memory_is_an_error(void **state) {
    lehr_context *context = *state;
    lehr_tensor *kept = vector_of(context, 1, 2);
    lehr_graph *g = lehr_begin(context);
    const lehr_shape shape = LEHR_SHAPE(lehr_fixed(64), lehr_fixed(1024), lehr_fixed(50257));
    const lehr_value logits = lehr_flatten(g, lehr_broadcast_to(g, zeros_in(g, LEHR_F32, LEHR_SCALAR), shape), 0, -1);
    assert_int_equal(lehr_size_now(g, lehr_size_of(g, logits, 0)), INT64_C(3293642752));
    lehr_assign(g, kept, lehr_neg(g, lehr_input(g, kept)));
    output_of(g, lehr_add(g, logits, zeros_in(g, LEHR_F32, LEHR_INTS(1 << 16, 1)))); /* more than can be addressed */
    assert_error(context, lehr_run(g), LEHR_ERROR_MEMORY, "memory", "smaller");
    assert_holds(kept, 1, 2);

    g = lehr_begin(context);
    const lehr_size huge = lehr_fixed(INT64_C(1) << 32);
    output_of(g, lehr_sum(g, lehr_full(g, LEHR_SHAPE(huge, huge), 1, LEHR_F32), LEHR_ALL_AXES, false));
    assert_int_not_equal(lehr_run(g), LEHR_OK);
}

static void keep_message(void *user, const char *message) { (void)snprintf(user, 64, "%s", message); }

static void a_warning_reaches_the_writer_as_one_line(void **state) {
    char message[64] = "";
    lehr_set_log_writer(*state, keep_message, message);
    lehr_warn(*state, "%d\nfiles", 3);
    assert_string_equal(message, "lehr: warning: 3?files");
    lehr_set_log_writer(*state, NULL, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(the_first_error_waits_for_a_call_that_returns_a_status),
        context_test(an_error_from_before_the_recording_stops_the_step),
        context_test(a_failed_value_flows_through_every_kind_of_call),
        cmocka_unit_test(every_call_accepts_null),
        context_test(a_mismatch_names_the_op_the_module_the_line_and_the_shapes),
        backend_test(a_refused_step_assigns_nothing),
        backend_test(a_refusal_uses_the_words_of_its_own_recording),
        context_test(misuse_of_a_recording_is_refused),
        context_test(a_tensor_that_is_resized_while_recording_fails_the_step),
        backend_test(sizes_past_32_bits_are_exact_and_too_little_memory_is_an_error),
        context_test(a_warning_reaches_the_writer_as_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
