/* Memory runs out while a model is built, and while a step is recorded, compiled, planned, run or explained. */
#include <string.h>

#include <lehr/step.h>

#include "faults/allocations.h"
#include "support/state.h"

enum { WIDTH = 4, CLASSES = 3 };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *x, *result;
    int fallbacks;
} learner;

static void count_fallbacks(void *user, const char *message) {
    ((learner *)user)->fallbacks += strstr(message, "eager backend") != NULL;
}

static lehr_status build(learner *l) {
    lehr_context *c = l->context;
    lehr_manual_seed(c, 1);
    lehr_module *const layers[] = {lehr_nn_linear(c, WIDTH, CLASSES, true), lehr_nn_batch_norm(c, CLASSES, NULL)};
    l->model = lehr_nn_sequential(c, layers, LEHR_LENGTH(layers));
    l->optimizer = lehr_sgd(l->model, 0.1, &(lehr_sgd_options){.momentum = 0.9});
    lehr_add_group_by_name(l->optimizer, (const char *[]){"*.bias"}, 1);
    l->x = lehr_tensor_create(c, LEHR_F32, LEHR_INTS(5, WIDTH));
    l->result = lehr_tensor_create(c, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill_normal(l->x, 0, 1);
    lehr_mark_dynamic(l->x, 0, "B");
    return lehr_take_status(c);
}

static lehr_value loss_of(lehr_graph *g, const learner *l) {
    const lehr_value y = lehr_call(g, l->model, lehr_input(g, l->x));
    return lehr_mean(g, lehr_exp(g, y), LEHR_ALL_AXES, false);
}

static lehr_graph *record_training(const learner *l) {
    lehr_graph *g = lehr_begin(l->context);
    lehr_minimize(g, l->optimizer, loss_of(g, l));
    return g;
}

static lehr_status train(learner *l) { return lehr_run(record_training(l)); }

static lehr_value square_of_x(lehr_graph *g, const learner *l) {
    const lehr_value x = lehr_input(g, l->x);
    return lehr_mul(g, x, x);
}

static lehr_status read_mid_step(learner *l) {
    lehr_graph *g = lehr_begin(l->context);
    const lehr_value square = square_of_x(g, l);
    const double total = lehr_item(g, lehr_sum(g, square, LEHR_ALL_AXES, false));
    lehr_assign(g, l->x, lehr_div(g, square, lehr_number(g, total)));
    return lehr_run(g);
}

static lehr_status run_in_stages(learner *l) {
    lehr_graph *g = lehr_begin(l->context);
    const lehr_value y = lehr_exp(g, square_of_x(g, l));
    lehr_step_result(g, lehr_sum(g, y, LEHR_ALL_AXES, false));
    lehr_step_pause(g);
    lehr_step_result(g, lehr_mean(g, y, LEHR_ALL_AXES, false));
    lehr_step *step;
    lehr_status status = lehr_keep(g, &step);
    float sum, mean;
    const lehr_step_call call = {.results = (void *[]){&sum, &mean}, .memory = (double[128]){0}};
    for (int stage = 0; stage < 2 && status == LEHR_OK; stage++)
        status = lehr_step_run(step, stage, &call);
    if (status == LEHR_OK)
        lehr_tensor_set(l->result, 0, sum + mean);
    return status;
}

static lehr_status run_within_budget(learner *l) {
    lehr_set_memory_budget(l->context, 1 << 20);
    lehr_graph *g = lehr_begin(l->context);
    lehr_assign(g, l->x, square_of_x(g, l));
    return lehr_run(g);
}

static lehr_status explain(learner *l) {
    lehr_graph *g = lehr_begin(l->context);
    lehr_output(g, l->result, loss_of(g, l));
    const lehr_report *report;
    if (lehr_explain(g, NULL, &report) != LEHR_OK)
        return LEHR_ERROR_MEMORY;
    const char *text = lehr_report_text(report, 80), *dot = lehr_report_dot(report);
    if (text && dot)
        lehr_tensor_set(l->result, 0, (double)(strlen(text) + strlen(dot)));
    return lehr_take_status(l->context);
}

static void open_learner(learner *l, lehr_backend backend) {
    *l = (learner){.context = lehr_context_create()};
    lehr_set_backend(l->context, backend);
    lehr_set_log_writer(l->context, count_fallbacks, l);
}

static uint64_t digest_of(const learner *l) {
    return digest_of_state(l->model, l->optimizer) ^ digest_of_tensor(l->x) ^ digest_of_tensor(l->result);
}

static void assert_out_of_memory(const learner *l, lehr_status status) {
    assert_contains(lehr_error_message(l->context), "memory");
    assert_int_equal(status, LEHR_ERROR_MEMORY);
}

typedef struct {
    lehr_status (*work)(learner *l);
    lehr_backend backend;
} task;

/* A failure changes nothing, and the same context then gives the bits of a run that never failed. */
static void sweep_over(void **state) {
    const task *t = *state;
    uint64_t after = 0;
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        learner l;
        open_learner(&l, t->backend);
        assert_int_equal(build(&l), LEHR_OK);
        const uint64_t before = digest_of(&l);
        start_faults(&s);
        const lehr_status status = t->work(&l);
        stop_faults();
        if (status != LEHR_OK) {
            assert_out_of_memory(&l, status);
            assert_int_equal(digest_of(&l), before);
            assert_int_equal(t->work(&l), LEHR_OK);
        }
        after = is_rehearsal(&s) ? digest_of(&l) : after;
        assert_int_not_equal(after, before);
        assert_int_equal(digest_of(&l), after);
        assert_int_equal(l.fallbacks, 0);
        lehr_context_destroy(l.context);
    }
}

static void building_a_model(void **state) {
    (void)state;
    uint64_t want = 0;
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        learner l;
        start_faults(&s);
        open_learner(&l, LEHR_BACKEND_EAGER);
        const lehr_status status = build(&l);
        stop_faults();
        if (status != LEHR_OK)
            assert_out_of_memory(&l, status);
        if (!l.context)
            continue;
        if (status != LEHR_OK)
            assert_int_equal(build(&l), LEHR_OK);
        assert_int_equal(train(&l), LEHR_OK);
        want = is_rehearsal(&s) ? digest_of(&l) : want;
        assert_int_equal(digest_of(&l), want);
        lehr_context_destroy(l.context);
    }
}

#define sweep_test(work, backend)                                                                                      \
    ((struct CMUnitTest){#work " on " #backend, sweep_over, .initial_state = &(task){work, LEHR_BACKEND_##backend}})

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(building_a_model), sweep_test(train, EAGER),       sweep_test(train, CPU),
        sweep_test(read_mid_step, EAGER),   sweep_test(run_in_stages, CPU), sweep_test(run_within_budget, EAGER),
        sweep_test(explain, CPU),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
