/* Contexts on different threads do not disturb each other. */
#include <pthread.h>

#include <lehr/run_folder.h>

#include "support/command.h"
#include "support/compiler.h"
#include "support/ranks.h"
#include "support/state.h"
#include "support/toy_task.h"

enum { THREADS = 4, PRODUCTS = 20000, ROUNDS = 25 };

/* Many tiny products, as two calls of BLAS must begin at nearly the same moment to collide. */
static lehr_status multiply_own_numbers(lehr_context *context, void *user) {
    (void)user;
    const double own = lehr_rank(context) + 1;
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(PRODUCTS, 2, 2));
    lehr_tensor *product = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill(x, own);
    lehr_status status = LEHR_OK;
    for (int round = 0; round < ROUNDS && status == LEHR_OK; round++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value input = lehr_input(g, x);
        lehr_output(g, product, lehr_matmul(g, input, input));
        status = lehr_run(g);
        const float *got = lehr_tensor_data(product);
        for (int64_t i = 0; status == LEHR_OK && i < lehr_tensor_count(product); i++)
            if (got[i] != 2 * own * own)
                lehr_fail(context, LEHR_ERROR_VALUE, "found %g in place of %g", got[i], 2 * own * own);
    }
    return status != LEHR_OK ? status : lehr_take_status(context);
}

static void eager_products_stay_right(void **state) {
    (void)state;
    run_ranks_well(THREADS, LEHR_BACKEND_EAGER, multiply_own_numbers, NULL);
}

/* A trainer on a thread of its own. */
typedef struct {
    const char *folder;
    lehr_backend backend;
    lehr_event_handler *handler;
    pthread_barrier_t *barrier;
    bool is_first;
    lehr_status status;
    int64_t steps;
    uint64_t weights;
} job;

static void *fit(void *argument) {
    job *j = argument;
    lehr_context *context = open_context(j->backend);
    lehr_trainer_options o = toy_task(context, 0.1);
    lehr_tensor_fill_normal(lehr_get_tensor(o.model, "weight"), 0, 1);
    lehr_callback *const callbacks[] = {lehr_run_folder(context, j->folder, NULL),
                                        lehr_callback_create(context, j->handler, j, 0)};
    o.callbacks = callbacks;
    o.callback_count = LEHR_LENGTH(callbacks);
    o.eval_data = NULL;
    o.shuffle = true;
    o.max_duration.amount = 3;
    lehr_trainer *trainer = lehr_trainer_create(context, &o);
    j->status = lehr_fit(trainer);
    j->steps = lehr_trainer_state(trainer)->position.step;
    j->weights = digest_of_state(o.model, o.optimizer);
    if (j->is_first && j->barrier)
        (void)pthread_barrier_wait(j->barrier);
    close_context(context);
    return NULL;
}

static void run_jobs(job *jobs, int count) {
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fit, &jobs[i]), 0);
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < count; i++)
        assert_int_equal(jobs[i].status, LEHR_OK);
}

static lehr_status keep_pace(void *self, lehr_event event, lehr_train_state *state) {
    (void)event, (void)state;
    const job *j = self;
    if (j->barrier)
        (void)pthread_barrier_wait(j->barrier);
    return LEHR_OK;
}

/* They come to every event together, so all compile the same source at once, and race to put it in the cache. */
static void trainers_side_by_side_write_what_one_alone_does(void **state) {
    enum { TRAINERS = 3 };
    scratch *s = *state;
    pthread_barrier_t barrier;
    assert_int_equal(pthread_barrier_init(&barrier, NULL, TRAINERS), 0);
    job jobs[TRAINERS], alone = {scratch_path(s, "alone"), LEHR_BACKEND_CPU, keep_pace};
    for (int i = 0; i < TRAINERS; i++)
        jobs[i] = (job){lehr_format(&s->arena, "%s/%d", s->path, i), LEHR_BACKEND_CPU, keep_pace, &barrier};
    run_jobs(jobs, TRAINERS);
    const int runs = compiler_runs(s);
    run_jobs(&alone, 1);
    assert_int_equal(compiler_runs(s), runs);
    assert_int_equal(scratch_find(s, "cache/kernels/*", NULL), 1);
    for (int i = 0; i < TRAINERS; i++) {
        assert_int_equal(jobs[i].weights, alone.weights);
        assert_true(same_files(s, lehr_format(&s->arena, "%d/metrics.csv", i), "alone/metrics.csv"));
    }
}

/* Both are in their first step when the request comes, and the second goes on only when the first has ended. */
static lehr_status stop_in_turn(void *self, lehr_event event, lehr_train_state *state) {
    const job *j = self;
    if (event != LEHR_EVENT_BATCH_START || state->position.step > 0)
        return LEHR_OK;
    (void)pthread_barrier_wait(j->barrier);
    if (j->is_first)
        lehr_request_stop();
    else
        (void)pthread_barrier_wait(j->barrier);
    return LEHR_OK;
}

static void one_request_stops_every_run_that_is_under_way(void **state) {
    pthread_barrier_t barrier;
    assert_int_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
    job jobs[] = {{scratch_path(*state, "first"), LEHR_BACKEND_EAGER, stop_in_turn, &barrier, .is_first = true},
                  {scratch_path(*state, "second"), LEHR_BACKEND_EAGER, stop_in_turn, &barrier}};
    run_jobs(jobs, LEHR_LENGTH(jobs));
    assert_int_equal(jobs[0].steps, 1);
    assert_int_equal(jobs[1].steps, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eager_products_stay_right),
        cache_test(trainers_side_by_side_write_what_one_alone_does),
        scratch_test(one_request_stops_every_run_that_is_under_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
