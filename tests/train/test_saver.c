/* Checkpoints that are written while training goes on. This program's fsync holds up, or fails, the writing thread. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <lehr/run_folder.h>

#include "support/state.h"
#include "support/toy_task.h"
#include "support/workspace.h"

#define SECOND_CHECKPOINT "run/checkpoints/step-00000002.safetensors"

enum { SAVED_STEP = 2, STEPS = 3 };

static struct {
    pthread_t trainer;
    sem_t may_write; /* once the step after the save has run */
    bool fails, has_synced_beside;
    bool was_there_at_once;
    uint64_t saved_weights;
} disk;

int fsync(int descriptor) { /* NOLINT(readability-inconsistent-declaration-parameter-name) */
    if (pthread_equal(pthread_self(), disk.trainer))
        return fdatasync(descriptor);
    if (!disk.has_synced_beside)
        (void)sem_wait(&disk.may_write);
    disk.has_synced_beside = true;
    errno = EIO;
    return disk.fails ? -1 : fdatasync(descriptor);
}

static lehr_status watch(void *files, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_BATCH_END && state->position.step == SAVED_STEP)
        disk.saved_weights = digest_of_state(state->options->model, state->options->optimizer);
    if (event == LEHR_EVENT_BATCH_END && state->position.step == SAVED_STEP + 1) {
        disk.was_there_at_once = scratch_exists(files, SECOND_CHECKPOINT);
        (void)sem_post(&disk.may_write);
    }
    return LEHR_OK;
}

static void ignore(void *user, const char *message) { (void)user, (void)message; }

static lehr_trainer *create_trainer(const workspace *w, bool fails) {
    disk = (__typeof__(disk)){pthread_self(), .fails = fails};
    assert_int_equal(sem_init(&disk.may_write, 0, 0), 0);
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_set_log_writer(w->context, ignore, NULL);
    lehr_trainer_options o = toy_task(w->context, 0.1);
    const lehr_run_folder_options folder = {.save_interval = {SAVED_STEP, LEHR_BATCHES}};
    lehr_callback *callbacks[] = {lehr_callback_create(w->context, watch, w->files, 0),
                                  lehr_run_folder(w->context, scratch_path(w->files, "run"), &folder)};
    o.optimizer = lehr_adam(o.model, 0.1, 0, NULL);
    o.callbacks = callbacks;
    o.callback_count = LEHR_LENGTH(callbacks);
    o.eval_data = NULL;
    o.max_duration = (lehr_time){STEPS, LEHR_BATCHES};
    return lehr_trainer_create(w->context, &o);
}

static void the_next_step_runs_while_a_copy_is_written(void **state) {
    const workspace *w = *state;
    lehr_trainer *trainer = create_trainer(w, false);
    expect_ok(w, lehr_fit(trainer));
    assert_true(disk.has_synced_beside);
    assert_false(disk.was_there_at_once);
    const lehr_trainer_options *o = lehr_trainer_state(trainer)->options;
    assert_int_not_equal(digest_of_state(o->model, o->optimizer), disk.saved_weights);
    expect_ok(w, lehr_load_checkpoint(trainer, scratch_path(w->files, SECOND_CHECKPOINT)));
    assert_int_equal(digest_of_state(o->model, o->optimizer), disk.saved_weights);
}

static void a_failure_beside_training_ends_the_run_which_is_then_saved(void **state) {
    const workspace *w = *state;
    assert_int_equal(lehr_fit(create_trainer(w, true)), LEHR_ERROR_FILE);
    assert_contains(lehr_error_message(w->context), "Input/output error");
    assert_int_equal(scratch_find(w->files, "run/checkpoints/*", NULL), 1);
    assert_true(scratch_exists(w->files, "run/checkpoints/step-00000003.safetensors"));
}

static void without_room_for_a_copy_it_is_written_in_place(void **state) {
    const workspace *w = *state;
    lehr_set_memory_budget(w->context, 1);
    expect_ok(w, lehr_fit(create_trainer(w, false)));
    assert_false(disk.has_synced_beside);
    assert_true(disk.was_there_at_once);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(the_next_step_runs_while_a_copy_is_written),
        workspace_test(a_failure_beside_training_ends_the_run_which_is_then_saved),
        workspace_test(without_room_for_a_copy_it_is_written_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
