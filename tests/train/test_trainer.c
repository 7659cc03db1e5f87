#include <math.h>
#include <string.h>

#include <lehr/lehr.h>

#include "support/state.h"
#include "support/toy_task.h"
#include "support/workspace.h"

static lehr_trainer *trainer_with(const workspace *w, lehr_trainer_options options, lehr_callback *callback) {
    options.callbacks = &callback;
    options.callback_count = 1;
    return lehr_trainer_create(w->context, &options);
}

typedef struct {
    lehr_text *log;
    const char *mark;
} listener;

static lehr_status log_event(void *data, lehr_event event, lehr_train_state *state) {
    static const char *const names[] = {
        "init",     "load",     "fit(",      "epoch(",    "batch(", "micro",  "forward(", ")forward",
        "loss(",    ")loss",    "backward(", ")backward", ")batch", ")epoch", "eval(",    "test(",
        "predict(", ")predict", ")test",     ")eval",     "log",    "save",   ")fit",     "close",
    };
    const listener *self = data;
    if (event >= LEHR_EVENT_EPOCH_START && event <= LEHR_EVENT_EVAL_END)
        assert_int_equal(lehr_is_training(state->options->model), event < LEHR_EVENT_EVAL_START);
    lehr_append(self->log, "%s%s ", self->mark, names[event]);
    return LEHR_OK;
}

static lehr_callback *listen(const workspace *w, lehr_text *log, const char *mark) {
    return lehr_callback_create(w->context, log_event, &(listener){log, mark}, sizeof(listener));
}

#define BATCH "batch( micro forward( )forward loss( )loss backward( )backward )batch "
#define TEST "test( predict( )predict )test "
#define EVALUATION "eval( " TEST TEST ")eval log "

static void events_come_in_order(void **state) {
    const workspace *w = *state;
    lehr_text log = {.arena = &w->files->arena};
    lehr_trainer_options options = toy_task(w->context, 0.1);
    options.batch_size = 3;
    options.max_duration = (lehr_time){3, LEHR_BATCHES};
    expect_ok(w, lehr_fit(trainer_with(w, options, listen(w, &log, ""))));
    assert_string_equal(lehr_string(&log),
                        "init load fit( epoch( " BATCH "log save " BATCH ")epoch log " EVALUATION "save "
                        "epoch( " BATCH "log " EVALUATION "save )fit close ");
}

static void after_events_unwind(void **state) {
    const workspace *w = *state;
    lehr_text log = {.arena = &w->files->arena};
    lehr_trainer_options options = toy_task(w->context, 0.1);
    lehr_callback *const callbacks[] = {listen(w, &log, "A"), listen(w, &log, "B")};
    options.callbacks = callbacks;
    options.callback_count = 2;
    expect_ok(w, lehr_fit(lehr_trainer_create(w->context, &options)));
    assert_contains(lehr_string(&log), "Aforward( Bforward( B)forward A)forward Aloss( Bloss( B)loss A)loss Abackward( "
                                       "Bbackward( B)backward A)backward A)batch B)batch ");
    assert_contains(lehr_string(&log), "A)fit B)fit Bclose Aclose ");
}

/* The mean of the three batches' accuracies would be 1/6. */
static void evaluation_counts_each_sample_once_without_the_algorithms(void **state) {
    const workspace *w = *state;
    lehr_trainer *trainer = trainer_with(w, toy_task(w->context, 0), lehr_label_smoothing(w->context, 0.5));
    expect_ok(w, lehr_fit(trainer));
    const lehr_train_state *s = lehr_trainer_state(trainer);
    assert_int_equal(s->result_count, 2);
    assert_string_equal(s->results[0].name, "loss");
    assert_true(fabs(s->results[0].value - (log(M_E + 2) - 1.0 / 5)) < 1e-6);
    assert_string_equal(s->results[1].name, "accuracy");
    assert_true(s->results[1].value == 1.0 / 5);
    assert_true(fabs(s->train_loss - (log(M_E + 2) - 0.5 / TOY_CLASSES)) < 1e-6);
}

static void an_ignored_class_has_no_weight(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = toy_task(w->context, 0);
    lehr_tensor *targets = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(3));
    memcpy(lehr_tensor_data(targets), (int64_t[]){0, -100, 1}, 3 * sizeof(int64_t));
    options.eval_data =
        lehr_tensor_dataset(w->context, "gaps", lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(3, 1)), targets);
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    expect_ok(w, lehr_evaluate(trainer));
    assert_true(fabs(lehr_trainer_state(trainer)->results[0].value - (log(M_E + 2) - 0.5)) < 1e-6);
    assert_true(lehr_trainer_state(trainer)->results[1].value == 0.5);
}

/* The toy model gives each token the logits (1, 0, 0). */
static void tokens_count_as_samples_and_padding_stays_ignored_when_smoothed(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = toy_task(w->context, 0);
    lehr_tensor *inputs = lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(2, 4, 1));
    lehr_tensor *targets = tensor_of(w->context, LEHR_I64, LEHR_INTS(2, 4), NUMBERS(0, 0, 0, 1, 2, -100, -100, -100));
    lehr_callback *smoothing = lehr_label_smoothing(w->context, 0.3);
    options.train_data = options.eval_data = lehr_tensor_dataset(w->context, "tokens", inputs, targets);
    options.per_token = true;
    options.callbacks = &smoothing;
    options.callback_count = 1;
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    expect_ok(w, lehr_fit(trainer));
    const lehr_train_state *s = lehr_trainer_state(trainer);
    assert_true(is_close(s->train_loss, log(M_E + 2) - (0.7 * 0.6 + 0.1), 1e-6));
    assert_true(is_close(s->results[0].value, log(M_E + 2) - 0.6, 1e-6));
    assert_true(s->results[1].value == 0.6);
}

static void a_regression_loss_is_the_mean_over_all_elements(void **state) {
    const struct {
        lehr_scorer *loss;
        double want; /* for the outputs (1, 0, 0) and the targets (0.25, 0, 0) */
    } cases[] = {
        {lehr_score_mse, 0.75 * 0.75 / 3},
        {lehr_score_l1, 0.75 / 3},
        {lehr_score_bce_with_logits, (log(1 + M_E) - 0.25 + 2 * log(2)) / 3},
    };
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_tensor *inputs = lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(3, 1));
    lehr_tensor *targets =
        tensor_of(w->context, LEHR_F32, LEHR_INTS(3, 3), NUMBERS(0.25, 0, 0, 0.25, 0, 0, 0.25, 0, 0));
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_trainer_options options = toy_task(w->context, 0);
        options.train_data = options.eval_data = lehr_tensor_dataset(w->context, "reals", inputs, targets);
        options.loss = cases[c].loss;
        options.metric_count = 0;
        lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
        expect_ok(w, lehr_fit(trainer));
        assert_true(is_close(lehr_trainer_state(trainer)->train_loss, cases[c].want, 1e-6));
        assert_true(is_close(lehr_trainer_state(trainer)->results[0].value, cases[c].want, 1e-6));
    }
}

static void a_short_batch_compiles_nothing_and_the_model_learns(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = toy_task(w->context, 0.5);
    options.max_duration.amount = 30;
    options.shuffle = true;
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    expect_ok(w, lehr_fit(trainer));
    const lehr_train_state *s = lehr_trainer_state(trainer);
    assert_int_equal(s->position.step, 90);
    assert_int_equal(s->position.epoch, 30);
    assert_int_equal(s->train_graphs, 1);
    assert_int_equal(s->eval_graphs, 1);
    assert_int_equal(lehr_graph_count(w->context), 2);
    assert_true(s->results[1].value == 1);
}

static lehr_status stop_at_step_2(void *self, lehr_event event, lehr_train_state *state) {
    (void)self;
    state->stop |= event == LEHR_EVENT_BATCH_END && state->position.step == 2;
    return LEHR_OK;
}

static void stopping_and_recording_leave_the_result_as_it_is(void **state) {
    const workspace *w = *state;
    lehr_trainer_options unbroken = toy_task(w->context, 0.1), broken = toy_task(w->context, 0.1);
    unbroken.shuffle = broken.shuffle = true;
    unbroken.optimizer = lehr_sgd(unbroken.model, 0.1, &(lehr_sgd_options){.momentum = 0.9, .dampening = 0.5});
    broken.optimizer = lehr_sgd(broken.model, 0.1, &(lehr_sgd_options){.momentum = 0.9, .dampening = 0.5});
    expect_ok(w, lehr_fit(lehr_trainer_create(w->context, &unbroken)));

    lehr_trainer *trainer = trainer_with(w, broken, lehr_callback_create(w->context, stop_at_step_2, NULL, 0));
    assert_non_null(lehr_record_step(trainer, true));
    assert_non_null(lehr_record_step(trainer, false));
    expect_ok(w, lehr_fit(trainer));
    assert_int_equal(lehr_trainer_state(trainer)->position.step, 2);
    expect_ok(w, lehr_fit(trainer));
    assert_int_equal(lehr_trainer_state(trainer)->position.step, 3);
    assert_memory_equal(lehr_tensor_data(lehr_get_tensor(broken.model, "weight")),
                        lehr_tensor_data(lehr_get_tensor(unbroken.model, "weight")), TOY_CLASSES * sizeof(float));
}

static lehr_status spoil_step_2(void *data, lehr_event event, lehr_train_state *state) {
    int *closes = data;
    if (event == LEHR_EVENT_MICROBATCH_START && state->position.step == 1)
        lehr_tensor_fill(state->batch.inputs, NAN);
    assert_int_not_equal(event, LEHR_EVENT_FIT_END);
    if (event == LEHR_EVENT_CLOSE) {
        ++*closes;
        assert_false(lehr_failed(state->context));
        lehr_fail(state->context, LEHR_ERROR_FILE, "a later error");
    }
    return LEHR_OK;
}

static void a_refused_step_is_named(void **state) {
    const workspace *w = *state;
    int closes = 0;
    const lehr_trainer_options options = toy_task(w->context, 0.1);
    lehr_trainer *trainer = trainer_with(w, options, lehr_callback_create(w->context, spoil_step_2, &closes, 0));
    assert_error(w->context, lehr_fit(trainer), LEHR_ERROR_VALUE, "step 2: ");
    assert_int_equal(closes, 1);
    assert_int_equal(lehr_trainer_state(trainer)->position.step, 1);
    assert_true(isfinite(lehr_tensor_get(lehr_get_tensor(options.model, "weight"), 0)));
}

static lehr_status load_line(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    (void)user;
    lehr_status status = lehr_tensor_resize(batch.inputs, LEHR_INTS(count, 1));
    if (status == LEHR_OK)
        status = lehr_tensor_resize(batch.targets, LEHR_INTS(count, 1));
    for (int64_t i = 0; i < count && status == LEHR_OK; i++) {
        const double x = (double)indices[i] / 4 - 1;
        lehr_tensor_set(batch.inputs, i, x);
        lehr_tensor_set(batch.targets, i, 3 * x + 2);
    }
    return status;
}

static lehr_score squared_error(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_value error = lehr_sub(g, outputs, targets);
    return (lehr_score){lehr_sum(g, lehr_mul(g, error, error), LEHR_ALL_AXES, false),
                        lehr_size_value(g, lehr_size_of(g, error, 0))};
}

static void own_data_and_an_own_loss_train(void **state) {
    const workspace *w = *state;
    const lehr_dataset line = {.name = "line", .count = 9, .load = load_line};
    lehr_module *model = lehr_nn_linear(w->context, 1, 1, true);
    const lehr_trainer_options options = {.model = model,
                                          .optimizer = lehr_sgd(model, 0.2, NULL),
                                          .loss = squared_error,
                                          .train_data = &line,
                                          .max_duration = {100, LEHR_BATCHES},
                                          .batch_size = 4};
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    expect_ok(w, lehr_fit(trainer));
    assert_true(fabs(lehr_tensor_get(lehr_get_tensor(model, "weight"), 0) - 3) < 1e-3);
    assert_true(fabs(lehr_tensor_get(lehr_get_tensor(model, "bias"), 0) - 2) < 1e-3);
    assert_error(w->context, lehr_evaluate(trainer), LEHR_ERROR_ARGUMENT, "set eval_data");
}

static void wrong_options_are_refused(void **state) {
    const workspace *w = *state;
    const lehr_trainer_options good = toy_task(w->context, 0.1);
    lehr_trainer_options o = good;
    o.batch_size = 0;
    lehr_trainer *trainer = lehr_trainer_create(w->context, &o);
    assert_error(w->context, lehr_fit(trainer), LEHR_ERROR_ARGUMENT, "batch_size");
    assert_error(w->context, lehr_fit(trainer), LEHR_ERROR_ARGUMENT, "lehr_trainer_create failed");
    o = good;
    o.max_duration.amount = 1e300;
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &o)), LEHR_ERROR_ARGUMENT,
                 "max_duration comes to");
    o = good;
    o.model = lehr_nn_linear(w->context, 7, 2, true);
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &o)), LEHR_ERROR_SHAPE,
                 "[2,1] from toy does not fit");
    o = good;
    o.train_data = lehr_mnist_dataset(w->context, scratch_path(w->files, "nowhere"), true);
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &o)), LEHR_ERROR_FILE, "nowhere");
}

static void a_refused_microbatch_takes_back_what_batch_norm_saw_before_it(void **state) {
    const workspace *w = *state;
    lehr_module *layers[] = {lehr_nn_linear(w->context, 1, TOY_CLASSES, true),
                             lehr_nn_batch_norm(w->context, TOY_CLASSES, NULL)};
    lehr_trainer_options options = toy_task(w->context, 0.1);
    options.model = lehr_nn_sequential(w->context, layers, 2);
    options.optimizer = lehr_adam(options.model, 0.1, 0, NULL);
    options.train_data = lehr_tensor_dataset(
        w->context, "late NaN", tensor_of(w->context, LEHR_F32, LEHR_INTS(6, 1), NUMBERS(1, 2, 3, 4, 5, NAN)),
        lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(6)));
    options.eval_data = NULL;
    options.batch_size = 6;
    options.microbatch_size = 2;
    const uint64_t before = digest_of_state(options.model, options.optimizer);
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &options)), LEHR_ERROR_VALUE,
                 "step 1: the loss is not finite");
    assert_true(digest_of_state(options.model, options.optimizer) == before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(events_come_in_order),
        workspace_test(after_events_unwind),
        workspace_test(a_refused_microbatch_takes_back_what_batch_norm_saw_before_it),
        workspace_test(evaluation_counts_each_sample_once_without_the_algorithms),
        workspace_test(an_ignored_class_has_no_weight),
        workspace_test(tokens_count_as_samples_and_padding_stays_ignored_when_smoothed),
        workspace_test(a_regression_loss_is_the_mean_over_all_elements),
        workspace_test(a_short_batch_compiles_nothing_and_the_model_learns),
        workspace_test(stopping_and_recording_leave_the_result_as_it_is),
        workspace_test(a_refused_step_is_named),
        workspace_test(own_data_and_an_own_loss_train),
        workspace_test(wrong_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
