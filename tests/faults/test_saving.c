/* Memory, the disk or the supply of files runs out during a run with a folder: as it starts, resumes, logs or saves. */
#include <lehr/run_folder.h>

#include "faults/allocations.h"
#include "faults/file_operations.h"
#include "support/state.h"
#include "support/toy_task.h"

#define FIRST_CHECKPOINT "run/checkpoints/step-00000001.safetensors"
#define SECOND_CHECKPOINT "run/checkpoints/step-00000002.safetensors"

enum { EARLIER_STEPS = 2, STEPS = 3 };

typedef struct {
    lehr_context *context;
    lehr_trainer *trainer;
} run;

static bool was_saved_on_failure;

static void note_message(void *user, const char *message) {
    (void)user;
    was_saved_on_failure |= strstr(message, "saved step") != NULL;
}

/* Only a first step gets faults, as later ones would fail alike. */
static lehr_status watch_step(void *self, lehr_event event, lehr_train_state *state) {
    sweep **paused = self;
    if (event == LEHR_EVENT_BATCH_START && state->position.step > 0) {
        *paused = active_sweep;
        stop_faults();
    }
    if (event == LEHR_EVENT_AFTER_LOSS) /* which is tallied after the weights have changed */
        lehr_log_score(state, "again", state->loss);
    if (event == LEHR_EVENT_BATCH_END && *paused)
        start_faults(*paused);
    return LEHR_OK;
}

static run prepare(scratch *s, int steps, bool resume) {
    lehr_context *context = lehr_context_create();
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    was_saved_on_failure = false;
    lehr_set_log_writer(context, note_message, NULL);
    lehr_trainer_options o = toy_task(context, 0.1);
    const lehr_run_folder_options folder = {.save_interval = {1, LEHR_BATCHES},
                                            .keep_checkpoints = -1,
                                            .best_metric = "loss/train",
                                            .resume = resume,
                                            .recipe = "seed: 0\n"};
    lehr_callback *callbacks[] = {lehr_callback_create(context, watch_step, &(sweep *){NULL}, sizeof(sweep *)),
                                  lehr_run_folder(context, scratch_path(s, "run"), &folder)};
    o.callbacks = callbacks;
    o.callback_count = LEHR_LENGTH(callbacks);
    o.eval_data = NULL;
    o.max_duration = (lehr_time){steps, LEHR_BATCHES};
    return (run){context, lehr_trainer_create(context, &o)};
}

static void finish(run r) {
    if (lehr_fit(r.trainer) != LEHR_OK)
        fail_msg("%s", lehr_error_message(r.context));
    lehr_context_destroy(r.context);
}

static uint64_t weights_of(run r) { return digest_of_state(lehr_trainer_state(r.trainer)->options->model, NULL); }

typedef struct {
    const char *name, *bytes;
    size_t size;
} copy;

static copy copy_of(scratch *s, const char *name) {
    copy c = {name};
    c.bytes = scratch_read(s, name, &c.size);
    return c;
}

static bool is_as(scratch *s, copy c) {
    const copy now = copy_of(s, c.name);
    return now.size == c.size && memcmp(now.bytes, c.bytes, c.size) == 0;
}

static void assert_as(scratch *s, copy c) {
    if (!is_as(s, c))
        fail_msg("%s has changed", c.name);
}

/* An event holds the name of each of its values. */
static int count_events(scratch *s, const char *name) {
    const char **paths;
    int count = 0;
    for (scratch_find(s, "run/tensorboard/*", &paths); *paths; paths++) {
        const copy c = copy_of(s, *paths);
        for (const char *at = c.bytes; (at = memmem(at, (size_t)(c.bytes + c.size - at), name, strlen(name))); at++)
            count++;
    }
    return count;
}

static void assert_clear_failure(run r, lehr_status status, fault_kind kind) {
    if (status != LEHR_OK && status != (kind == ALLOCATION ? LEHR_ERROR_MEMORY : LEHR_ERROR_FILE))
        fail_msg("status %d: %s", status, lehr_error_message(r.context));
}

/* The files that a resume reads, ended by one without a name. */
static const copy *earlier_run(scratch *s) {
    finish(prepare(s, EARLIER_STEPS, false));
    const char **events;
    assert_int_equal(scratch_find(s, "run/tensorboard/*", &events), 1);
    const copy files[] = {
        copy_of(s, FIRST_CHECKPOINT),    copy_of(s, SECOND_CHECKPOINT), copy_of(s, "run/model.safetensors"),
        copy_of(s, "run/metrics.jsonl"), copy_of(s, *events),           {0}};
    scratch_remove(s, "run");
    return lehr_arena_copy(&s->arena, files, sizeof files);
}

/* The earlier run's files stay whole, and one more resume gives the files of a run that never failed. A step is saved
 * even if its own logging has failed, and the logs may then lack it. */
static void sweep_over_resuming(scratch *s, fault_kind kind) {
    const copy *earlier = earlier_run(s), old_weights = earlier[2], old_lines = earlier[3];
    copy weights = {0}, lines = {0}, table = {0};
    for (sweep w = {.kind = kind}; next_trial(&w);) {
        for (const copy *c = earlier; c->name; c++)
            scratch_write(s, c->name, c->bytes, c->size);
        const run r = prepare(s, STEPS, true);
        start_faults(&w);
        const lehr_status status = lehr_fit(r.trainer);
        stop_faults();
        assert_clear_failure(r, status, kind);
        lehr_context_destroy(r.context);
        if (is_rehearsal(&w)) {
            weights = copy_of(s, old_weights.name);
            lines = copy_of(s, old_lines.name);
            table = copy_of(s, "run/metrics.csv");
        }
        assert_as(s, earlier[0]);
        assert_as(s, earlier[1]);
        assert_true(is_as(s, weights) || is_as(s, old_weights));
        assert_memory_equal(scratch_read(s, lines.name, NULL), old_lines.bytes, old_lines.size);
        assert_int_equal(scratch_find(s, "run/*[0-9].tmp", NULL) + scratch_find(s, "run/*/*[0-9].tmp", NULL), 0);
        const bool may_lack_row = status != LEHR_OK && was_saved_on_failure;
        if (status != LEHR_OK)
            finish(prepare(s, STEPS, true));
        assert_as(s, weights);
        if (!may_lack_row || !is_as(s, old_lines)) {
            assert_as(s, lines);
            assert_as(s, table);
        }
        assert_in_range(count_events(s, "loss/train"), STEPS - may_lack_row, STEPS);
        assert_int_equal(scratch_find(s, "run/checkpoints/step-*", NULL), STEPS);
        assert_contains(scratch_read(s, "run/report.html", NULL), "</html>");
        scratch_remove(s, "run");
    }
}

/* The earlier run's files are whole, moved or not, and the same trainer can go on, with no step lost or taken twice. */
static void sweep_over_starting(scratch *s, fault_kind kind) {
    uint64_t want = 0;
    for (sweep w = {.kind = kind}; next_trial(&w);) {
        scratch_write_text(s, FIRST_CHECKPOINT, "earlier");
        const run r = prepare(s, 1, false);
        start_faults(&w);
        const lehr_status status = lehr_fit(r.trainer);
        stop_faults();
        assert_clear_failure(r, status, kind);
        if (status != LEHR_OK)
            assert_int_equal(lehr_fit(r.trainer), LEHR_OK);
        want = is_rehearsal(&w) ? weights_of(r) : want;
        assert_int_equal(weights_of(r), want);
        lehr_context_destroy(r.context);
        const char **moved;
        assert_int_equal(scratch_find(s, "run/earlier/*/checkpoints/step-*", &moved), 1);
        assert_string_equal(scratch_read(s, *moved, NULL), "earlier");
        scratch_remove(s, "run");
    }
}

static void resuming_without_memory(void **state) { sweep_over_resuming(*state, ALLOCATION); }
static void resuming_without_a_disk(void **state) { sweep_over_resuming(*state, FILE_OPERATION); }
static void starting_without_memory(void **state) { sweep_over_starting(*state, ALLOCATION); }
static void starting_without_a_disk(void **state) { sweep_over_starting(*state, FILE_OPERATION); }

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(resuming_without_a_disk),
        scratch_test(starting_without_a_disk),
        scratch_test(starting_without_memory),
        scratch_test(resuming_without_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
