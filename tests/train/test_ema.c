#include <math.h>

#include "support/toy_task.h"
#include "support/workspace.h"

enum { STEPS = 12, WATCHED = 2 };

static const char *const names[WATCHED] = {"1.bias", "0.running_mean"};

typedef struct {
    int64_t first, every; /* the steps after which the average moves */
    double smoothing;
    double average[WATCHED], trained[STEPS];
    int comparisons;
} reference;

static double value_of(lehr_module *model, int watched) {
    return lehr_tensor_get(lehr_get_tensor(model, names[watched]), 0);
}

static lehr_status follow(void *data, lehr_event event, lehr_train_state *state) {
    reference *r = data;
    const int64_t step = state->position.step;
    for (int i = 0; i < WATCHED; i++) {
        const double now = value_of(state->options->model, i);
        if (event == LEHR_EVENT_BATCH_END) {
            const double smoothing = step <= r->first ? 0 : step % r->every == 0 ? r->smoothing : 1;
            r->average[i] = smoothing * r->average[i] + (1 - smoothing) * now;
            r->trained[step - 1] += now;
        } else if (event == LEHR_EVENT_EVAL_BATCH_START || event == LEHR_EVENT_CHECKPOINT ||
                   event == LEHR_EVENT_CLOSE) {
            if (!is_close(now, r->average[i], 1e-6))
                fail_msg("step %d: %s is %.9g, and the formula gives %.9g", (int)step, names[i], now, r->average[i]);
            r->comparisons++;
        }
    }
    return LEHR_OK;
}

/* An epoch has 2 steps. */
static void train(const workspace *w, lehr_callback *algorithm, reference *r) {
    lehr_trainer_options options = toy_task(w->context, 0);
    lehr_module *const layers[] = {lehr_nn_batch_norm(w->context, 1, NULL), options.model};
    lehr_callback *const callbacks[] = {algorithm, lehr_callback_create(w->context, follow, r, 0)};
    options.model = lehr_nn_sequential(w->context, layers, LEHR_LENGTH(layers));
    options.optimizer = lehr_sgd(options.model, 0.3, NULL);
    options.callbacks = callbacks;
    options.callback_count = LEHR_LENGTH(callbacks);
    options.max_duration = (lehr_time){STEPS, LEHR_BATCHES};
    options.batch_size = 3;
    expect_ok(w, lehr_fit(lehr_trainer_create(w->context, &options)));
    assert_true(r->comparisons > WATCHED * STEPS);
    assert_holds(lehr_get_tensor(options.model, "0.num_batches_tracked"), STEPS);
}

static void evaluations_and_checkpoints_see_the_average_and_training_does_not(void **state) {
    const struct {
        lehr_ema_options options;
        reference reference;
    } cases[] = {
        {{.smoothing = 0.7}, {1, 1, .smoothing = 0.7}},
        {{.smoothing = 0}, {1, 1, .smoothing = exp2(-1.0 / 1000)}},
        {{.half_life = {5, LEHR_BATCHES}, .update_interval = {3, LEHR_BATCHES}}, {3, 3, .smoothing = exp2(-3.0 / 5)}},
        {{.half_life = {2, LEHR_EPOCHS}, .start = {0.25, LEHR_DURATION}}, {4, 2, .smoothing = exp2(-1.0 / 2)}},
        {{.half_life = {0.5, LEHR_DURATION}}, {1, 1, .smoothing = exp2(-1.0 / 6)}},
    };
    const workspace *w = *state;
    reference plain = {.first = STEPS};
    train(w, lehr_channels_last(w->context), &plain);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        reference r = cases[c].reference;
        train(w, lehr_ema(w->context, &cases[c].options), &r);
        assert_memory_equal(r.trained, plain.trained, sizeof r.trained);
        assert_false(is_close(r.average[0], plain.average[0], 1e-3));
    }
}

static void an_infinite_buffer_stays_infinite(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = toy_task(w->context, 0.1);
    lehr_tensor *mask = lehr_add_buffer(options.model, "mask", vector_of(w->context, -INFINITY, 2));
    lehr_callback *const average = lehr_ema(w->context, NULL);
    options.callbacks = &average;
    options.callback_count = 1;
    expect_ok(w, lehr_fit(lehr_trainer_create(w->context, &options)));
    assert_holds(mask, -INFINITY, 2);
}

static void wrong_settings_are_refused(void **state) {
    const workspace *w = *state;
    assert_null(lehr_ema(w->context, &(lehr_ema_options){.smoothing = 1}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "smoothing is 1");
    assert_null(lehr_ema(w->context, &(lehr_ema_options){.half_life = {1, LEHR_EPOCHS}, .smoothing = 0.9}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "keep one");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(evaluations_and_checkpoints_see_the_average_and_training_does_not),
        workspace_test(an_infinite_buffer_stays_infinite),
        workspace_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
