/* The disk cache and the fallback as a user meets them: each run is a process that trains a small model. */
#include "support/scratch.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lehr/lehr.h>

#include "support/compiler.h"

enum { BATCH = 5, INPUTS = 7, HIDDEN = 9, OUTPUTS = 3, STEPS = 3 };

static lehr_module *create_model(lehr_context *context) {
    lehr_module *model = lehr_nn_sequential(context, NULL, 0);
    lehr_add_module(model, "hidden", lehr_nn_linear(context, INPUTS, HIDDEN, true));
    lehr_add_module(model, "relu", lehr_nn_relu(context));
    lehr_add_module(model, "head", lehr_nn_linear(context, HIDDEN, OUTPUTS, true));
    return model;
}

static bool print_exactly(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)user, (void)name, (void)is_parameter;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        printf("%a\n", lehr_tensor_get(tensor, i));
    return true;
}

/* Trains with one graph and, if asked, evaluates with another. Prints the last loss and the weights. */
static int train(lehr_backend backend, bool evaluates) {
    lehr_context *context = lehr_context_create();
    lehr_set_backend(context, backend);
    lehr_module *model = create_model(context);
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, NULL);
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(BATCH, INPUTS));
    lehr_tensor *last_loss = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill_normal(inputs, 0, 1);
    lehr_status status = LEHR_OK;
    for (int step = 0; step < STEPS + evaluates && status == LEHR_OK; step++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value y = lehr_call(g, model, lehr_input(g, inputs));
        const lehr_value loss = lehr_mean(g, lehr_mul(g, y, y), LEHR_ALL_AXES, false);
        if (step < STEPS)
            lehr_minimize(g, optimizer, loss);
        lehr_output(g, last_loss, loss);
        status = lehr_run(g);
    }
    if (status == LEHR_OK) {
        print_exactly(NULL, "loss", last_loss, false);
        lehr_visit_state(model, print_exactly, NULL);
    } else {
        (void)fprintf(stderr, "%s\n", lehr_error_message(context));
    }
    lehr_context_destroy(context);
    return status != LEHR_OK;
}

static const char *const training[] = {THIS_PROGRAM, "cpu", NULL};

static const char *quiet_output(scratch_result result) {
    assert_string_equal(result.err, "");
    assert_int_equal(result.status, 0);
    assert_int_equal(count_lines(result.out), 1 + (INPUTS + 1) * HIDDEN + (HIDDEN + 1) * OUTPUTS);
    return result.out;
}

static const char *run_training(scratch *s) { return quiet_output(scratch_wait(s, scratch_start(s, training))); }

static void a_second_run_starts_no_compiler(void **state) {
    scratch *s = *state;
    const char *cold = quiet_output(scratch_run(s, THIS_PROGRAM, "cpu", "evaluate"));
    const int runs = compiler_runs(s);
    assert_true(runs > 0);
    assert_string_equal(quiet_output(scratch_run(s, THIS_PROGRAM, "cpu", "evaluate")), cold);
    assert_int_equal(compiler_runs(s), runs);
}

static void a_cut_entry_is_rebuilt(void **state) {
    scratch *s = *state;
    const char *want = run_training(s);
    const char **entries;
    assert_true(scratch_find(s, CACHE_ENTRIES, &entries) > 0);
    size_t size;
    scratch_read(s, entries[0], &size);
    for (int halves = 0; halves < 2; halves++) {
        const int runs = compiler_runs(s);
        assert_int_equal(truncate(entries[0], (off_t)size * halves / 2), 0);
        for (int round = 0; round < 2; round++)
            assert_string_equal(run_training(s), want);
        assert_int_equal(compiler_runs(s), runs + 1);
    }
}

static void eight_writers_agree_each_time(void **state) {
    scratch *s = *state;
#ifdef LEHR_SANITIZE /* where each compile is slow, and later rounds reach no other line */
    enum { WRITERS = 8, ROUNDS = 2 };
#else
    enum { WRITERS = 8, ROUNDS = 20 };
#endif
    const char *want = run_training(s);
    const char **entries;
    const int entry_count = scratch_find(s, CACHE_ENTRIES, &entries);
    assert_true(entry_count > 0);
    size_t size;
    const char *bytes = scratch_read(s, entries[0], &size);
    for (int round = 0; round < ROUNDS; round++) {
        scratch_remove(s, "cache");
        const bool has_unfinished_file = round % 2;
        if (has_unfinished_file)
            scratch_write(s, lehr_format(&s->arena, "%s.1-0.tmp", entries[0]), bytes, size / 2);
        scratch_child writers[WRITERS];
        scratch_result results[WRITERS];
        for (int i = 0; i < WRITERS; i++)
            writers[i] = scratch_start(s, training);
        for (int i = 0; i < WRITERS; i++)
            results[i] = scratch_wait(s, writers[i]);
        for (int i = 0; i < WRITERS; i++)
            assert_string_equal(quiet_output(results[i]), want);
        assert_int_equal(scratch_find(s, "cache/kernels/*", NULL), entry_count + has_unfinished_file);
    }
}

static void assert_close_numbers(const char *got, const char *want) {
    assert_int_equal(count_lines(got), count_lines(want));
    char *rest_got = (char *)got, *rest_want = (char *)want;
    for (int line = 1; line <= count_lines(want); line++) {
        const double a = strtod(rest_got, &rest_got), b = strtod(rest_want, &rest_want);
        if (!(fabs(a - b) <= 1e-6))
            fail_msg("number %d is %.9g, want %.9g", line, a, b);
    }
}

static void a_broken_compiler_costs_one_warning_over_two_graphs(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "LEHR_CC", "false");
    const scratch_result result = scratch_run(s, THIS_PROGRAM, "cpu", "evaluate");
    assert_int_equal(result.status, 0);
    assert_int_equal(count_lines(result.err), 1);
    assert_contains(result.err, "lehr: warning: ");
    assert_contains(result.err, "\"false\" failed");
    assert_contains(result.err, "LEHR_CC");
    assert_string_equal(result.out, quiet_output(scratch_run(s, THIS_PROGRAM, "eager", "evaluate")));

    static const char *const compilers[] = {"gcc", "clang"};
    for (int i = 0; i < LEHR_LENGTH(compilers); i++) {
        scratch_setenv(s, "LEHR_CC", compilers[i]);
        assert_close_numbers(result.out, quiet_output(scratch_run(s, THIS_PROGRAM, "cpu", "evaluate")));
    }
}

int main(int argc, char **argv) {
    if (argc > 1)
        return train(strcmp(argv[1], "eager") == 0 ? LEHR_BACKEND_EAGER : LEHR_BACKEND_CPU, argc > 2);
    const struct CMUnitTest tests[] = {
        cache_test(a_second_run_starts_no_compiler),
        cache_test(a_cut_entry_is_rebuilt),
        cache_test(eight_writers_agree_each_time),
        cache_test(a_broken_compiler_costs_one_warning_over_two_graphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
