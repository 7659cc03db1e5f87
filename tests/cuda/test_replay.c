/* A step that comes again is replayed as a CUDA graph, and gives the bits of plain launches. */
#include <string.h>

#include "backend/cuda/program.h"
#include "runtime/context.h"
#include "support/steps.h"

enum { WIDTH = 24, STEPS = 9 };

/* The driver's calls pass through these, so that they are counted on hardware too. */
static lehr_driver real;
static struct { int launches, replays, graphs; } seen;

static CUresult counted_launch(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned b,
                               unsigned c, unsigned shared, CUstream stream, void **arguments, void **extra) {
    seen.launches++;
    return real.launch(f, x, y, z, threads, b, c, shared, stream, arguments, extra);
}

static CUresult counted_replay(CUgraphExec graph, CUstream stream) {
    seen.replays++;
    return real.launch_graph(graph, stream);
}

static CUresult counted_instantiate(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    seen.graphs++;
    return real.instantiate(made, graph, flags);
}

static CUresult counted_destroy(CUgraphExec graph) {
    seen.graphs--;
    return real.destroy_executable(graph);
}

static CUresult refused_instantiate(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    return (void)made, (void)graph, (void)flags, LEHR_CUDA_ERROR_OUT_OF_MEMORY;
}

typedef struct {
    lehr_context *context;
    lehr_driver *driver;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *loss;
} trainee;

static trainee make_trainee(void) {
    lehr_context *context = open_context(LEHR_BACKEND_CUDA);
    lehr_driver *driver = &((lehr_gpu *)context->device)->driver;
    real = *driver;
    driver->launch = counted_launch;
    driver->launch_graph = counted_replay;
    driver->instantiate = counted_instantiate;
    driver->destroy_executable = counted_destroy;
    seen.launches = seen.replays = seen.graphs = 0;
    lehr_manual_seed(context, 1);
    lehr_module *model = lehr_nn_linear(context, WIDTH, WIDTH, true);
    return (trainee){context, driver, model, lehr_sgd(model, 0.1, NULL),
                     lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR)};
}

static lehr_tensor *new_batch(const trainee *t, int64_t samples) {
    lehr_tensor *batch = lehr_tensor_create(t->context, LEHR_F32, LEHR_INTS(samples, WIDTH));
    lehr_tensor_fill_normal(batch, 0, 1);
    lehr_mark_dynamic(batch, 0, "batch");
    return batch;
}

/* The noise and the factor are new in each step, and reach the kernels as data. */
static double train(const trainee *t, lehr_tensor *batch, double factor) {
    lehr_graph *g = lehr_begin(t->context);
    const lehr_value y = lehr_call(g, t->model, lehr_dropout(g, lehr_input(g, batch), 0.25));
    const lehr_value loss = lehr_mul(g, lehr_mean(g, lehr_mul(g, y, y), LEHR_ALL_AXES, false),
                                     lehr_input(g, vector_of(t->context, factor)));
    lehr_minimize(g, t->optimizer, lehr_sum(g, loss, LEHR_ALL_AXES, false));
    lehr_output(g, t->loss, lehr_sum(g, loss, LEHR_ALL_AXES, false));
    run_step(g);
    return lehr_tensor_get(t->loss, 0);
}

/* Two batches differ only in their address, and the third in its size too. */
static void train_in_turns(const trainee *t, double losses[STEPS]) {
    lehr_tensor *const batches[] = {new_batch(t, 5), new_batch(t, 5), new_batch(t, 3)};
    for (int step = 0; step < STEPS; step++)
        losses[step] = train(t, batches[step % 3], 1 + step);
}

static void plain_losses(scratch *s, double losses[STEPS]) {
    scratch_setenv(s, "LEHR_CUDA_GRAPHS", "0");
    const trainee t = make_trainee();
    train_in_turns(&t, losses);
    assert_int_equal(seen.replays, 0);
    close_context(t.context);
    scratch_setenv(s, "LEHR_CUDA_GRAPHS", "1");
}

static void a_replay_has_the_bits_of_plain_launches(void **state) {
    double got[STEPS], want[STEPS];
    plain_losses(*state, want);
    const int launches_of_step = seen.launches / STEPS;
    const trainee t = make_trainee();
    train_in_turns(&t, got);
    assert_memory_equal(got, want, sizeof got);
    assert_int_equal(seen.replays, STEPS - 3);
    assert_int_equal(seen.launches, 2 * 3 * launches_of_step); /* once plainly, and once for the capture */
    close_context(t.context);
    assert_int_equal(seen.graphs, 0);
}

static void a_larger_arena_takes_new_graphs(void **state) {
    (void)state;
    const trainee t = make_trainee();
    lehr_tensor *small = new_batch(&t, 5), *large = new_batch(&t, 500);
    for (int step = 0; step < 5; step++)
        train(&t, step == 2 ? large : small, 1); /* the simulator would name a use of the freed arena */
    assert_int_equal(seen.graphs, 2);
    close_context(t.context);
}

static void the_graphs_that_are_kept_are_bounded(void **state) {
    (void)state;
    const trainee t = make_trainee();
    for (int i = 0; i < LEHR_KEPT_REPLAYS + 3; i++) {
        lehr_tensor *batch = new_batch(&t, 2);
        train(&t, batch, 1);
        assert_int_equal(seen.replays, i); /* what comes only once is not captured */
        train(&t, batch, 1);
    }
    assert_int_equal(seen.graphs, LEHR_KEPT_REPLAYS);
    close_context(t.context);
}

static void keep_message(void *text, const char *message) { lehr_append(text, "%s\n", message); }

static void a_driver_that_makes_no_graph_costs_one_warning(void **state) {
    scratch *s = *state;
    double got[STEPS], want[STEPS];
    plain_losses(s, want);
    const trainee t = make_trainee();
    lehr_text log = {.arena = &s->arena};
    lehr_set_log_writer(t.context, keep_message, &log);
    t.driver->instantiate = refused_instantiate;
    train_in_turns(&t, got);
    assert_memory_equal(got, want, sizeof got);
    assert_contains(lehr_string(&log), "made no CUDA graph of the step (out of memory)");
    assert_ptr_equal(strchr(log.chars, '\n'), strrchr(log.chars, '\n'));
    close_context(t.context);
}

static void add_calls(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *calls) {
    (void)count;
    ++*(int *)calls;
    for (int64_t i = 0; i < out->count; i++)
        ((float *)out->data)[i] = ((const float *)in->data)[i] + (float)*(int *)calls;
}

/* Each is a launch, and leaves equal elements as they are. */
static lehr_value through_products(lehr_graph *g, lehr_value x, lehr_value weights) {
    for (int i = 0; i < 4; i++)
        x = lehr_matmul(g, x, weights);
    return x;
}

static void a_custom_op_runs_between_two_graphs(void **state) {
    (void)state;
    enum { SIDE = 16 };
    const trainee t = make_trainee();
    lehr_tensor *x = lehr_tensor_create(t.context, LEHR_F32, LEHR_INTS(SIDE, SIDE));
    lehr_tensor *weights = lehr_tensor_create(t.context, LEHR_F32, LEHR_INTS(SIDE, SIDE));
    lehr_tensor *y = lehr_tensor_create(t.context, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill(x, 1);
    lehr_tensor_fill(weights, 1.0 / SIDE);
    int calls = 0;
    const lehr_custom_op op = {.name = "add_calls", .compute = add_calls, .user = &calls};
    for (int step = 1; step <= 3; step++) {
        lehr_graph *g = lehr_begin(t.context);
        const lehr_value w = lehr_input(g, weights), before = through_products(g, lehr_input(g, x), w);
        lehr_output(g, y, through_products(g, lehr_custom(g, &op, &before, 1), w));
        run_step(g);
        assert_true(lehr_tensor_get(y, SIDE) == 1 + step);
    }
    assert_int_equal(seen.replays, 2 * 2);
    close_context(t.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_replay_has_the_bits_of_plain_launches),
        cmocka_unit_test(a_larger_arena_takes_new_graphs),
        cmocka_unit_test(the_graphs_that_are_kept_are_bounded),
        scratch_test(a_driver_that_makes_no_graph_costs_one_warning),
        cmocka_unit_test(a_custom_op_runs_between_two_graphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
