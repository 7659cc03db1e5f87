#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

#include "data/loader.h"
#include "runtime/tensor.h"
#include "support/datasets.h"
#include "support/toy_task.h"

enum { COUNT = 23, PATIENCE_SECONDS = 60 };

typedef struct {
    int64_t broken; /* the sample that cannot be loaded */
    sem_t loads;
} source;

/* A row holds a random number for its sample. Rows are as long as the batch's first index says, and loads take uneven
 * times. */
static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    source *s = user;
    (void)nanosleep(&(struct timespec){.tv_nsec = indices[0] % 3 * 200000}, NULL);
    const int64_t length = 1 + indices[0] % 4;
    lehr_stack(batch.inputs, count, LEHR_INTS(length));
    lehr_stack(batch.targets, count, LEHR_SCALAR);
    lehr_mark_dynamic_range(batch.inputs, 1, "T", 1, 4);
    for (int64_t i = 0; i < count * length; i++) {
        const int64_t row = i / length;
        lehr_random random = lehr_sample_random(batch, indices[row]);
        lehr_tensor_set(batch.inputs, i, lehr_random_uniform(&random));
        lehr_tensor_set(batch.targets, row, (double)indices[row]);
        if (indices[row] == s->broken)
            lehr_fail(lehr_tensor_context(batch.inputs), LEHR_ERROR_FILE, "sample %d is broken", (int)s->broken);
    }
    (void)sem_post(&s->loads);
    return lehr_take_status(lehr_tensor_context(batch.inputs));
}

static lehr_loader started(const workspace *w, lehr_loader loader, int workers, int64_t broken) {
    lehr_dataset *data = lehr_keep_dataset(
        w->context,
        (lehr_dataset){"rows", COUNT, .load = load, .user = &(source){.broken = broken}, .workers = workers},
        sizeof(source));
    assert_int_equal(sem_init(&((source *)data->user)->loads, 0, 0), 0);
    loader.context = w->context;
    loader.data = data;
    assert_true(lehr_loader_start(&loader));
    return loader;
}

static void workers_change_no_batch_wherever_the_caller_goes(void **state) {
    const workspace *w = *state;
    const lehr_loader form = {
        .batch_size = 7, .microbatch_size = 2, .rank = 2, .rank_count = 3, .shuffle = true, .seed = 4};
    lehr_loader alone = started(w, form, 0, -1), helped = started(w, form, 3, -1);
    lehr_random random = {.seed = 1};
    int64_t epoch = 0, start = 0;
    for (int round = 0; round < 150; round++, start += form.batch_size) {
        if (start >= COUNT || lehr_random_below(&random, 5) == 0) {
            epoch = lehr_random_below(&random, 3);
            start = lehr_random_below(&random, 2) * lehr_random_below(&random, COUNT);
        }
        if (round % 9 == 0)
            alone.microbatch_size = helped.microbatch_size = 1 + lehr_random_below(&random, 3);
        for (int64_t microbatch = 0; microbatch < lehr_microbatch_count(&alone, start); microbatch++) {
            assert_true(lehr_loader_load(&alone, epoch, start, microbatch));
            assert_true(lehr_loader_load(&helped, epoch, start, microbatch));
            assert_true(same_tensors(alone.batch.inputs, helped.batch.inputs));
            assert_true(same_tensors(alone.batch.targets, helped.batch.targets));
            assert_memory_equal(alone.batch.inputs->mark, helped.batch.inputs->mark, 2 * sizeof(lehr_mark));
        }
    }
}

static void they_load_ahead_but_only_so_far(void **state) {
    lehr_loader loader = started(*state, (lehr_loader){.batch_size = 2}, 2, -1);
    source *s = loader.data->user;
    assert_true(lehr_loader_load(&loader, 0, 0, 0));
    for (int i = 0; i < 3; i++)
        assert_int_equal(sem_timedwait(&s->loads, &(struct timespec){.tv_sec = time(NULL) + PATIENCE_SECONDS}), 0);
    assert_true(lehr_loader_load(&loader, 0, 2, 0));
    assert_int_equal(sem_timedwait(&s->loads, &(struct timespec){.tv_sec = time(NULL) + PATIENCE_SECONDS}), 0);
    lehr_loader_pause(&loader);
    assert_int_equal(sem_trywait(&s->loads), -1);
}

static void an_error_comes_with_its_own_batch(void **state) {
    const workspace *w = *state;
    lehr_loader loader = started(w, (lehr_loader){.batch_size = 2}, 3, 5);
    for (int round = 0; round < 2; round++)
        assert_true(lehr_loader_load(&loader, round, 0, 0) && lehr_loader_load(&loader, round, 2, 0));
    assert_false(lehr_loader_load(&loader, 1, 4, 0));
    assert_pending(w->context, LEHR_ERROR_FILE, "sample 5 is broken");
    assert_true(lehr_loader_load(&loader, 1, 6, 0));
}

typedef struct {
    lehr_dataset toy;
    atomic_int inside, loads[2][2]; /* by training, and epoch */
} watched;

static lehr_status load_slowly(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    watched *v = user;
    v->inside++;
    v->loads[batch.training][batch.epoch] += batch.seed == 9;
    (void)nanosleep(&(struct timespec){.tv_nsec = indices[0] * 20000000}, NULL);
    const lehr_status status = v->toy.load(v->toy.user, indices, count, batch);
    v->inside--;
    return status;
}

static void the_trainer_says_what_a_batch_is_for_and_leaves_no_worker_behind(void **state) {
    lehr_trainer_options options = toy_task(*state, 0.1);
    watched v = {.toy = *options.train_data};
    lehr_dataset data = v.toy;
    data.load = load_slowly;
    data.user = &v;
    data.workers = 2;
    options.train_data = options.eval_data = &data;
    options.max_duration = (lehr_time){4, LEHR_BATCHES};
    options.limit_eval_batches = 1;
    options.seed = 9;
    lehr_trainer *trainer = lehr_trainer_create(*state, &options);
    assert_non_null(lehr_record_step(trainer, true));
    assert_int_equal(v.inside, 0);
    assert_int_equal(lehr_fit(trainer), LEHR_OK);
    assert_int_equal(v.inside, 0);
    assert_true(v.loads[true][0] >= 3 && v.loads[true][1] >= 1 && v.loads[false][0] == 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(workers_change_no_batch_wherever_the_caller_goes),
        workspace_test(they_load_ahead_but_only_so_far),
        workspace_test(an_error_comes_with_its_own_batch),
        context_test(the_trainer_says_what_a_batch_is_for_and_leaves_no_worker_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
