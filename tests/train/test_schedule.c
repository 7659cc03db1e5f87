#include <math.h>

#include "support/toy_task.h"
#include "support/workspace.h"

enum { STEPS = 10 };

typedef struct {
    double rate[STEPS], group_rate[STEPS], momentum[STEPS];
} history;

static lehr_status note(void *data, lehr_event event, lehr_train_state *state) {
    history *h = data;
    if (event == LEHR_EVENT_LOG) {
        assert_string_equal(state->logged[1].name, "lr");
        assert_string_equal(state->logged[2].name, "lr/group1");
        h->rate[state->position.step - 1] = state->logged[1].value;
        h->group_rate[state->position.step - 1] = state->logged[2].value;
        h->momentum[state->position.step - 1] = lehr_get_setting(state->options->optimizer, 1, LEHR_MOMENTUM);
        state->stop = state->position.step == 3;
    }
    return LEHR_OK;
}

/* Five epochs of two steps of two samples. The run is stopped once, and goes on. */
static history train(const workspace *w, const lehr_scheduler_options *schedule) {
    history h = {0};
    lehr_trainer_options options = toy_task(w->context, 1);
    lehr_callback *const callbacks[] = {lehr_scheduler(w->context, schedule),
                                        lehr_callback_create(w->context, note, &h, 0)};
    lehr_set_setting(options.optimizer, lehr_add_group_by_name(options.optimizer, (const char *[]){"bias"}, 1), LEHR_LR,
                     0.5);
    options.callbacks = callbacks;
    options.callback_count = LEHR_LENGTH(callbacks);
    options.eval_data = NULL;
    options.drop_last = true;
    options.max_duration = (lehr_time){5, LEHR_EPOCHS};
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    expect_ok(w, lehr_fit(trainer));
    expect_ok(w, lehr_fit(trainer));
    assert_true(lehr_trainer_state(trainer)->train_graphs <= 1);
    assert_true(lehr_get_lr(options.optimizer) == 1);
    return h;
}

static void expect_series(const char *name, const double *got, const double *want, double scale) {
    for (int step = 0; step < STEPS; step++)
        if (!is_close(got[step], scale * want[step], 1e-8))
            fail_msg("%s: step %d has %.9g, and should have %.9g", name, step, got[step], scale * want[step]);
}

static void each_schedule_follows_its_formula(void **state) {
    const double c1 = (1 + cos(M_PI / 5)) / 2, c2 = (1 + cos(2 * M_PI / 5)) / 2;
    const lehr_time milestones[] = {{3, LEHR_BATCHES}, {0.75, LEHR_DURATION}};
    const struct {
        const char *name;
        lehr_scheduler_options options;
        double factors[STEPS];
    } cases[] = {
        {"constant", {LEHR_SCHEDULE_CONSTANT, .t_warmup = {2, LEHR_EPOCHS}}, {0, 0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 1}},
        {"step", {LEHR_SCHEDULE_STEP, .step_size = {2, LEHR_EPOCHS}}, {1, 1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01}},
        {"milestones",
         {LEHR_SCHEDULE_STEP, {2, LEHR_BATCHES}, .milestones = milestones, .milestone_count = 2, .gamma = 0.5},
         {0, 0.5, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25}},
        {"linear", {.kind = LEHR_SCHEDULE_LINEAR}, {1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1}},
        {"linear in two units",
         {LEHR_SCHEDULE_LINEAR, {4, LEHR_SAMPLES}, .t_max = {6, LEHR_BATCHES}, .alpha_f = 0.2},
         {0, 0.5, 1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2, 0.2}},
        {"cosine",
         {LEHR_SCHEDULE_COSINE, .t_warmup = {0.5, LEHR_DURATION}},
         {0, 0.2, 0.4, 0.6, 0.8, 1, c1, c2, 1 - c2, 1 - c1}},
        {"cosine to a floor",
         {LEHR_SCHEDULE_COSINE, .t_max = {3, LEHR_BATCHES}, .alpha_f = 0.2},
         {1, 0.8, 0.4, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2}},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const history h = train(w, &cases[c].options);
        expect_series(cases[c].name, h.rate, cases[c].factors, 1);
        expect_series(cases[c].name, h.group_rate, cases[c].factors, 0.5);
    }
    assert_int_equal(lehr_graph_count(w->context), 1);
}

/* From PyTorch's OneCycleLR, with total_steps=10, pct_start=0.4 and final_div_factor=10. */
static void one_cycle_has_pytorch_s_numbers(void **state) {
    static const double rates[] = {0.04, 0.28, 0.76, 1, 0.933280651, 0.751, 0.502, 0.253, 0.0707193489, 0.004};
    static const double momenta[] = {0.95, 0.925, 0.875, 0.85, 0.85669873, 0.875, 0.9, 0.925, 0.94330127, 0.95};
    const history h = train(*state, &(lehr_scheduler_options){LEHR_SCHEDULE_ONE_CYCLE,
                                                              {0.4, LEHR_DURATION},
                                                              .final_div_factor = 10,
                                                              .base_momentum = 0.85,
                                                              .max_momentum = 0.95});
    expect_series("the rate", h.rate, rates, 1);
    expect_series("the momentum", h.momentum, momenta, 1);
}

static void wrong_options_are_refused(void **state) {
    const workspace *w = *state;
    assert_null(lehr_scheduler(w->context, &(lehr_scheduler_options){.kind = LEHR_SCHEDULE_STEP}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "a step_size or milestones");
    assert_null(lehr_scheduler(w->context, &(lehr_scheduler_options){LEHR_SCHEDULE_ONE_CYCLE, .base_momentum = 0.9}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "base_momentum <= max_momentum");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_schedule_follows_its_formula),
        workspace_test(one_cycle_has_pytorch_s_numbers),
        workspace_test(wrong_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
