#include "support/steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static lehr_step *keep(lehr_graph *g) {
    lehr_step *step;
    if (lehr_keep(g, &step) != LEHR_OK)
        fail_msg("%s", lehr_error_message(lehr_graph_context(g)));
    return step;
}

#define SIZES(...) .sizes = ((const int64_t[]){__VA_ARGS__})
#define ARGUMENTS(...) .arguments = ((const void *const[]){__VA_ARGS__})
#define RESULTS(...) .results = ((void *const[]){__VA_ARGS__})
#define run(step, stage, ...) lehr_step_run(step, stage, &(lehr_step_call){__VA_ARGS__})

#define assert_floats(context, floats, ...)                                                                            \
    assert_holds(lehr_tensor_wrap(context, LEHR_F32, LEHR_INTS(NUMBERS(__VA_ARGS__).count), floats), __VA_ARGS__)

static lehr_value vector_argument(lehr_graph *g, lehr_size length) {
    return lehr_step_argument(g, LEHR_F32, LEHR_SHAPE(length));
}

static void a_wrapped_tensor_shares_the_callers_memory(void **state) {
    float mine[] = {1, 2, 3}, others[] = {5, 6, 7};
    lehr_tensor *x = lehr_tensor_wrap(*state, LEHR_F32, LEHR_INTS(3), mine), *y = vector_of(*state, 0, 0, 0);
    lehr_tensor_borrow(y, others);
    lehr_graph *g = lehr_begin(*state);
    lehr_assign(g, x, lehr_add(g, lehr_input(g, x), lehr_input(g, y)));
    run_step(g);
    assert_true(mine[0] == 6 && mine[2] == 10);
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(1)), LEHR_OK);
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(3)), LEHR_OK);
    assert_holds(x, 6, 8, 10);
    assert_error(*state, lehr_tensor_resize(x, LEHR_INTS(4)), LEHR_ERROR_SHAPE, "16 bytes", "borrowed 12");
    assert_null(lehr_tensor_wrap(*state, LEHR_F32, LEHR_INTS(3), NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "cannot borrow");
    lehr_tensor_borrow(x, (char *)mine + 1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "aligned for f32");
    lehr_tensor_destroy(x);
}

static void one_recording_serves_new_memory_and_sizes(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_size n = lehr_step_size(g, "n", 2);
    const lehr_value x = vector_argument(g, lehr_size_add(g, n, lehr_fixed(1)));
    (void)vector_argument(g, n);
    lehr_step_result(g, lehr_mul(g, lehr_narrow(g, x, 0, lehr_fixed(1), n), lehr_size_value(g, n)));
    lehr_step_result(g, total(g, x));
    lehr_step *step = keep(g);
    assert_true(lehr_step_reads(step, 0, 0) && !lehr_step_reads(step, 0, 1));
    assert_int_equal(lehr_step_memory_bytes(step, NULL), 0);

    const float numbers_in[] = {1, 2, 3, 4};
    float y[3], sum;
    assert_int_equal(run(step, 0, SIZES(3), ARGUMENTS(numbers_in, NULL), RESULTS(y, &sum)), LEHR_OK);
    assert_floats(*state, y, 6, 9, 12);
    assert_true(sum == 10);
    assert_int_equal(run(step, 0, SIZES(0), ARGUMENTS(numbers_in + 3, NULL), RESULTS(NULL, &sum)), LEHR_OK);
    assert_true(sum == 4);
    assert_int_equal(lehr_graph_count(*state), 1);
    lehr_step_destroy(step);
}

static lehr_tensor *weight_of(lehr_module *model) { return lehr_get_tensor(model, "weight"); }

static void train(lehr_graph *g, lehr_module *model, lehr_optimizer *optimizer, lehr_value x) {
    const lehr_value y = lehr_dropout(g, lehr_call(g, model, x), 0.5);
    lehr_minimize(g, optimizer, total(g, lehr_mul(g, y, y)));
}

static void a_kept_training_step_equals_one_that_is_recorded_each_time(void **state) {
    enum { STEPS = 4 };
    float batch[2 * STEPS] = {1, -2, 0.5F, 3, -1, 2, 4, 0.25F};
    lehr_module *models[2];
    for (int is_kept = 0; is_kept < 2; is_kept++) {
        lehr_manual_seed(*state, 3);
        lehr_module *model = models[is_kept] = lehr_nn_linear(*state, 2, 8, true);
        lehr_optimizer *optimizer = lehr_adamw(model, 0.1, 0.01, NULL);
        lehr_step *step = NULL;
        if (is_kept) {
            lehr_graph *g = lehr_begin(*state);
            const lehr_size rows = lehr_step_size(g, "rows", 7);
            train(g, model, optimizer, lehr_step_argument(g, LEHR_F32, LEHR_SHAPE(rows, lehr_fixed(2))));
            step = keep(g);
        }
        for (int rows = 1; rows <= STEPS; rows++) {
            lehr_set_lr(optimizer, 0.1 / rows);
            if (is_kept) {
                assert_int_equal(run(step, 0, SIZES(rows), ARGUMENTS(batch)), LEHR_OK);
                continue;
            }
            lehr_graph *g = lehr_begin(*state);
            train(g, model, optimizer, lehr_input(g, lehr_tensor_wrap(*state, LEHR_F32, LEHR_INTS(rows, 2), batch)));
            run_step(g);
        }
        if (is_kept) {
            batch[0] = NAN;
            assert_error(*state, run(step, 0, SIZES(STEPS), ARGUMENTS(batch)), LEHR_ERROR_VALUE, "not finite");
        }
    }
    for (int i = 0; i < 16; i++)
        assert_true(is_close(lehr_tensor_get(weight_of(models[1]), i), lehr_tensor_get(weight_of(models[0]), i), 1e-6));
}

static void a_kept_step_follows_its_tensors(void **state) {
    lehr_tensor *x = vector_of(*state, 1, 2), *scale = vector_of(*state, 2, 1);
    lehr_mark_dynamic_range(x, 0, "n", 1, 3);
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *y = output_of(g, lehr_mul(g, lehr_input(g, x), total(g, lehr_input(g, scale))));
    lehr_step *step = keep(g);
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(3)), LEHR_OK);
    lehr_tensor_set(x, 2, 5);
    assert_int_equal(lehr_step_run(step, 0, NULL), LEHR_OK);
    assert_holds(y, 3, 6, 15);
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(4)), LEHR_OK);
    assert_error(*state, lehr_step_run(step, 0, NULL), LEHR_ERROR_SHAPE, "n is 4", "at most 3");
    assert_int_equal(lehr_tensor_resize(x, LEHR_INTS(2)), LEHR_OK);
    assert_int_equal(lehr_tensor_resize(scale, LEHR_INTS(1)), LEHR_OK);
    assert_error(*state, lehr_step_run(step, 0, NULL), LEHR_ERROR_SHAPE, "recorded as f32[2]");
}

static void sizes_that_the_recording_would_refuse_run_nothing(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_size n = lehr_step_size(g, "n", 4), m = lehr_step_size(g, "m", 4);
    const lehr_value x = vector_argument(g, n), y = vector_argument(g, m);
    lehr_step_result(g, total(g, lehr_narrow(g, lehr_add(g, x, y), 0, lehr_fixed(1), lehr_fixed(2))));
    lehr_step *step = keep(g);
    const float in[] = {1, 2, 3};
    float sum = -1;
    assert_error(*state, run(step, 0, SIZES(3, 2), ARGUMENTS(in, in), RESULTS(&sum)), LEHR_ERROR_SHAPE, "record it");
    assert_error(*state, run(step, 0, SIZES(2, 2), ARGUMENTS(in, in), RESULTS(&sum)), LEHR_ERROR_SHAPE, "at least 3");
    assert_true(sum == -1);
    assert_int_equal(run(step, 0, SIZES(3, 3), ARGUMENTS(in, in), RESULTS(&sum)), LEHR_OK);
    assert_true(sum == 10);
}

enum { WIDTH = 4, LENGTH = 5, ELEMENTS = 2 * WIDTH * LENGTH };

/* It has a layout to choose, a routine with two results, and a random mask. */
static lehr_value network(lehr_graph *g, lehr_value x, lehr_value weight) {
    const lehr_value features = lehr_relu(g, lehr_conv1d(g, x, weight, LEHR_NO_VALUE, NULL));
    const lehr_value tokens = lehr_transpose(g, lehr_dropout(g, features, 0.25), 1, 2);
    return lehr_attention(g, tokens, tokens, tokens, NULL);
}

static lehr_step *forward_and_backward(lehr_context *context, lehr_tensor *weight, bool pauses) {
    lehr_graph *g = lehr_begin(context);
    const lehr_size batch = lehr_step_size(g, "B", 3);
    const lehr_value x = lehr_step_argument(g, LEHR_F32, LEHR_SHAPE(batch, lehr_fixed(WIDTH), lehr_fixed(LENGTH)));
    const lehr_value y = network(g, x, lehr_input(g, weight));
    lehr_step_result(g, y);
    if (pauses)
        lehr_step_pause(g);
    const lehr_value dy = lehr_step_argument(g, LEHR_F32, lehr_shape_of(g, y));
    lehr_step_result(g, lehr_grad(g, total(g, lehr_mul(g, y, dy)), x));
    return keep(g);
}

static lehr_tensor *random_tensor(lehr_context *context, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F32, shape);
    lehr_tensor_fill_normal(tensor, 0, 1);
    return tensor;
}

static void a_pause_changes_no_result_whatever_runs_during_it(void **state) {
    lehr_tensor *weight = random_tensor(*state, LEHR_INTS(WIDTH, WIDTH, 1));
    const float *x = lehr_tensor_data(random_tensor(*state, LEHR_INTS(ELEMENTS)));
    const float *dy = lehr_tensor_data(random_tensor(*state, LEHR_INTS(ELEMENTS)));
    lehr_step *whole = forward_and_backward(*state, weight, false),
              *staged = forward_and_backward(*state, weight, true);
    assert_true(lehr_step_reads(staged, 0, 0) && !lehr_step_reads(staged, 0, 1));
    assert_true(!lehr_step_reads(staged, 1, 0) && lehr_step_reads(staged, 1, 1));

    float y[3][ELEMENTS], dx[2][ELEMENTS];
    lehr_manual_seed(*state, 1);
    assert_int_equal(run(whole, 0, SIZES(2), ARGUMENTS(x, dy), RESULTS(y[0], dx[0])), LEHR_OK);
    const size_t bytes = (size_t)lehr_step_memory_bytes(staged, (const int64_t[]){2});
    void *memory = malloc(bytes), *other_memory = malloc(bytes);
    lehr_manual_seed(*state, 1);
    assert_int_equal(run(staged, 0, SIZES(2), ARGUMENTS(x, NULL), RESULTS(y[1], NULL), .memory = memory), LEHR_OK);
    assert_int_equal(run(staged, 0, SIZES(2), ARGUMENTS(x, NULL), RESULTS(y[2], NULL), .memory = other_memory),
                     LEHR_OK);
    assert_memory_not_equal(y[1], y[2], sizeof y[1]);
    for (int repeat = 0; repeat < 2; repeat++) {
        memset(dx[1], 0, sizeof dx[1]);
        assert_int_equal(run(staged, 1, SIZES(2), ARGUMENTS(NULL, dy), RESULTS(NULL, dx[1]), .memory = memory),
                         LEHR_OK);
        for (int i = 0; i < ELEMENTS; i++)
            assert_true(is_close(y[1][i], y[0][i], 1e-5) && is_close(dx[1][i], dx[0][i], 1e-4));
    }
    free(memory);
    free(other_memory);
}

static void a_released_argument_may_change_at_the_pause(void **state) {
    enum { ROWS = 4096 };
    lehr_graph *g = lehr_begin(*state);
    const lehr_value table = vector_argument(g, lehr_fixed(ROWS)), bias = vector_argument(g, lehr_fixed(2));
    const lehr_value rows = lehr_step_argument(g, LEHR_I64, LEHR_SHAPE(lehr_fixed(2)));
    const lehr_value picked = lehr_index_select(g, table, 0, rows);
    const lehr_value head = lehr_narrow(g, table, 0, lehr_fixed(1), lehr_fixed(2));
    lehr_step_result(g, lehr_neg(g, picked));
    for (int argument = 0; argument < 3; argument++)
        lehr_step_release(g, argument);
    lehr_step_pause(g);
    lehr_step_result(g, lehr_add(g, lehr_mul(g, picked, head), bias));
    lehr_step *step = keep(g);

    const float entries[ROWS] = {2, 3, 5, 7}, terms[] = {100, 200};
    float first[2], second[2];
    const int64_t bytes = lehr_step_memory_bytes(step, NULL);
    assert_in_range(bytes, 1, ROWS / 4); /* only the parts of the table that are used */
    void *memory = malloc((size_t)bytes);
    assert_int_equal(run(step, 0, ARGUMENTS(entries, terms, (int64_t[]){3, 0}), RESULTS(first, NULL), .memory = memory),
                     LEHR_OK);
    assert_int_equal(run(step, 1, ARGUMENTS(NULL, NULL, NULL), RESULTS(NULL, second), .memory = memory), LEHR_OK);
    assert_floats(*state, second, 121, 210);
    free(memory);

    lehr_step_release(lehr_begin(*state), 0);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "no argument 0");
}

static void a_requirement_belongs_to_its_stage(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = vector_argument(g, lehr_fixed(2));
    lehr_step_result(g, lehr_neg(g, x));
    lehr_step_pause(g);
    lehr_step_result(g, lehr_index_select(g, x, 0, lehr_step_argument(g, LEHR_I64, (lehr_shape){0})));
    lehr_step *step = keep(g);
    const float in[] = {7, 8};
    float out[2];
    void *memory = malloc((size_t)lehr_step_memory_bytes(step, NULL));
    assert_int_equal(run(step, 0, ARGUMENTS(in, NULL), RESULTS(out, NULL), .memory = memory), LEHR_OK);
    assert_error(*state, run(step, 1, ARGUMENTS(in, &(int64_t){2}), RESULTS(NULL, out), .memory = memory),
                 LEHR_ERROR_VALUE, "out of range", "found 2");
    assert_int_equal(run(step, 1, ARGUMENTS(in, &(int64_t){1}), RESULTS(NULL, out), .memory = memory), LEHR_OK);
    assert_true(out[0] == 8);
    assert_error(*state, run(step, 1, ARGUMENTS(in, in), RESULTS(NULL, out)), LEHR_ERROR_ARGUMENT, "memory is NULL");
    free(memory);
}

static void a_kept_step_is_explained_at_any_sizes(void **state) {
    lehr_graph *g = lehr_begin(*state);
    lehr_step_result(g, lehr_neg(g, vector_argument(g, lehr_step_size(g, "n", 2))));
    lehr_step *step = keep(g);
    const lehr_report *report;
    assert_int_equal(lehr_step_explain(step, &(lehr_step_call){SIZES(100)}, NULL, &report), LEHR_OK);
    assert_int_equal(report->tensor_bytes, 800);
    assert_int_equal(report->symbols[0].value, 100);
    assert_error(
        *state, lehr_step_explain(step, &(lehr_step_call){SIZES(1)}, &(lehr_explain_options){.profile = true}, &report),
        LEHR_ERROR_ARGUMENT, "argument 0 is NULL");
}

static void wrong_uses_are_refused(void **state) {
    lehr_step *step;
    lehr_graph *g = lehr_begin(*state);
    (void)output_of(g, vector_argument(g, lehr_fixed(2)));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "lehr_keep");
    g = lehr_begin(*state);
    lehr_step_result(g, lehr_number(g, 1));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "lehr_keep");
    g = lehr_begin(*state);
    (void)lehr_item(g, lehr_number(g, 1));
    assert_error(*state, lehr_keep(g, &step), LEHR_ERROR_ARGUMENT, "reads a value");
    assert_null(step);
    g = lehr_begin(*state);
    lehr_step_pause(g);
    lehr_assign(g, vector_of(*state, 1), vector_argument(g, lehr_fixed(1)));
    assert_error(*state, lehr_keep(g, &step), LEHR_ERROR_ARGUMENT, "pauses", "assigns");
    g = lehr_begin(*state);
    (void)lehr_step_size(g, "a.b", 1);
    assert_error(*state, lehr_keep(g, &step), LEHR_ERROR_ARGUMENT, "name");

    g = lehr_begin(*state);
    lehr_step_result(g, lehr_neg(g, vector_argument(g, lehr_step_size(g, "n", 1))));
    step = keep(g);
    float x = 1, y;
    assert_error(*state, run(step, 1, SIZES(1)), LEHR_ERROR_ARGUMENT, "no stage 1");
    assert_error(*state, run(step, 0, SIZES(-1)), LEHR_ERROR_ARGUMENT, "n is missing or negative");
    assert_error(*state, run(step, 0, SIZES(1), RESULTS(&y)), LEHR_ERROR_ARGUMENT, "argument 0 is NULL");
    assert_error(*state, run(step, 0, SIZES(1), ARGUMENTS(&x)), LEHR_ERROR_ARGUMENT, "result 0 is NULL");
}

static void rand_is_uniform_and_new_in_each_run(void **state) {
    enum { COUNT = 4096, BINS = 4 };
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *x = output_of(g, lehr_rand(g, LEHR_SHAPE(lehr_fixed(BINS), lehr_fixed(COUNT / BINS)), LEHR_F32));
    lehr_step *step = keep(g);
    assert_int_equal(lehr_step_run(step, 0, NULL), LEHR_OK);
    int counts[BINS] = {0};
    for (int i = 0; i < COUNT; i++) {
        assert_true(lehr_tensor_get(x, i) >= 0 && lehr_tensor_get(x, i) < 1);
        counts[(int)(lehr_tensor_get(x, i) * BINS)]++;
    }
    for (int bin = 0; bin < BINS; bin++)
        assert_in_range(counts[bin], 900, 1150);
    const double first = lehr_tensor_get(x, 0);
    assert_int_equal(lehr_step_run(step, 0, NULL), LEHR_OK);
    assert_true(lehr_tensor_get(x, 0) != first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_wrapped_tensor_shares_the_callers_memory),
        backend_test(one_recording_serves_new_memory_and_sizes),
        context_test(a_kept_training_step_equals_one_that_is_recorded_each_time),
        backend_test(a_kept_step_follows_its_tensors),
        context_test(sizes_that_the_recording_would_refuse_run_nothing),
        backend_test(a_pause_changes_no_result_whatever_runs_during_it),
        backend_test(a_released_argument_may_change_at_the_pause),
        backend_test(a_requirement_belongs_to_its_stage),
        context_test(a_kept_step_is_explained_at_any_sizes),
        context_test(wrong_uses_are_refused),
        backend_test(rand_is_uniform_and_new_in_each_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
