/* Over a long run of varying shapes under mpirun, each rank's memory and open files stay flat. LEHR_LONG_RUN_STEPS sets
 * its length. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <lehr/run_folder.h>

#include "support/command.h"
#include "support/mpirun.h"
#include "support/process.h"
#include "support/steps.h"

enum { DEFAULT_STEPS = 2000, STEPS_BETWEEN_READINGS = 250, TOKENS = 16, WIDTH = 8, LONGEST = 32 };

/* The allocator keeps some freed blocks at hand, and MPI makes room for the most messages that ever waited. */
enum { HEAP_SLACK = 32 << 10, RESIDENT_SLACK = 1 << 20 };

/* Each microbatch has a length of its own. */
static lehr_status load_sequences(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    (void)user;
    lehr_random random = lehr_sample_random(batch, count ? *indices : 0);
    const int64_t length = 1 + (int64_t)(lehr_random_bits(&random) % LONGEST);
    lehr_tensor *const tensors[] = {batch.inputs, batch.targets};
    for (int i = 0; i < LEHR_LENGTH(tensors); i++) {
        const lehr_status status = lehr_tensor_resize(tensors[i], LEHR_INTS(count, length));
        if (status != LEHR_OK)
            return status;
        lehr_mark_dynamic(tensors[i], 1, LEHR_LENGTH_AXIS);
        for (int64_t at = 0; at < count * length; at++)
            lehr_tensor_set(tensors[i], at, (double)((indices[at / length] + at + i) % TOKENS));
    }
    return LEHR_OK;
}

typedef struct {
    int64_t step, heap, resident;
    int open_files;
} reading;

/* The first reading is of a warm process, and the last of one that is at the same point of its work. */
static lehr_status take_reading(void *self, lehr_event event, lehr_train_state *state) {
    reading *readings = self;
    const int64_t step = state->position.step;
    if (event == LEHR_EVENT_CHECKPOINT && step % STEPS_BETWEEN_READINGS == 0)
        readings[step > 2L * STEPS_BETWEEN_READINGS] =
            (reading){step, heap_bytes(), resident_bytes(), count_open_files()};
    return LEHR_OK;
}

static lehr_trainer *create_trainer(lehr_context *context, const lehr_dataset *data, reading *readings) {
    const char *steps = getenv("LEHR_LONG_RUN_STEPS");
    const lehr_time interval = {STEPS_BETWEEN_READINGS, LEHR_BATCHES};
    lehr_module *const layers[] = {lehr_nn_embedding(context, TOKENS, WIDTH, NULL),
                                   lehr_nn_linear(context, WIDTH, TOKENS, false)};
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    lehr_callback *const callbacks[] = {
        lehr_scheduler(context, &(lehr_scheduler_options){.kind = LEHR_SCHEDULE_COSINE}),
        lehr_run_folder(context, "run", &(lehr_run_folder_options){.save_interval = interval}),
        lehr_progress(context),
        lehr_callback_create(context, take_reading, readings, 0),
    };
    return lehr_trainer_create(
        context, &(lehr_trainer_options){.model = model,
                                         .optimizer = lehr_sgd(model, 0.1, &(lehr_sgd_options){.momentum = 0.9}),
                                         .per_token = true,
                                         .train_data = data,
                                         .eval_data = data,
                                         .callbacks = callbacks,
                                         .callback_count = LEHR_LENGTH(callbacks),
                                         .max_duration = {steps ? strtod(steps, NULL) : DEFAULT_STEPS, LEHR_BATCHES},
                                         .eval_interval = interval,
                                         .limit_eval_batches = 4,
                                         .batch_size = 7,
                                         .shuffle = true});
}

static void train_and_watch(void) {
    lehr_context *context = open_context(LEHR_BACKEND_CPU);
    assert_int_equal(lehr_join_ranks(context), LEHR_OK);
    const lehr_dataset data = {.name = "sequences",
                               .count = 99, /* so that an epoch's last batch leaves one rank nothing */
                               .input_dtype = LEHR_I64,
                               .target_dtype = LEHR_I64,
                               .load = load_sequences,
                               .workers = 1};
    reading readings[2] = {0}, *first = &readings[0], *last = &readings[1];
    if (lehr_fit(create_trainer(context, &data, readings)) != LEHR_OK)
        fail_msg("%s", lehr_error_message(context));
    for (const reading *r = first; r <= last; r++)
        printf("rank %d, step %" PRId64 ": %" PRId64 " bytes of heap, %" PRId64 " resident, %d open files\n",
               lehr_rank(context), r->step, r->heap, r->resident, r->open_files);
    assert_true(last->step > first->step);
    assert_int_equal(lehr_graph_count(context), 2);
    assert_int_equal(last->open_files, first->open_files);
    assert_in_range(last->heap, 1, first->heap + HEAP_SLACK);
#ifndef LEHR_SANITIZE /* which holds freed memory back */
    assert_in_range(last->resident, 1, first->resident + RESIDENT_SLACK);
#endif
    close_context(context);
}

static void memory_and_open_files_stay_flat(void **state) {
    print_message("%s", expect_success(run_role(*state, 2, train_and_watch)).out);
}

int main(int argc, char **argv) {
    if (argc > 1)
        return play_role(&ROLE(train_and_watch), 1, argv[1]);
    const struct CMUnitTest tests[] = {scratch_test(memory_and_open_files_stay_flat)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
