/* Which axes become symbols: marks, their ranges, and the three modes. */
#include "support/steps.h"

#include <string.h>

#include "runtime/context.h"

/* A fresh tensor of 1, 2, 3, ... */
static lehr_tensor *counting(lehr_context *context, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F32, shape);
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, (double)i + 1);
    return tensor;
}

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

/* The types of the inputs that the latest program was compiled for. */
static const char *compiled_inputs(lehr_context *context) {
    const lehr_graph *g = &context->known_graphs.at[context->known_graphs.count - 1].graph;
    lehr_text text = {.arena = &context->arena};
    LEHR_EACH (n, g->nodes)
        if ((*n)->op == &lehr_op_input && (*n)->type.rank > 0)
            lehr_write_type(&text, g->sizes, &(*n)->type);
    return lehr_string(&text);
}

static void each_mode_compiles_as_often_as_it_says(void **state) {
    (void)state;
    static const int64_t lengths[] = {4, 4, 2, 1, 0, 7, 4};
    static const struct {
        lehr_dynamic mode;
        int marks, graphs;
    } cases[] = {
        {LEHR_DYNAMIC_AUTO, 0, 2}, {LEHR_DYNAMIC_AUTO, 1, 2},  {LEHR_DYNAMIC_AUTO, 2, 1},  {LEHR_DYNAMIC_TRUE, 0, 1},
        {LEHR_DYNAMIC_TRUE, 1, 1}, {LEHR_DYNAMIC_FALSE, 0, 5}, {LEHR_DYNAMIC_FALSE, 2, 5},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_context *context = open_context(LEHR_BACKEND_EAGER);
        lehr_set_dynamic(context, cases[c].mode);
        for (int step = 0; step < LEHR_LENGTH(lengths); step++) {
            lehr_tensor *tensors[] = {counting(context, LEHR_INTS(lengths[step])),
                                      counting(context, LEHR_INTS(lengths[step]))};
            for (int i = 0; i < cases[c].marks; i++)
                lehr_mark_dynamic(tensors[i], 0, "n");
            lehr_graph *g = lehr_begin(context);
            const lehr_value a = lehr_input(g, tensors[0]), b = lehr_input(g, tensors[1]);
            const lehr_tensor *dot = output_of(g, total(g, lehr_mul(g, a, b)));
            run_step(g);
            const double n = (double)lengths[step];
            assert_holds(dot, n * (n + 1) * (2 * n + 1) / 6);
        }
        assert_int_equal(lehr_graph_count(context), cases[c].graphs);
        close_context(context);
    }
}

static void train_on_batches(lehr_context *context, lehr_dynamic mode, double losses[3]) {
    lehr_set_dynamic(context, mode);
    lehr_module *conv = lehr_nn_conv2d(context, 2, 3, 3, 3, true, NULL);
    lehr_module *layers[] = {conv, lehr_nn_batch_norm(context, 3, NULL), lehr_nn_flatten(context),
                             lehr_nn_linear(context, 18, 4, true)};
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, &(lehr_sgd_options){.momentum = 0.9});
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value logits =
            lehr_call(g, model, lehr_sin(g, lehr_input(g, counting(context, LEHR_INTS(3 - step, 2, 4, 5)))));
        const lehr_value loss = lehr_cross_entropy(g, logits, zeros_in(g, LEHR_I64, LEHR_INTS(3 - step)), NULL);
        const lehr_tensor *result = output_of(g, loss);
        lehr_minimize(g, optimizer, loss);
        run_step(g);
        losses[step] = lehr_tensor_get(result, 0);
    }
}

static void under_true_state_and_forced_axes_are_compiled_as_numbers(void **state) {
    double got[3], want[3];
    lehr_context *reference = open_context(LEHR_BACKEND_EAGER);
    train_on_batches(reference, LEHR_DYNAMIC_FALSE, want);
    close_context(reference);
    train_on_batches(*state, LEHR_DYNAMIC_TRUE, got);
    for (int step = 0; step < 3; step++)
        assert_true(is_close(got[step], want[step], 1e-5));
    assert_int_equal(lehr_graph_count(*state), 1);
    const char *inputs = compiled_inputs(*state);
    assert_contains(inputs, "f32[input0.axis0,2,4,5]f32[3,2,3,3]");
    assert_contains(inputs, "i64[input1.axis0]");
    assert_null(strstr(inputs, "input2"));
}

static void under_true_a_tensor_that_the_step_updates_is_state(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    lehr_tensor *w = counting(*state, LEHR_INTS(2));
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, counting(*state, LEHR_INTS(3, 2)));
    lehr_assign(g, w, lehr_sum(g, x, LEHR_INTS(0), false));
    run_step(g);
    assert_holds(w, 9, 12);
    assert_string_equal(compiled_inputs(*state), "f32[input0.axis0,2]f32[2]");
}

/* The recording is the same for both widths, so only the pinned number tells their programs apart. */
static void a_pinned_size_is_part_of_the_signature(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    for (int64_t rows = 2; rows <= 3; rows++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = lehr_input(g, counting(*state, LEHR_INTS(rows, 6 / rows)));
        const lehr_tensor *flat = output_of(g, lehr_reshape(g, lehr_transpose(g, x, 0, 1), LEHR_SHAPE(lehr_fixed(6))));
        run_step(g);
        assert_true(lehr_tensor_get(flat, 1) == (rows == 2 ? 4 : 3));
    }
}

static void a_size_that_must_only_be_a_multiple_stays_dynamic(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    for (int64_t step = 1; step <= 4; step++) {
        lehr_tensor *x = counting(*state, LEHR_INTS(3 * step));
        if (step > 2)
            lehr_mark_dynamic(x, 0, "n");
        lehr_graph *g = lehr_begin(*state);
        const lehr_tensor *y =
            output_of(g, lehr_reshape(g, lehr_input(g, x), LEHR_SHAPE(lehr_fixed(-1), lehr_fixed(3))));
        run_step(g);
        assert_shape(y, step, 3);
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void an_unmarked_axis_of_1_broadcasts_even_after_it_has_varied(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    for (int64_t rows = 2; rows >= 1; rows--) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = lehr_input(g, counting(*state, LEHR_INTS(2, 1, 2)));
        const lehr_value w = lehr_input(g, counting(*state, LEHR_INTS(rows, 2, 1)));
        const lehr_value product = lehr_matmul(g, x, w), sum = lehr_add(g, lehr_transpose(g, w, 1, 2), x);
        const lehr_tensor *y = output_of(g, product), *z = output_of(g, sum);
        const lehr_tensor *dw = output_of(g, lehr_grad(g, lehr_add(g, total(g, product), total(g, sum)), w));
        run_step(g);
        if (rows == 2) {
            assert_holds(y, 5, 25);
            continue;
        }
        assert_holds(y, 5, 11);
        assert_holds(z, 2, 4, 4, 6);
        assert_holds(dw, 6, 8);
    }
}

static void under_true_attention_groups_its_heads(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value q = zeros_in(g, LEHR_F32, LEHR_INTS(4, 1, 2)),
                     kv = lehr_input(g, counting(*state, LEHR_INTS(2, 2, 2)));
    const lehr_tensor *y = output_of(g, lehr_attention(g, q, kv, kv, NULL));
    run_step(g);
    assert_holds(y, 2, 3, 2, 3, 6, 7, 6, 7);
}

static void under_true_a_complex_number_is_still_a_pair(void **state) {
    lehr_set_dynamic(*state, LEHR_DYNAMIC_TRUE);
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *y = output_of(g, lehr_complex_abs(g, lehr_input(g, vector_of(*state, 3, 4))));
    run_step(g);
    assert_holds(y, 5);
}

static void a_size_outside_its_range_is_refused(void **state) {
    static const struct {
        int64_t length;
        const char *message;
    } steps[] = {{2, NULL}, {1, "T is 1 on axis 0, and was marked as at least 2"}, {6, "at most 5"}, {5, NULL}};
    for (int i = 0; i < LEHR_LENGTH(steps); i++) {
        lehr_tensor *x = counting(*state, LEHR_INTS(steps[i].length));
        lehr_mark_dynamic_range(x, 0, "T", 2, 5);
        lehr_graph *g = lehr_begin(*state);
        output_of(g, lehr_input(g, x));
        if (steps[i].message)
            assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "input (test_dynamic_modes.c:", steps[i].message);
        else
            run_step(g);
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static lehr_value marked(lehr_graph *g, int axis) {
    lehr_tensor *x = counting(lehr_graph_context(g), LEHR_INTS(3, 4));
    lehr_mark_dynamic(x, axis, "F");
    return lehr_input(g, x);
}

static void a_mark_on_an_axis_that_is_forced_is_an_error(void **state) {
    lehr_module *layer = lehr_nn_linear(*state, 4, 2, true), *model = lehr_nn_sequential(*state, &layer, 1);
    lehr_graph *g = lehr_begin(*state);
    const int line = __LINE__ + 1;
    output_of(g, lehr_call(g, model, marked(g, 1)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "F is marked dynamic, but can only be 4",
                 lehr_format(&g->context->arena, "linear in 0 (test_dynamic_modes.c:%d)", line));
    g = lehr_begin(*state);
    lehr_reshape(g, marked(g, 0), LEHR_SHAPE(lehr_fixed(12)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "reshape (test_dynamic_modes.c:", "can only be 3");

    g = lehr_begin(*state); /* the user asked for the number */
    const lehr_value x = marked(g, 0);
    lehr_reshape(g, x, LEHR_SHAPE(lehr_fixed(4 * lehr_size_now(g, lehr_size_of(g, x, 0)))));
    run_step(g);
    lehr_set_dynamic(*state, LEHR_DYNAMIC_FALSE);
    g = lehr_begin(*state);
    output_of(g, lehr_call(g, model, marked(g, 1)));
    run_step(g);
}

static void wrong_settings_are_refused(void **state) {
    lehr_tensor *x = counting(*state, LEHR_INTS(3));
    lehr_mark_dynamic_range(x, 0, "T", 5, 2);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "the range of T is 5 to 2");
    lehr_mark_dynamic(x, 0, "input0.axis0");
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "holds no dot");
    lehr_set_dynamic(*state, (lehr_dynamic)3);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "3 is not a mode");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_compiles_as_often_as_it_says),
        backend_test(under_true_state_and_forced_axes_are_compiled_as_numbers),
        context_test(under_true_a_tensor_that_the_step_updates_is_state),
        context_test(a_pinned_size_is_part_of_the_signature),
        context_test(a_size_that_must_only_be_a_multiple_stays_dynamic),
        backend_test(an_unmarked_axis_of_1_broadcasts_even_after_it_has_varied),
        backend_test(under_true_attention_groups_its_heads),
        context_test(under_true_a_complex_number_is_still_a_pair),
        context_test(a_size_outside_its_range_is_refused),
        context_test(a_mark_on_an_axis_that_is_forced_is_an_error),
        context_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
