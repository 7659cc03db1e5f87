/* Checkpoints from C: exact resumes, other numbers of ranks, and the format. */
#include <math.h>
#include <string.h>

#include "support/command.h"
#include "support/messages.h"
#include "support/ranks.h"
#include "support/toy_task.h"
#include "support/workspace.h"

enum { SAMPLES = 96, BATCH = 12, STEPS = 24, FEATURES = 3, HIDDEN = 5, CLASSES = 2 };

/* One process's part of a run, and what its ranks saw. */
typedef struct {
    const char *folder, *unreachable; /* rank 0 has the first, and the others the second if it is set */
    int64_t stop_after, interrupt_after, thaw_after, microbatch_size;
    int64_t failing_step; /* the last rank fails there, at `failing_event` */
    lehr_event failing_event;
    double dropout;
    bool resume;
    int64_t first_step;
    double losses[STEPS + 1];
    int step_of[STEPS * BATCH / SAMPLES][SAMPLES]; /* by epoch and sample; summed, so that a repeat shows */
    int64_t steps_counted;
} session;

typedef struct {
    session *session;
    lehr_tensor *count; /* a callback's state */
} witness;

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    const witness *self = data;
    session *s = self->session;
    const int64_t step = state->position.step;
    if (event == LEHR_EVENT_INIT)
        lehr_keep_tensor(state, "count", self->count);
    if (step > 0 && step == s->failing_step && event == s->failing_event &&
        lehr_rank(state->context) == lehr_rank_count(state->context) - 1)
        lehr_fail(state->context, LEHR_ERROR_FILE, "a bad sample");
    if (event == LEHR_EVENT_BATCH_START && step >= s->thaw_after)
        lehr_set_all_frozen(state->options->model, false);
    for (int64_t row = 0; event == LEHR_EVENT_MICROBATCH_START && row < state->batch_size; row++)
        s->step_of[state->position.epoch][lround(lehr_tensor_get(state->batch.inputs, row * FEATURES) * SAMPLES)] +=
            (int)step + 1;
    if (event == LEHR_EVENT_BATCH_END) {
        lehr_tensor_set(self->count, 0, lehr_tensor_get(self->count, 0) + 1);
        state->stop = step == s->stop_after;
        if (step == s->interrupt_after)
            lehr_request_stop();
    }
    if (lehr_rank(state->context) == lehr_rank_count(state->context) - 1) {
        s->first_step = event == LEHR_EVENT_FIT_START ? step + 1 : s->first_step;
        s->losses[step] = event == LEHR_EVENT_BATCH_END ? state->train_loss : s->losses[step];
        s->steps_counted = (int64_t)lehr_tensor_get(self->count, 0);
    }
    return LEHR_OK;
}

/* A sample's first feature tells its number. */
static lehr_dataset *make_data(lehr_context *context) {
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, FEATURES));
    lehr_tensor *targets = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(SAMPLES));
    lehr_tensor_fill_normal(inputs, 0, 1);
    for (int64_t i = 0; i < SAMPLES; i++) {
        lehr_tensor_set(inputs, i * FEATURES, (double)i / SAMPLES);
        lehr_tensor_set(targets, i, lehr_tensor_get(inputs, i * FEATURES + 1) > 0);
    }
    return lehr_tensor_dataset(context, "numbered", inputs, targets);
}

static void drop_message(void *user, const char *message) { (void)user, (void)message; }

static lehr_status play(lehr_context *context, void *user) {
    session *s = user;
    lehr_set_log_writer(context, drop_message, NULL);
    const lehr_dataset *data = make_data(context);
    lehr_module *layers[3] = {lehr_nn_linear(context, FEATURES, HIDDEN, true), lehr_nn_dropout(context, s->dropout)};
    layers[2] = lehr_nn_linear(context, HIDDEN, CLASSES, true);
    lehr_module *model = lehr_nn_sequential(context, layers, 3);
    lehr_set_all_frozen(layers[0], s->thaw_after > 0);
    witness self = {s, lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR)};
    lehr_callback *const callbacks[] = {
        lehr_callback_create(context, on_event, &self, sizeof self),
        lehr_scheduler(context, &(lehr_scheduler_options){.kind = LEHR_SCHEDULE_COSINE}),
        lehr_run_folder(context, lehr_rank(context) > 0 && s->unreachable ? s->unreachable : s->folder,
                        &(lehr_run_folder_options){.resume = s->resume})};
    const lehr_trainer_options options = {.model = model,
                                          .optimizer = lehr_adamw(model, 0.02, 0.1, NULL),
                                          .train_data = data,
                                          .eval_data = data,
                                          .callbacks = callbacks,
                                          .callback_count = LEHR_LENGTH(callbacks),
                                          .max_duration = {STEPS, LEHR_BATCHES},
                                          .batch_size = BATCH,
                                          .microbatch_size = s->microbatch_size,
                                          .shuffle = true,
                                          .seed = 7};
    return lehr_fit(lehr_trainer_create(context, &options));
}

static void assert_same_run(scratch *files, const session *whole, const session *parts) {
    assert_memory_equal(whole->losses, parts->losses, sizeof whole->losses);
    assert_memory_equal(whole->step_of, parts->step_of, sizeof whole->step_of);
    assert_int_equal(parts->steps_counted, STEPS);
    assert_true(same_files(files, "whole/model.safetensors", "parts/model.safetensors"));
}

static void a_resumed_run_has_the_bits_of_the_unbroken_one(void **state) {
    static const int64_t stops[] = {3, 8, 13, 0};
    scratch *files = *state;
    for (lehr_backend backend = LEHR_BACKEND_CPU; backend <= LEHR_BACKEND_EAGER; backend++) {
        session whole = {scratch_path(files, "whole"), .microbatch_size = BATCH / 2, .dropout = 0.3};
        session parts = {scratch_path(files, "parts"), .microbatch_size = BATCH / 2, .dropout = 0.3};
        run_ranks_well(1, backend, play, &whole);
        for (int i = 0; i < LEHR_LENGTH(stops); i++) {
            parts.interrupt_after = stops[i];
            parts.resume = i > 0;
            run_ranks_well(1, backend, play, &parts);
            assert_int_equal(parts.first_step, i > 0 ? stops[i - 1] + 1 : 1);
        }
        assert_same_run(files, &whole, &parts);
        assert_true(same_files(files, "whole/metrics.jsonl", "parts/metrics.jsonl"));
        assert_true(same_files(files, "whole/metrics.csv", "parts/metrics.csv"));
    }
}

static void ranks_resume_exactly_and_a_thawed_layer_keeps_its_state(void **state) {
    scratch *files = *state;
    session whole = {scratch_path(files, "whole"), scratch_path(files, "elsewhere"), .dropout = 0.3, .thaw_after = 5};
    session parts = whole;
    parts.folder = scratch_path(files, "parts");
    parts.resume = true;
    run_ranks_well(3, LEHR_BACKEND_EAGER, play, &whole);
    for (parts.stop_after = 3; parts.stop_after < STEPS + 10; parts.stop_after += 10)
        run_ranks_well(3, LEHR_BACKEND_EAGER, play, &parts);
    assert_same_run(files, &whole, &parts);
    assert_false(scratch_exists(files, "elsewhere"));
}

/* Its names, dtypes and shapes. */
static const char *outline_of(scratch *files, const char *name) {
    const char *header = scratch_read(files, name, NULL) + sizeof(uint64_t), *end = strstr(header, "]}}");
    header = strchr(header, '}');
    return lehr_format(&files->arena, "%.*s", (int)(end - header), header);
}

static void a_run_goes_on_with_another_number_of_ranks(void **state) {
    scratch *files = *state;
    session whole = {.folder = scratch_path(files, "whole")};
    run_ranks_well(1, LEHR_BACKEND_EAGER, play, &whole);
    for (int ranks = 2; ranks <= 6; ranks += 4) {
        session parts = {scratch_path(files, "parts"), scratch_path(files, "elsewhere"), .stop_after = 5};
        run_ranks_well(4, LEHR_BACKEND_EAGER, play, &parts);
        assert_string_equal(outline_of(files, "parts/checkpoints/step-00000005.safetensors"),
                            outline_of(files, "whole/checkpoints/step-00000024.safetensors"));
        parts.resume = true;
        run_ranks_well(ranks, LEHR_BACKEND_EAGER, play, &parts);
        assert_int_equal(parts.first_step, 6);
        assert_memory_equal(whole.step_of, parts.step_of, sizeof whole.step_of);
        for (int step = 1; step <= STEPS; step++)
            assert_true(is_close(parts.losses[step], whole.losses[step], 1e-5));
    }
}

static void expect_all_to_fail(session *s, const char *message) {
    const rank_results results = run_ranks(3, LEHR_BACKEND_EAGER, play, s);
    for (int rank = 0; rank < 3; rank++) {
        assert_int_equal(results.status[rank], LEHR_ERROR_FILE);
        assert_contains(results.message[rank], message);
    }
}

static void a_fault_on_rank_0s_disk_fails_every_rank(void **state) {
    scratch *files = *state;
    session s = {scratch_write_text(files, "file", ""), scratch_path(files, "elsewhere"), .resume = true};
    expect_all_to_fail(&s, "cannot make the folder");
    s = (session){scratch_path(files, "run"), .stop_after = 1, .resume = true};
    run_ranks_well(1, LEHR_BACKEND_EAGER, play, &s);
    scratch_write_text(files, "run/checkpoints/step-00000001.safetensors", "cut");
    expect_all_to_fail(&s, "step-00000001.safetensors is not a valid safetensors file");
}

/* An epoch has 8 steps, so step 8 is evaluated, and so is the last. */
static void a_failure_leaves_a_checkpoint_of_the_last_good_step(void **state) {
    static const struct {
        int64_t step;
        lehr_event event;
    } failures[] = {{3, LEHR_EVENT_BATCH_START},
                    {8, LEHR_EVENT_EVAL_BATCH_END},
                    {11, LEHR_EVENT_CHECKPOINT},
                    {STEPS, LEHR_EVENT_EVAL_START}};
    scratch *files = *state;
    for (int ranks = 1; ranks <= 2; ranks++) {
        session whole = {scratch_path(files, "whole"), .dropout = 0.3};
        session parts = {scratch_path(files, "parts"), .dropout = 0.3};
        run_ranks_well(ranks, LEHR_BACKEND_EAGER, play, &whole);
        for (int i = 0; i < LEHR_LENGTH(failures); i++, parts.resume = true) {
            parts.failing_step = failures[i].step;
            parts.failing_event = failures[i].event;
            assert_contains(run_ranks(ranks, LEHR_BACKEND_EAGER, play, &parts).message[0], "a bad sample");
            assert_int_equal(parts.first_step, i > 0 ? failures[i - 1].step + 1 : 1);
        }
        parts.failing_step = 0;
        run_ranks_well(ranks, LEHR_BACKEND_EAGER, play, &parts);
        assert_int_equal(parts.first_step, STEPS + 1);
        assert_true(same_files(files, "whole/model.safetensors", "parts/model.safetensors"));
        assert_true(same_files(files, "whole/metrics.jsonl", "parts/metrics.jsonl"));
    }
}

static lehr_status save_nowhere(lehr_context *context, void *user) {
    const lehr_trainer_options options = toy_task(context, 0.1);
    return lehr_save_checkpoint(lehr_trainer_state(lehr_trainer_create(context, &options)), user);
}

static void a_failed_save_fails_every_rank(void **state) {
    const rank_results results =
        run_ranks(2, LEHR_BACKEND_EAGER, save_nowhere, (char *)scratch_path(*state, "no/folder"));
    for (int rank = 0; rank < 2; rank++)
        assert_contains(results.message[rank], "cannot write");
}

static lehr_trainer *toy_trainer(lehr_context *context, lehr_trainer_options *options, int64_t steps) {
    *options = toy_task(context, 0);
    options->optimizer = lehr_adam(options->model, 0.1, 0, NULL);
    options->max_duration = (lehr_time){(double)steps, LEHR_BATCHES};
    return lehr_trainer_create(context, options);
}

/* The file was saved after 4 steps of this trainer. Never make it anew: it stands for all that users have kept. */
static void a_checkpoint_of_version_1_loads(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_trainer_options whole, resumed;
    expect_ok(w, lehr_fit(toy_trainer(w->context, &whole, 7)));
    lehr_trainer *trainer = toy_trainer(w->context, &resumed, 7);
    expect_ok(w, lehr_load_checkpoint(trainer, LEHR_SOURCE_DIR "/tests/train/checkpoint_version_1.safetensors"));
    const lehr_position *at = &lehr_trainer_state(trainer)->position;
    assert_true(at->step == 4 && at->epoch == 1 && at->sample_in_epoch == 2 && at->samples == 7);
    expect_ok(w, lehr_fit(trainer));
    for (int i = 0; i < TOY_CLASSES; i++)
        assert_true(is_close(lehr_tensor_get(lehr_get_tensor(resumed.model, "weight"), i),
                             lehr_tensor_get(lehr_get_tensor(whole.model, "weight"), i), 1e-6));
}

static void a_checkpoint_that_does_not_fit_changes_nothing(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_trainer_options options;
    lehr_trainer *saved = toy_trainer(w->context, &options, 2);
    const char *path = scratch_path(w->files, "saved");
    expect_ok(w, lehr_fit(saved));
    expect_ok(w, lehr_save_checkpoint(lehr_trainer_state(saved), path));

    options = toy_task(w->context, 0.1);
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    assert_error(w->context, lehr_load_checkpoint(trainer, path), LEHR_ERROR_SHAPE,
                 "the optimizer adam, and this run has sgd");
    assert_holds(lehr_get_tensor(options.model, "bias"), 1, 0, 0);
    assert_int_equal(lehr_trainer_state(trainer)->position.step, 0);
    options.optimizer = lehr_adamw(options.model, 0.1, 0, NULL);
    assert_error(w->context, lehr_load_checkpoint(lehr_trainer_create(w->context, &options), path), LEHR_ERROR_SHAPE,
                 "this run has adamw", "model.pretrained");
    lehr_dataset renamed = *options.train_data;
    renamed.classes = 1;
    renamed.class_names = (const char *const[]){"cats"};
    options.train_data = &renamed;
    options.optimizer = lehr_adam(options.model, 0.1, 0, NULL);
    assert_error(w->context, lehr_load_checkpoint(lehr_trainer_create(w->context, &options), path), LEHR_ERROR_SHAPE,
                 "other classes or columns");

    expect_ok(w, lehr_load_state(w->context, options.model, path));
    assert_true(lehr_tensor_get(lehr_get_tensor(options.model, "bias"), 0) != 1);

    size_t size;
    char *bytes = scratch_read(w->files, path, &size);
    bytes[size - 1] ^= 1;
    assert_error(w->context, lehr_load_checkpoint(saved, scratch_write(w->files, "x", bytes, size)), LEHR_ERROR_FILE,
                 "data does not have its checksum");
    bytes[size - 1] ^= 1;
    strstr(bytes + sizeof(uint64_t), "model/bias")[strlen("model/")] = 'B';
    assert_error(w->context, lehr_load_checkpoint(saved, scratch_write(w->files, "x", bytes, size)), LEHR_ERROR_FILE,
                 "header does not have its checksum");
    strstr(bytes + sizeof(uint64_t), "\"lehr_checkpoint\":\"1\"")[strlen("\"lehr_checkpoint\":\"")] = '2';
    assert_error(w->context, lehr_load_checkpoint(saved, scratch_write(w->files, "x", bytes, size)), LEHR_ERROR_FILE,
                 "version 2", "newer lehr");
    expect_ok(w, lehr_save_state(w->context, options.model, path));
    assert_error(w->context, lehr_load_checkpoint(saved, path), LEHR_ERROR_FILE, "is no checkpoint");
}

static void another_state_of_the_optimizer_is_refused(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    const char *paths[] = {scratch_path(w->files, "plain"), scratch_path(w->files, "momentum")};
    lehr_trainer *trainers[2];
    for (int i = 0; i < 2; i++) {
        lehr_trainer_options options = toy_task(w->context, 0.1);
        options.optimizer = lehr_sgd(options.model, 0.1, &(lehr_sgd_options){.momentum = 0.9 * i});
        trainers[i] = lehr_trainer_create(w->context, &options);
        expect_ok(w, lehr_fit(trainers[i]));
        expect_ok(w, lehr_save_checkpoint(lehr_trainer_state(trainers[i]), paths[i]));
    }
    assert_error(w->context, lehr_load_checkpoint(trainers[0], paths[1]), LEHR_ERROR_SHAPE, "has optimizer/",
                 "this run lacks");
    assert_error(w->context, lehr_load_checkpoint(trainers[1], paths[0]), LEHR_ERROR_SHAPE,
                 "lacks this run's optimizer/weight.");
}

/* The best of a metric that peaks at step 4. */
static lehr_status log_peak(void *self, lehr_event event, lehr_train_state *state) {
    (void)self;
    if (event == LEHR_EVENT_EVAL_START)
        lehr_log_value(state, "peak", -fabs((double)state->position.step - 4), 1);
    return LEHR_OK;
}

static void the_latest_and_the_best_are_kept(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_text messages = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, collect_message, &messages);
    const lehr_run_folder_options keeping = {
        .save_interval = {3, LEHR_BATCHES}, .best_metric = "peak/eval", .higher_is_better = true, .resume = true};
    for (int steps = 7; steps <= 14; steps += 7) {
        lehr_trainer_options options = toy_task(w->context, 0.1);
        lehr_callback *const callbacks[] = {lehr_callback_create(w->context, log_peak, NULL, 0),
                                            lehr_run_folder(w->context, scratch_path(w->files, "run"), &keeping)};
        options.callbacks = callbacks;
        options.callback_count = 2;
        options.eval_interval = (lehr_time){2, LEHR_BATCHES};
        options.max_duration = (lehr_time){steps, LEHR_BATCHES};
        expect_ok(w, lehr_fit(lehr_trainer_create(w->context, &options)));
    }
    assert_contains(lehr_string(&messages), "resuming after step 7");
    assert_int_equal(count_lines(lehr_string(&messages)), 1);
    assert_int_equal(scratch_find(w->files, "run/checkpoints/*", NULL), 4);
    assert_true(scratch_exists(w->files, "run/checkpoints/step-00000012.safetensors"));
    assert_true(scratch_exists(w->files, "run/checkpoints/step-00000014.safetensors"));
    assert_true(same_files(w->files, "run/checkpoints/best.safetensors", "run/checkpoints/step-00000004.safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_resumed_run_has_the_bits_of_the_unbroken_one),
        scratch_test(ranks_resume_exactly_and_a_thawed_layer_keeps_its_state),
        scratch_test(a_run_goes_on_with_another_number_of_ranks),
        scratch_test(a_fault_on_rank_0s_disk_fails_every_rank),
        scratch_test(a_failure_leaves_a_checkpoint_of_the_last_good_step),
        scratch_test(a_failed_save_fails_every_rank),
        workspace_test(a_checkpoint_of_version_1_loads),
        workspace_test(a_checkpoint_that_does_not_fit_changes_nothing),
        workspace_test(another_state_of_the_optimizer_is_refused),
        workspace_test(the_latest_and_the_best_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
