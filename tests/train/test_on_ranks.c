/* The trainer on several ranks and in microbatches, against one process. */
#include <math.h>
#include <string.h>

#include "support/ranks.h"
#include "support/steps.h"
#include "support/toy_task.h"

enum { SAMPLES = 22, EPOCHS = 3, WIDTH = 4, MAX_NUMBERS = 256, MAX_STEPS = 32, MAX_CALLBACKS = 4 };

/* What a rank is left with. */
typedef struct {
    double state[MAX_NUMBERS], losses[MAX_STEPS], results[4], logged[2];
    int state_count;
    int64_t graphs, microbatch_size, evaluated;
    int seen[EPOCHS][SAMPLES]; /* in which step each sample came, from 1 */
    lehr_position position;
    bool interrupted;
} outcome;

typedef struct job job;
struct job {
    /* Changes the options of `noise`, and may add callbacks. */
    void (*adapt)(lehr_context *context, const job *j, lehr_trainer_options *options, lehr_callback **callbacks);
    lehr_event_handler *handler; /* its `self` is the job */
    int64_t microbatch_size;
    double budget_mb;
    lehr_event event;
    lehr_position start;
    outcome of[MAX_RANKS];
};

/* Sample i starts with the number i / SAMPLES. Each rank starts from weights of its own. */
static lehr_trainer_options noise(lehr_context *context, lehr_module *(*middle)(lehr_context *)) {
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, 2, 2));
    lehr_tensor *classes = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(SAMPLES));
    lehr_manual_seed(context, 0);
    lehr_tensor_fill_normal(inputs, 0, 1);
    for (int64_t i = 0; i < SAMPLES; i++) {
        lehr_tensor_set(inputs, i * WIDTH, (double)i / SAMPLES);
        lehr_tensor_set(classes, i, (double)(i % 3));
    }
    lehr_manual_seed(context, (uint64_t)lehr_rank(context));
    lehr_module *layers[] = {middle(context), lehr_nn_flatten(context), NULL};
    layers[2] = lehr_nn_linear(context, WIDTH, 3, true);
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    lehr_manual_seed(context, 0);
    const lehr_dataset *data = lehr_tensor_dataset(context, "noise", inputs, classes);
    return (lehr_trainer_options){.model = model,
                                  .optimizer = lehr_adamw(model, 0.05, 0.1, NULL),
                                  .train_data = data,
                                  .eval_data = data,
                                  .max_duration = {EPOCHS, LEHR_EPOCHS},
                                  .batch_size = 7,
                                  .shuffle = true};
}

static lehr_status observe(void *data, lehr_event event, lehr_train_state *state) {
    job *j = data;
    outcome *o = &j->of[lehr_rank(state->context)];
    const bool is_noise = strcmp(state->options->train_data->name, "noise") == 0;
    if (event == LEHR_EVENT_LOAD)
        state->position = j->start;
    for (int64_t row = 0;
         event == LEHR_EVENT_MICROBATCH_START && is_noise && j->budget_mb == 0 && row < state->batch_size; row++)
        o->seen[state->position.epoch][lround(lehr_tensor_get(state->batch.inputs, row * WIDTH) * SAMPLES)] +=
            (int)state->position.step + 1;
    if (event == LEHR_EVENT_BATCH_END)
        o->losses[state->position.step - 1] = state->train_loss;
    if (event == LEHR_EVENT_EVAL_BATCH_END)
        o->evaluated += state->batch_size;
    return j->handler ? j->handler(j, event, state) : LEHR_OK;
}

static bool copy_state(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    outcome *o = user;
    for (int64_t i = 0; i < lehr_tensor_count(tensor) && o->state_count < MAX_NUMBERS; i++)
        o->state[o->state_count++] = lehr_tensor_get(tensor, i);
    return true;
}

static lehr_status fit(lehr_context *context, void *user) {
    job *j = user;
    lehr_callback *callbacks[MAX_CALLBACKS + 1] = {lehr_callback_create(context, observe, j, 0)};
    lehr_trainer_options options = noise(context, lehr_nn_relu);
    if (j->adapt)
        j->adapt(context, j, &options, callbacks + 1);
    options.microbatch_size = j->microbatch_size;
    lehr_set_memory_budget(context, (int64_t)(j->budget_mb * (1 << 20)));
    options.callbacks = callbacks;
    while (callbacks[options.callback_count])
        options.callback_count++;
    lehr_trainer *trainer = lehr_trainer_create(context, &options);
    const lehr_status status = lehr_fit(trainer);
    const lehr_train_state *s = lehr_trainer_state(trainer);
    outcome *o = &j->of[lehr_rank(context)];
    lehr_visit_state(options.model, copy_state, o);
    for (int i = 0; i < s->result_count; i++)
        o->results[i] = s->results[i].value;
    o->graphs = s->train_graphs;
    o->microbatch_size = s->options->microbatch_size;
    o->position = s->position;
    o->interrupted = s->interrupted;
    return status;
}

/* All ranks must end alike, to the bit. */
static job run_on(int ranks, lehr_backend backend, job j) {
    run_ranks_well(ranks, backend, fit, &j);
    for (int rank = 1; rank < ranks; rank++) {
        assert_memory_equal(j.of[rank].state, j.of[0].state, sizeof j.of->state);
        assert_memory_equal(j.of[rank].losses, j.of[0].losses, sizeof j.of->losses);
        assert_memory_equal(j.of[rank].results, j.of[0].results, sizeof j.of->results);
        assert_memory_equal(&j.of[rank].position, &j.of[0].position, sizeof j.of->position);
    }
    return j;
}

static job run(int ranks, job j) { return run_on(ranks, LEHR_BACKEND_EAGER, j); }

static bool are_close(const double *a, const double *b, int count) {
    for (int i = 0; i < count; i++)
        if (!is_close(a[i], b[i], 2e-5))
            return false;
    return true;
}

static bool end_alike(job a, job b) {
    return are_close(a.of->state, b.of->state, MAX_NUMBERS) && are_close(a.of->losses, b.of->losses, MAX_STEPS) &&
           are_close(a.of->results, b.of->results, LEHR_LENGTH(a.of->results));
}

/* An epoch has batches of 7, 7, 7 and 1, so shares are uneven, and some are empty. */
static void uneven_shares_and_microbatches_train_as_one_process_does(void **state) {
    (void)state;
    const job alone = run(1, (job){0});
    for (int ranks = 1; ranks <= 3; ranks++) {
        for (int64_t size = 0; size <= 3; size++) {
            const job j = run_on(ranks, ranks == 2 && size == 3 ? LEHR_BACKEND_CPU : LEHR_BACKEND_EAGER,
                                 (job){.microbatch_size = size});
            if (!end_alike(j, alone))
                fail_msg("%d ranks with microbatches of %d end with the loss %.9g, and one process with %.9g", ranks,
                         (int)size, j.of->results[0], alone.of->results[0]);
            for (int rank = 0; rank < ranks; rank++)
                assert_int_equal(j.of[rank].graphs, size > 0 && size * ranks < 7 ? 2 : 1);
        }
    }
}

static void two_sequences(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j, (void)callbacks;
    enum { LENGTH = 100 };
    lehr_tensor *targets = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(2, LENGTH));
    for (int i = 0; i < 2 * LENGTH; i++)
        lehr_tensor_set(targets, i, i < 10 ? 1 : i < LENGTH ? LEHR_IGNORED_CLASS : 2);
    *o = toy_task(context, 1);
    o->train_data = lehr_tensor_dataset(context, "sequences",
                                        lehr_tensor_create(context, LEHR_F32, LEHR_INTS(2, LENGTH, 1)), targets);
    o->eval_data = NULL;
    o->per_token = true;
}

/* Every token has the logits (1, 0, 0), which are the bias. 10 tokens want class 1, and 100 class 2. */
static void unequal_token_counts_weigh_each_token_alike(void **state) {
    (void)state;
    const double other = 1 / (M_E + 2), want[] = {1 - M_E * other, 10.0 / 110 - other, 100.0 / 110 - other};
    const job jobs[] = {run(1, (job){.adapt = two_sequences}), run(1, (job){two_sequences, .microbatch_size = 1}),
                        run(2, (job){.adapt = two_sequences}), run(3, (job){.adapt = two_sequences})};
    for (int i = 0; i < LEHR_LENGTH(jobs); i++) {
        assert_true(are_close(jobs[i].of->state + TOY_CLASSES, want, TOY_CLASSES));
        assert_int_equal(jobs[i].of->position.tokens, 110);
    }
}

static lehr_status log_in_own_order(void *data, lehr_event event, lehr_train_state *state) {
    const int rank = lehr_rank(state->context);
    if (event == LEHR_EVENT_BATCH_END) {
        lehr_log_value(state, rank == 0 ? "a" : "b", rank == 0 ? 1 : 30, 1);
        lehr_log_value(state, rank == 0 ? "b" : "a", rank == 0 ? 10 : 3, 1);
    }
    if (event == LEHR_EVENT_EVAL_START && rank == 1)
        lehr_log_value(state, "only here", 7, 1);
    for (int i = 0; event == LEHR_EVENT_LOG && i < state->logged_count; i++)
        if (strcmp(state->logged[i].name + 1, "/train") == 0)
            ((job *)data)->of[rank].logged[*state->logged[i].name - 'a'] = state->logged[i].value;
    return LEHR_OK;
}

static void metrics_are_reduced_by_name(void **state) {
    (void)state;
    const job j = run(2, (job){.handler = log_in_own_order});
    for (int rank = 0; rank < 2; rank++)
        assert_true(j.of[rank].logged[0] == 2 && j.of[rank].logged[1] == 20 && j.of[rank].results[1] == 7);
}

static void toy(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j, (void)callbacks;
    *o = toy_task(context, 0);
}

static void evaluation_counts_each_sample_once(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 3; ranks++) {
        const job j = run(ranks, (job){.adapt = toy});
        assert_int_equal(j.of[0].evaluated + j.of[1].evaluated + j.of[2].evaluated, TOY_SAMPLES);
        assert_true(j.of->results[1] == 1.0 / 5);
    }
}

/* In which step the sample came, which must be on one rank at most. */
static int step_of(const job *j, int epoch, int sample) {
    int step = 0;
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        assert_true(step == 0 || j->of[rank].seen[epoch][sample] == 0);
        step += j->of[rank].seen[epoch][sample];
    }
    return step;
}

static void each_epoch_has_a_new_order_that_the_ranks_share_out(void **state) {
    (void)state;
    const job j = run(2, (job){0}), again = run(2, (job){0});
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        int moved = 0;
        for (int sample = 0; sample < SAMPLES; sample++) {
            assert_in_range(step_of(&j, epoch, sample), 4 * epoch + 1, 4 * epoch + 4);
            moved += step_of(&j, epoch, sample) % 4 != step_of(&j, (epoch + 1) % EPOCHS, sample) % 4;
        }
        assert_true(moved > 0);
    }
    for (int rank = 0; rank < 2; rank++)
        assert_memory_equal(j.of[rank].seen, again.of[rank].seen, sizeof j.of->seen);
}

static lehr_status stop_on_rank_1(void *data, lehr_event event, lehr_train_state *state) {
    state->stop |= event == ((job *)data)->event && lehr_rank(state->context) == 1 && state->position.step == 6;
    return LEHR_OK;
}

static void a_stop_on_one_rank_stops_all_and_other_ranks_go_on_from_there(void **state) {
    (void)state;
    const job whole = run(1, (job){0}), first = run(4, (job){.handler = stop_on_rank_1, .event = LEHR_EVENT_BATCH_END});
    const job rest = run(3, (job){.start = first.of->position});
    assert_int_equal(first.of->position.step, 6);
    assert_int_equal(rest.of->position.samples, EPOCHS * SAMPLES);
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int sample = 0; sample < SAMPLES; sample++)
            assert_int_equal(step_of(&first, epoch, sample) + step_of(&rest, epoch, sample),
                             step_of(&whole, epoch, sample));
    assert_int_equal(run(2, (job){.handler = stop_on_rank_1, .event = LEHR_EVENT_CHECKPOINT}).of->position.step, 7);
}

static lehr_status request_stop_on_rank_1(void *data, lehr_event event, lehr_train_state *state) {
    (void)data;
    if (event == LEHR_EVENT_BEFORE_LOSS && lehr_rank(state->context) == 1 && state->position.step == 4)
        lehr_request_stop();
    return LEHR_OK;
}

static void a_request_interrupts_all_at_one_step(void **state) {
    (void)state;
    const job j = run(3, (job){.handler = request_stop_on_rank_1});
    assert_int_equal(j.of->position.step, 5);
    assert_true(j.of[0].interrupted && j.of[1].interrupted && j.of[2].interrupted);
}

static lehr_status fail_on_rank_1(void *data, lehr_event event, lehr_train_state *state) {
    if (event == ((job *)data)->event && lehr_rank(state->context) == 1)
        lehr_fail(state->context, LEHR_ERROR_FILE, "the disk is full");
    return lehr_take_status(state->context);
}

static lehr_status spoil_on_rank_1(void *data, lehr_event event, lehr_train_state *state) {
    (void)data;
    if (event == LEHR_EVENT_MICROBATCH_START && lehr_rank(state->context) == 1 && state->position.step == 2)
        lehr_tensor_fill(state->batch.inputs, INFINITY);
    return LEHR_OK;
}

static lehr_module *batch_norm(lehr_context *context) { return lehr_nn_batch_norm(context, 2, NULL); }

static void normalised(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j, (void)callbacks;
    *o = noise(context, batch_norm);
}

static void synchronised(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    normalised(context, j, o, callbacks);
    o->sync_batchnorm = true;
}

static void expect_failure(job j, lehr_status status, const char *part, const char *other_part) {
    const rank_results results = run_ranks(3, LEHR_BACKEND_EAGER, fit, &j);
    for (int rank = 0; rank < 3; rank++) {
        assert_contains(results.message[rank], part);
        assert_contains(results.message[rank], other_part);
        assert_int_equal(results.status[rank], status);
    }
}

static void a_failure_on_one_rank_at_any_event_reaches_all(void **state) {
    (void)state;
    for (lehr_event event = LEHR_EVENT_INIT; event < LEHR_EVENT_CLOSE; event++) {
        job j = {synchronised, fail_on_rank_1, .microbatch_size = 2, .event = event};
        expect_failure(j, LEHR_ERROR_FILE, "rank 1: ", "the disk is full");
        j.adapt = NULL;
        expect_failure(j, LEHR_ERROR_FILE, "rank 1: ", "the disk is full");
    }
    for (int64_t size = 0; size <= 1; size++)
        expect_failure((job){.handler = spoil_on_rank_1, .microbatch_size = size}, LEHR_ERROR_VALUE,
                       "rank 1: ", "step 3: ");
}

static void own_batch_size(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j, (void)callbacks;
    o->batch_size += lehr_rank(context) == 2;
}

static void ranks_with_different_options_do_not_start(void **state) {
    (void)state;
    expect_failure((job){.adapt = own_batch_size}, LEHR_ERROR_ARGUMENT, "batch_size is 7 on rank 0", "8 on rank 2");
}

/* That the ranks end with the same buffers, which `run` checks, shows that rank 0's were evaluated. */
static void batch_norm_is_that_of_one_process_only_if_synchronised(void **state) {
    (void)state;
    const job alone = run(1, (job){.adapt = normalised});
    assert_true(end_alike(run(3, (job){.adapt = synchronised}), alone));
    assert_false(end_alike(run(3, (job){.adapt = normalised}), alone));
}

static lehr_module *dropout(lehr_context *context) { return lehr_nn_dropout(context, 0.3); }

static void with_draws(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j;
    *o = noise(context, dropout);
    lehr_clip_grad_norm(o->optimizer, 0.5);
    o->batch_size = 6;
    o->drop_last = true;
    callbacks[0] = lehr_mixup(context, 1, NULL);
    callbacks[1] = lehr_ema(context, &(lehr_ema_options){.smoothing = 0.5});
    callbacks[2] = lehr_scheduler(context, &(lehr_scheduler_options){.kind = LEHR_SCHEDULE_COSINE});
}

static void draws_follow_the_place_in_the_batch_and_not_the_rank(void **state) {
    (void)state;
    const job thirds = run(1, (job){with_draws, .microbatch_size = 2});
    assert_true(end_alike(run(3, (job){.adapt = with_draws}), thirds));
    assert_false(end_alike(run(2, (job){.adapt = with_draws}), thirds));
}

/* Its hidden layer takes 1/4 MiB for each sample. */
static lehr_value spread_and_gather(lehr_graph *g, lehr_value x) {
    const lehr_value wave = lehr_sin(g, lehr_arange(g, lehr_fixed(1 << 14), LEHR_F32));
    const lehr_value wide = lehr_tanh(g, lehr_matmul(g, lehr_unsqueeze(g, x, -1), lehr_unsqueeze(g, wave, 0)));
    return lehr_div(g, lehr_matmul(g, wide, wave), lehr_constant(g, 1 << 14));
}

static lehr_module *hungry_layer(lehr_context *context) {
    return lehr_nn_activation(context, "Hungry", spread_and_gather);
}

static void hungry(lehr_context *context, const job *j, lehr_trainer_options *o, lehr_callback **callbacks) {
    (void)j, (void)callbacks;
    *o = noise(context, hungry_layer);
    o->batch_size = SAMPLES;
    o->max_duration.amount = 1;
}

static int64_t size_within(int ranks, double limit) {
    return run(ranks, (job){hungry, .microbatch_size = LEHR_AUTO_MICROBATCH, .budget_mb = limit}).of->microbatch_size;
}

static void an_automatic_size_follows_the_memory_plan(void **state) {
    (void)state;
    assert_int_equal(size_within(2, 100), SAMPLES / 2);
    assert_in_range(size_within(2, 2), 2, 7);
    assert_true(size_within(1, 2) < size_within(1, 5));
    expect_failure((job){hungry, .microbatch_size = LEHR_AUTO_MICROBATCH, .budget_mb = 0.2}, LEHR_ERROR_MEMORY,
                   "one sample at a time takes", "memory_budget is 0.2 MiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_shares_and_microbatches_train_as_one_process_does),
        cmocka_unit_test(unequal_token_counts_weigh_each_token_alike),
        cmocka_unit_test(metrics_are_reduced_by_name),
        cmocka_unit_test(evaluation_counts_each_sample_once),
        cmocka_unit_test(each_epoch_has_a_new_order_that_the_ranks_share_out),
        cmocka_unit_test(a_stop_on_one_rank_stops_all_and_other_ranks_go_on_from_there),
        cmocka_unit_test(a_request_interrupts_all_at_one_step),
        cmocka_unit_test(a_failure_on_one_rank_at_any_event_reaches_all),
        cmocka_unit_test(ranks_with_different_options_do_not_start),
        cmocka_unit_test(batch_norm_is_that_of_one_process_only_if_synchronised),
        cmocka_unit_test(draws_follow_the_place_in_the_batch_and_not_the_rank),
        cmocka_unit_test(an_automatic_size_follows_the_memory_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
