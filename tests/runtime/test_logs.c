/* What the log says of recompiles, breaks and fallbacks. */
#include "support/steps.h"

#include "support/messages.h"

/* Its messages go to `log`. */
static lehr_context *logged_context(scratch *s, const char *topics, lehr_text *log) {
    scratch_setenv(s, "LEHR_LOG", topics);
    lehr_context *context = open_context(LEHR_BACKEND_EAGER);
    *log = (lehr_text){.arena = &s->arena};
    lehr_set_log_writer(context, collect_message, log);
    return context;
}

typedef struct {
    int64_t extra_rows, marked_length;
    lehr_dtype dtype;
    double constant;
    bool evaluates, takes_tanh, goes_on;
} variant;

static void run_variant(lehr_context *context, lehr_module *model, variant v) {
    lehr_tensor *marked = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(v.marked_length));
    lehr_mark_dynamic(marked, 0, "T");
    lehr_set_training(model, !v.evaluates);
    lehr_graph *g = lehr_begin(context);
    lehr_value y = lehr_input(g, lehr_tensor_create(context, v.dtype, LEHR_INTS(4 + v.extra_rows, 4)));
    y = lehr_add(g, lehr_call(g, model, lehr_cast(g, y, LEHR_F32)), lehr_constant(g, v.constant));
    y = v.takes_tanh ? lehr_tanh(g, y) : lehr_sin(g, y);
    output_of(g, y);
    const int64_t length = lehr_size_now(g, lehr_size_of(g, lehr_input(g, marked), 0));
    output_of(g, lehr_arange(g, lehr_fixed(length), LEHR_I64));
    if (v.goes_on)
        output_of(g, lehr_exp(g, y));
    run_step(g);
}

static void a_recompile_is_one_line_that_says_what_changed(void **state) {
    static const struct {
        variant second;
        const char *subject, *change;
    } cases[] = {
        {{.extra_rows = 2}, "input 0 (test_logs.c:", "from f32[4,4] to f32[6,4], and axis 0 is dynamic now\n"},
        {{.dtype = LEHR_F64}, "input 0 (test_logs.c:", "from f32[4,4] to f64[4,4]\n"},
        {{.constant = 0.1000001}, "a constant (test_logs.c:", "changed from 0 to 0.1000001\n"},
        {{.evaluates = true}, "the mode of BatchNorm", "changed from training to evaluation\n"},
        {{.takes_tanh = true}, "the op (test_logs.c:", "changed from sin to tanh\n"},
        {{.marked_length = 3}, "lehr_size_now of T (test_logs.c:", "changed from 0 to 3\n"},
        {{.goes_on = true}, "the ops from exp (test_logs.c:", "on are new\n"},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        lehr_text log;
        lehr_context *context = logged_context(*state, "recompiles", &log);
        lehr_module *model = lehr_nn_batch_norm(context, 4, NULL);
        run_variant(context, model, (variant){0});
        assert_int_equal(count_lines(lehr_string(&log)), 2);
        assert_contains(lehr_string(&log), "graph 1 is new");
        assert_contains(lehr_string(&log), "lehr: recompiles: lehr_size_now (test_logs.c:");
        log = (lehr_text){.arena = log.arena};
        run_variant(context, model, cases[i].second);
        run_variant(context, model, cases[i].second);
        assert_int_equal(count_lines(lehr_string(&log)), 1);
        assert_contains(lehr_string(&log),
                        lehr_format(log.arena, "graph 2 differs from graph 1: %s", cases[i].subject));
        assert_contains(lehr_string(&log), cases[i].change);
        close_context(context);
    }
}

static void the_comparison_is_with_the_nearest_graph(void **state) {
    lehr_text log;
    lehr_context *context = logged_context(*state, "recompiles", &log);
    lehr_module *model = lehr_nn_batch_norm(context, 4, NULL);
    run_variant(context, model, (variant){0});
    run_variant(context, model, (variant){.evaluates = true});
    run_variant(context, model, (variant){.constant = 2});
    assert_contains(lehr_string(&log), "graph 3 differs from graph 1: a constant");
    close_context(context);
}

static void a_step_that_keeps_recompiling_is_warned_of_once_and_goes_on(void **state) {
    lehr_text log;
    lehr_context *context = logged_context(*state, NULL, &log);
    lehr_module *model = lehr_nn_batch_norm(context, 4, NULL);
    for (int step = 1; step <= 30; step++) {
        run_variant(context, model, (variant){.constant = step});
        assert_int_equal(count_lines(lehr_string(&log)), step >= 10);
    }
    assert_contains(lehr_string(&log), "lehr: warning: a step keeps recompiling");
    assert_contains(lehr_string(&log), "changed from 9 to 10; pass a number that changes as lehr_number");
    assert_int_equal(lehr_graph_count(context), 30);
    close_context(context);
}

static void a_break_is_logged_once_for_each_place(void **state) {
    lehr_text log;
    lehr_context *context = logged_context(*state, "graph_breaks", &log);
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(context);
        lehr_item(g, lehr_number(g, step));
        lehr_item(g, lehr_number(g, step));
        run_step(g);
    }
    assert_int_equal(count_lines(lehr_string(&log)), 2);
    assert_contains(lehr_string(&log), "lehr: graph_breaks: lehr_item reads a value of f64 mid-step (test_logs.c:");
    close_context(context);
}

static void a_fallback_is_one_line_for_each_cause(void **state) {
    static const char *const compilers[] = {"/no/such/cc", "/no/such/cc", "false", "false", "/no/such/cc"};
    scratch *s = *state;
    lehr_text log;
    lehr_context *context = logged_context(s, NULL, &log);
    lehr_set_backend(context, LEHR_BACKEND_CPU);
    lehr_module *model = lehr_nn_relu(context);
    for (int step = 0; step < LEHR_LENGTH(compilers); step++) {
        scratch_setenv(s, "LEHR_CC", compilers[step]);
        run_variant(context, model, (variant){.constant = step});
        assert_int_equal(count_lines(lehr_string(&log)), step < 2 ? 1 : 2);
    }
    assert_contains(lehr_string(&log), "\"/no/such/cc\"");
    assert_contains(lehr_string(&log), "\"false\"");
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_recompile_is_one_line_that_says_what_changed),
        scratch_test(the_comparison_is_with_the_nearest_graph),
        scratch_test(a_step_that_keeps_recompiling_is_warned_of_once_and_goes_on),
        scratch_test(a_break_is_logged_once_for_each_place),
        scratch_test(a_fallback_is_one_line_for_each_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
