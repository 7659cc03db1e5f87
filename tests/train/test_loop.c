/* When a run evaluates, what it logs, and when it ends. */
#include <math.h>
#include <signal.h>

#include "support/messages.h"
#include "support/toy_task.h"
#include "support/workspace.h"

static lehr_trainer_options eager_task(const workspace *w, double lr) {
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    return toy_task(w->context, lr);
}

/* `second` may be NULL. */
static lehr_trainer *trainer_with(const workspace *w, lehr_trainer_options options, lehr_callback *first,
                                  lehr_callback *second) {
    lehr_callback *const callbacks[] = {first, second};
    options.callbacks = callbacks;
    options.callback_count = second ? 2 : 1;
    return lehr_trainer_create(w->context, &options);
}

/* Writes each sample's number, with "|" after each step and brackets around each evaluation. */
static lehr_status trace(void *text, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_MICROBATCH_START || event == LEHR_EVENT_EVAL_BATCH_START)
        for (int64_t row = 0; row < state->batch_size; row++)
            lehr_append(text, "%g", lehr_tensor_get(state->batch.inputs, row));
    else if (event == LEHR_EVENT_BATCH_END)
        lehr_append(text, "|");
    else if (event == LEHR_EVENT_EVAL_START)
        lehr_append(text, "%s", state->is_sanity_check ? "sanity(" : "(");
    else if (event == LEHR_EVENT_EVAL_END)
        lehr_append(text, ")");
    return LEHR_OK;
}

static void limits_and_intervals_choose_the_batches(void **state) {
    static const struct {
        lehr_trainer_options options;
        const char *trace;
    } cases[] = {
        {{.sanity_batches = 2}, "sanity(0123)01|23|4|(01234)01|23|4|(01234)"},
        {{.eval_interval = {4, LEHR_BATCHES}}, "01|23|4|01|(01234)23|4|(01234)"},
        {{.eval_interval = {1, LEHR_DURATION}, .drop_last = true}, "01|23|01|23|(01234)"},
        {{.limit_train_batches = 1, .limit_eval_batches = 0.7, .sanity_batches = 9}, "sanity(0123)01|(0123)01|(0123)"},
        {{.limit_train_batches = 100, .limit_eval_batches = 1}, "01|23|4|(01)01|23|4|(01)"},
    };
    const workspace *w = *state;
    const lehr_trainer_options toy = eager_task(w, 0.1);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_trainer_options o = cases[c].options;
        o.model = toy.model;
        o.optimizer = toy.optimizer;
        o.train_data = o.eval_data = toy.train_data;
        o.batch_size = 2;
        o.max_duration = (lehr_time){2, LEHR_EPOCHS};
        lehr_text text = {.arena = &w->files->arena};
        expect_ok(w, lehr_fit(trainer_with(w, o, lehr_callback_create(w->context, trace, &text, 0), NULL)));
        assert_string_equal(lehr_string(&text), cases[c].trace);
    }
}

static void a_limit_that_leaves_nothing_is_refused(void **state) {
    const workspace *w = *state;
    lehr_trainer_options o = eager_task(w, 0.1);
    o.limit_eval_batches = 0.3;
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &o)), LEHR_ERROR_ARGUMENT,
                 "limit_eval_batches is 0.3, which leaves none of 3");
    o.drop_last = true;
    o.batch_size = 6;
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &o)), LEHR_ERROR_ARGUMENT,
                 "drop_last leaves nothing of the 5 samples");
}

static lehr_status log_own_values(void *text, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_BEFORE_FORWARD || event == LEHR_EVENT_EVAL_BEFORE_FORWARD)
        lehr_log_score(state, "input", lehr_score_elements(state->graph, state->inputs));
    if (event == LEHR_EVENT_EPOCH_END || event == LEHR_EVENT_EVAL_END) {
        lehr_log_value(state, "late", 1, 3);
        lehr_log_value(state, "late", 5, 1);
    }
    for (int i = 0; event == LEHR_EVENT_LOG && i < state->logged_count; i++)
        lehr_append(text, "%s %.3g%s", state->logged[i].name, state->logged[i].value,
                    i + 1 < state->logged_count ? ", " : "\n");
    return LEHR_OK;
}

static void own_values_are_logged_with_their_step_and_the_sanity_check_logs_none(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = eager_task(w, 0);
    options.sanity_batches = 1;
    lehr_text text = {.arena = &w->files->arena};
    expect_ok(w, lehr_fit(trainer_with(w, options, lehr_callback_create(w->context, log_own_values, &text, 0), NULL)));
    assert_string_equal(lehr_string(&text), "loss/train 1.05, lr 0, input/train 0.5\n"
                                            "loss/train 1.55, lr 0, input/train 2.5\n"
                                            "loss/train 1.55, lr 0, input/train 4, late/train 2\n"
                                            "input/eval 2, loss/eval 1.35, accuracy/eval 0.2, late/eval 2\n");
}

static lehr_status log_by_name(void *name, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_EVAL_BATCH_END)
        lehr_log_value(state, name, 1, 1);
    return LEHR_OK;
}

static void a_name_of_the_trainer_s_own_is_refused(void **state) {
    const workspace *w = *state;
    lehr_callback *callback = lehr_callback_create(w->context, log_by_name, (char[]){"accuracy"}, 0);
    assert_error(w->context, lehr_fit(trainer_with(w, eager_task(w, 0), callback, NULL)), LEHR_ERROR_ARGUMENT,
                 "the trainer logs \"accuracy\" itself");
}

static lehr_status log_scripted_score(void *self, lehr_event event, lehr_train_state *state) {
    static const double scores[] = {9, 5, 4, 4.5, 3.95, 3.9, NAN, 6, 6, 6, 6};
    (void)self;
    if (event == LEHR_EVENT_EVAL_START)
        lehr_log_value(state, "score", scores[state->position.step], 1);
    return LEHR_OK;
}

static void early_stopping_counts_the_evaluations_since_the_best(void **state) {
    static const struct {
        lehr_early_stopping_options options;
        int64_t steps;
        const char *message;
    } cases[] = {
        {{.monitor = "score"}, 8, "lehr: stopping early: score/eval has not improved on 3.9 in 3 evaluations\n"},
        {{.monitor = "score/eval", .min_delta = 0.2}, 5, "on 4 in 3"},
        {{.monitor = "score", .patience = 1}, 3, "on 4 in 1 evaluation\n"},
        {{.monitor = "score", .maximize = true}, 4, "on 5 in 3"},
        {{.monitor = "score", .patience = 5}, 10, ""},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_text said = {.arena = &w->files->arena};
        lehr_set_log_writer(w->context, collect_message, &said);
        lehr_trainer_options options = eager_task(w, 0.1);
        options.max_duration = (lehr_time){10, LEHR_BATCHES};
        options.eval_interval = (lehr_time){1, LEHR_BATCHES};
        options.sanity_batches = 1;
        lehr_trainer *trainer = trainer_with(w, options, lehr_early_stopping(w->context, &cases[c].options),
                                             lehr_callback_create(w->context, log_scripted_score, NULL, 0));
        for (int fit = 0; fit < 2; fit++) { /* the second finds it stopped */
            expect_ok(w, lehr_fit(trainer));
            assert_int_equal(lehr_trainer_state(trainer)->position.step, cases[c].steps);
        }
        assert_contains(lehr_string(&said), cases[c].message);
    }
    lehr_callback *blind = lehr_early_stopping(w->context, &(lehr_early_stopping_options){.monitor = "f1"});
    assert_error(w->context, lehr_fit(trainer_with(w, eager_task(w, 0), blind, NULL)), LEHR_ERROR_ARGUMENT,
                 "watches f1", "use loss/eval or accuracy/eval");
}

static void request_stop(int signal_number) {
    (void)signal_number;
    lehr_request_stop(); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static lehr_status signal_in_step_2(void *text, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_BEFORE_LOSS && state->position.step == 1)
        assert_int_equal(raise(SIGUSR1), 0);
    if (event == LEHR_EVENT_CHECKPOINT || event == LEHR_EVENT_FIT_END)
        lehr_append(text, "%s%s ", state->stop ? "stop" : "go", state->interrupted ? "!" : "");
    return trace(text, event, state);
}

static void a_signal_ends_the_run_after_its_step_and_the_next_goes_on(void **state) {
    const workspace *w = *state;
    lehr_text text = {.arena = &w->files->arena};
    assert_true(signal(SIGUSR1, request_stop) != SIG_ERR);
    lehr_trainer *trainer =
        trainer_with(w, eager_task(w, 0.1), lehr_callback_create(w->context, signal_in_step_2, &text, 0), NULL);
    expect_ok(w, lehr_fit(trainer));
    expect_ok(w, lehr_fit(trainer));
    assert_string_equal(lehr_string(&text), "01|go 23|stop! stop! 4|(01234)stop stop ");
}

static void the_summary_counts_tied_and_frozen_parameters(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = eager_task(w, 0.1);
    lehr_module *wide = lehr_nn_linear(w->context, 3, 400, false), *shared = lehr_nn_linear(w->context, 3, 3, true);
    lehr_module *const inner[] = {wide, lehr_nn_linear(w->context, 400, 3, false)};
    lehr_module *const layers[] = {options.model, shared, lehr_nn_sequential(w->context, inner, 2), shared};
    lehr_set_all_frozen(wide, true);
    options.model = lehr_nn_sequential(w->context, layers, LEHR_LENGTH(layers));
    lehr_text said = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, collect_message, &said);
    expect_ok(w, lehr_fit(trainer_with(w, options, lehr_model_summary(w->context, 2), NULL)));
    assert_string_equal(lehr_string(&said),
                        "Name  Type        Parameters\n"
                        "0     Linear               6\n"
                        "1     Linear              12\n"
                        "2     Sequential       2,400\n"
                        "2.0   Linear           1,200\n"
                        "2.1   Linear           1,200\n"
                        "3     Linear              12\n"
                        "Sequential has 2,418 parameters (0.01 MB): 1,218 trainable, 1,200 frozen\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(limits_and_intervals_choose_the_batches),
        workspace_test(a_limit_that_leaves_nothing_is_refused),
        workspace_test(own_values_are_logged_with_their_step_and_the_sanity_check_logs_none),
        workspace_test(a_name_of_the_trainer_s_own_is_refused),
        workspace_test(early_stopping_counts_the_evaluations_since_the_best),
        workspace_test(a_signal_ends_the_run_after_its_step_and_the_next_goes_on),
        workspace_test(the_summary_counts_tied_and_frozen_parameters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
