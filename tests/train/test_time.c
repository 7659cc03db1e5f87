#include "support/toy_task.h"
#include "support/workspace.h"

static void times_are_parsed(void **state) {
    (void)state;
    static const struct {
        const char *text;
        lehr_time time;
    } good[] = {
        {"2ep", {2, LEHR_EPOCHS}},      {"2EP", {2, LEHR_EPOCHS}},          {"3", {3, LEHR_EPOCHS}},
        {"500ba", {500, LEHR_BATCHES}}, {"1e3ba", {1000, LEHR_BATCHES}},    {"7 ba", {7, LEHR_BATCHES}},
        {"64sp", {64, LEHR_SAMPLES}},   {"1.5e6tok", {1.5e6, LEHR_TOKENS}}, {"0.1dur", {0.1, LEHR_DURATION}},
        {"90sec", {90, LEHR_SECONDS}},  {"1h30m", {5400, LEHR_SECONDS}},    {"1H 20m 30s", {4830, LEHR_SECONDS}},
        {"1.5h", {5400, LEHR_SECONDS}}, {"5m", {300, LEHR_SECONDS}},        {"20s", {20, LEHR_SECONDS}},
    };
    static const char *const bad[] = {"",      "ep",   "1.5ep", "-1ep",  "2epochs", "0x2ba",   "0x10",
                                      "inf",   "nan",  "0.5",   "h",     "5ms",     "1e999ba", "2ep3ba",
                                      "30m1h", "1h30", "1h-5m", "1.5sp", "1e308h"};
    lehr_time time;
    for (int c = 0; c < LEHR_LENGTH(good); c++)
        if (!lehr_parse_time(good[c].text, &time) || time.amount != good[c].time.amount ||
            time.unit != good[c].time.unit)
            fail_msg("%s is misread", good[c].text);
    for (int c = 0; c < LEHR_LENGTH(bad); c++)
        if (lehr_parse_time(bad[c], &time))
            fail_msg("%s is accepted", bad[c]);
}

static lehr_time time_of(const char *text) {
    lehr_time time;
    assert_true(lehr_parse_time(text, &time));
    return time;
}

typedef struct {
    lehr_time interval;
    char marks[16]; /* for each step, x if the interval passed */
} watch;

static lehr_status mark_step(void *data, lehr_event event, lehr_train_state *state) {
    watch *self = data;
    if (event == LEHR_EVENT_CHECKPOINT)
        self->marks[state->position.step - 1] = lehr_interval_passed(state, self->interval) ? 'x' : '.';
    return LEHR_OK;
}

/* The steps have 2, 2 and 1 samples in turn, and each sample has 3 tokens and a padding. */
static void durations_end_and_intervals_pass_at_the_step_that_reaches_them(void **state) {
    static const struct {
        const char *duration, *interval, *marks;
    } cases[] = {
        {"2ep", "1ep", "..x..x"},  {"7ba", "3ba", "..x..x."},      {"11sp", "4sp", ".x..x.x"},
        {"20tok", "9tok", ".x.x"}, {"3ep", "0.5dur", "...x...x."}, {"2ep", "0.01dur", "xxxxxx"},
        {"2ep", "0ba", "......"},  {"2ep", "1h", "......"},        {"1e-9sec", "1ba", "x"},
    };
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_tensor *inputs = lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(TOY_SAMPLES, 4, 1));
    lehr_tensor *targets = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(TOY_SAMPLES, 4));
    for (int64_t sample = 0; sample < TOY_SAMPLES; sample++)
        lehr_tensor_set(targets, 4 * sample + 3, LEHR_IGNORED_CLASS);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        watch seen = {.interval = time_of(cases[c].interval)};
        lehr_callback *callback = lehr_callback_create(w->context, mark_step, &seen, 0);
        lehr_trainer_options options = toy_task(w->context, 0.1);
        options.train_data = options.eval_data = lehr_tensor_dataset(w->context, "tokens", inputs, targets);
        options.per_token = true;
        options.max_duration = time_of(cases[c].duration);
        options.callbacks = &callback;
        options.callback_count = 1;
        lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
        expect_ok(w, lehr_fit(trainer));
        const lehr_train_state *s = lehr_trainer_state(trainer);
        assert_string_equal(seen.marks, cases[c].marks);
        assert_int_equal(s->position.tokens, 3 * s->position.samples);
        assert_int_equal(s->max_steps, options.max_duration.unit <= LEHR_SAMPLES ? s->position.step : 0);
        assert_true(s->position.seconds > 0);
    }
}

static void tokens_need_a_language_model(void **state) {
    const workspace *w = *state;
    lehr_trainer_options options = toy_task(w->context, 0.1);
    options.max_duration = time_of("100tok");
    assert_error(w->context, lehr_fit(lehr_trainer_create(w->context, &options)), LEHR_ERROR_ARGUMENT, "in tokens");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_parsed),
        workspace_test(durations_end_and_intervals_pass_at_the_step_that_reaches_them),
        workspace_test(tokens_need_a_language_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
