/* What a step on a GPU promises beyond its numbers: the same bits, no allocation, one wait. */
#include <math.h>
#include <string.h>

#include <lehr/train.h>

#include "backend/device.h"
#include "runtime/context.h"
#include "support/gpu_sim.h"
#include "support/ranks.h"
#include "support/steps.h"

enum { TOKENS = 11, WIDTH = 20, RANKS = 3 };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *loss;
} trainee;

/* Its step has a scatter, reductions of rows and of columns, and at 600 samples a split sum. */
static trainee make_trainee(lehr_context *context) {
    lehr_manual_seed(context, 1);
    lehr_module *layers[] = {lehr_nn_embedding(context, TOKENS, WIDTH, NULL),
                             lehr_nn_linear(context, WIDTH, TOKENS, true)};
    lehr_module *model = lehr_nn_sequential(context, layers, LEHR_LENGTH(layers));
    return (trainee){context, model, lehr_sgd(model, 0.5, NULL), lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR)};
}

/* Each step has a new tensor for its batch. */
static lehr_status train(const trainee *t, int64_t samples) {
    lehr_tensor *batch = lehr_tensor_create(t->context, LEHR_I64, LEHR_INTS(samples));
    for (int64_t i = 0; i < samples; i++)
        lehr_tensor_set(batch, i, (double)((i * i + lehr_rank(t->context)) % TOKENS));
    lehr_mark_dynamic(batch, 0, "batch");
    lehr_graph *g = lehr_begin(t->context);
    const lehr_value tokens = lehr_input(g, batch);
    const lehr_value loss = lehr_cross_entropy(g, lehr_call(g, t->model, tokens), tokens, NULL);
    lehr_minimize(g, t->optimizer, loss);
    lehr_output(g, t->loss, loss);
    const lehr_status status = lehr_run(g);
    lehr_tensor_destroy(batch);
    return status;
}

typedef struct {
    double at[TOKENS * WIDTH];
} embedding;

static lehr_status train_briefly(lehr_context *context, void *by_rank) {
    const trainee t = make_trainee(context);
    lehr_status status = LEHR_OK;
    for (int step = 0; step < 3 && status == LEHR_OK; step++)
        status = train(&t, step == 1 ? 37 : 600);
    embedding *result = (embedding *)by_rank + lehr_rank(context);
    for (int i = 0; i < LEHR_LENGTH(result->at); i++)
        result->at[i] = lehr_tensor_get(lehr_get_tensor(t.model, "0.weight"), i);
    return status;
}

static void every_run_has_the_same_bits(void **state) {
    embedding results[2];
    for (int run = 0; run < 2; run++) {
        scratch_setenv(*state, "GPU_SIM_THREADS", run ? "1" : "2"); /* so that blocks run in another order */
        lehr_context *context = open_context(LEHR_BACKEND_CUDA);
        assert_int_equal(train_briefly(context, &results[run]), LEHR_OK);
        close_context(context);
    }
    assert_memory_equal(&results[0], &results[1], sizeof *results);
}

static void ranks_learn_what_they_learn_on_cpus(void **state) {
    (void)state;
    embedding got[RANKS], want[RANKS];
    use_gpu_sim();
    run_ranks_well(RANKS, LEHR_BACKEND_CUDA, train_briefly, got);
    run_ranks_well(RANKS, LEHR_BACKEND_EAGER, train_briefly, want);
    for (int rank = 1; rank < RANKS; rank++)
        assert_memory_equal(&got[rank], &got[0], sizeof *got);
    for (int i = 0; i < LEHR_LENGTH(got->at); i++)
        assert_true(is_close(got->at[i], want->at[i], 1e-5));
}

static void a_steady_step_allocates_nothing_and_waits_once(void **state) {
    const gpu_sim_counters *now = gpu_sim_counters_now();
    if (!now)
        skip();
    const trainee t = make_trainee(*state);
    static const int64_t batches[] = {600, 37};
    for (int step = 0; step < 4; step++)
        assert_int_equal(train(&t, batches[step % 2]), LEHR_OK);
    for (int step = 0; step < 4; step++) {
        const gpu_sim_counters before = *now;
        assert_int_equal(train(&t, batches[step % 2]), LEHR_OK);
        assert_true(isfinite(lehr_tensor_get(t.loss, 0)));
        assert_int_equal(now->allocations + now->frees + now->modules,
                         before.allocations + before.frees + before.modules);
        assert_int_equal(now->waits - before.waits, 1);
        assert_int_equal(now->uploads - before.uploads, 2); /* the batch, and the step's numbers */
        assert_int_equal(now->downloads - before.downloads, 1);
    }
}

/* Trains on batches of two microbatches. Returns how often that waited for the GPU. */
static int64_t waits_of_fit(lehr_context *context, lehr_module *model, int64_t steps, bool ends_in_nan) {
    enum { BATCH = 4 };
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(steps * BATCH, WIDTH));
    lehr_manual_seed(context, 1);
    lehr_tensor_fill_normal(inputs, 0, 1);
    if (ends_in_nan)
        lehr_tensor_set(inputs, lehr_tensor_count(inputs) - 1, NAN);
    lehr_trainer_options options = {
        .model = model,
        .optimizer = lehr_sgd(model, 0.1, NULL),
        .train_data = lehr_tensor_dataset(context, "noise", inputs,
                                          lehr_tensor_create(context, LEHR_I64, LEHR_INTS(steps * BATCH))),
        .batch_size = BATCH,
        .microbatch_size = BATCH / 2};
    assert_true(lehr_parse_time("1ep", &options.max_duration));
    const int64_t before = gpu_sim_counters_now()->waits;
    assert_int_equal(lehr_fit(lehr_trainer_create(context, &options)), ends_in_nan ? LEHR_ERROR_VALUE : LEHR_OK);
    return gpu_sim_counters_now()->waits - before;
}

static void buffers_are_backed_up_without_leaving_the_gpu(void **state) {
    if (!gpu_sim_counters_now())
        skip();
    lehr_module *models[3];
    for (int i = 0; i < LEHR_LENGTH(models); i++)
        models[i] = lehr_nn_batch_norm(*state, WIDTH, NULL);
    (void)waits_of_fit(*state, models[0], 3, true);
    assert_int_equal(waits_of_fit(*state, models[1], 4, false) - waits_of_fit(*state, models[2], 2, false), 2 * 2);
    for (int i = 0; i < WIDTH; i++) /* the refused third step left no trace */
        assert_true(lehr_tensor_get(lehr_get_tensor(models[0], "running_mean"), i) ==
                    lehr_tensor_get(lehr_get_tensor(models[2], "running_mean"), i));
}

static void copies_larger_than_the_pinned_memory_arrive_whole(void **state) {
    enum { WORDS = (21 << 20) / 4 + 3 };
    lehr_device *gpu = ((lehr_context *)*state)->device;
    const lehr_memory_ops *memory = gpu->ops->memory;
    int32_t *sent = lehr_tensor_data(lehr_tensor_create(*state, LEHR_I32, LEHR_INTS(WORDS)));
    int32_t *back = lehr_tensor_data(lehr_tensor_create(*state, LEHR_I32, LEHR_INTS(WORDS)));
    char *block = memory->allocate(gpu, 4L * WORDS);
    for (int ahead = 0; ahead < 2; ahead++) {
        for (int32_t i = 0; i < WORDS; i++)
            sent[i] = i + ahead;
        assert_true((ahead ? memory->upload_ahead : memory->upload)(gpu, block, sent, 4L * WORDS));
        assert_true(memory->download(gpu, back, block, 4L * WORDS));
        assert_int_equal(memcmp(sent, back, 4L * WORDS), 0);
    }
    memory->release(gpu, block);
}

/* The cube of the length is an index of the kernel, which needs 64 bits from 1291 on. */
static void a_kernel_is_widened_for_sizes_past_32_bits(void **state) {
    static const int64_t lengths[] = {1000, 3000, 10};
    for (int i = 0; i < LEHR_LENGTH(lengths); i++) {
        lehr_tensor *x = lehr_tensor_create(*state, LEHR_I64, LEHR_INTS(lengths[i]));
        lehr_mark_dynamic(x, 0, "length");
        lehr_graph *g = lehr_begin(*state);
        const lehr_value zeros = lehr_input(g, x);
        const lehr_size length = lehr_size_of(g, zeros, 0);
        const lehr_value cube = lehr_size_value(g, lehr_size_mul(g, length, lehr_size_mul(g, length, length)));
        const lehr_tensor *y = output_of(g, lehr_add(g, zeros, cube));
        run_step(g);
        assert_true(lehr_tensor_get(y, lengths[i] - 1) == pow((double)lengths[i], 3));
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_kernel_may_read_more_buffers_than_a_launch_has_room_for(void **state) {
    enum { PARTS = 520 };
    lehr_graph *g = lehr_begin(*state);
    lehr_value parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = lehr_input(g, vector_of(*state, i));
    const lehr_tensor *all = output_of(g, lehr_cat(g, parts, PARTS, 0));
    run_step(g);
    for (int i = 0; i < PARTS; i++)
        assert_true(lehr_tensor_get(all, i) == i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_run_has_the_same_bits),
        cmocka_unit_test(ranks_learn_what_they_learn_on_cpus),
        test_on(cuda, a_steady_step_allocates_nothing_and_waits_once),
        test_on(cuda, buffers_are_backed_up_without_leaving_the_gpu),
        test_on(cuda, copies_larger_than_the_pinned_memory_arrive_whole),
        test_on(cuda, a_kernel_is_widened_for_sizes_past_32_bits),
        test_on(cuda, a_kernel_may_read_more_buffers_than_a_launch_has_room_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
