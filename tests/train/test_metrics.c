/* The metrics that lehr knows by name, on outputs whose values can be worked out by hand. tests/python compares them
 * with scikit-learn's. */
#include <math.h>
#include <string.h>

#include "support/ranks.h"
#include "support/workspace.h"

enum { SAMPLES = 7, MAX_METRICS = 4, MAX_OUTPUTS = 6 };

typedef struct {
    lehr_scorer *loss;
    int outputs;
    float logits[SAMPLES][MAX_OUTPUTS], targets[SAMPLES][MAX_OUTPUTS];
    lehr_metric metrics[MAX_METRICS];
    double expected[MAX_METRICS];
} example;

typedef struct {
    const example *example;
    const char *folder;
    double found[MAX_RANKS][MAX_METRICS];
} trial;

/* The model gives its inputs back. */
static lehr_status evaluate(lehr_context *context, void *user) {
    trial *t = user;
    const example *e = t->example;
    const bool has_classes = !e->loss;
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, e->outputs));
    lehr_tensor *targets = has_classes ? lehr_tensor_create(context, LEHR_I64, LEHR_INTS(SAMPLES))
                                       : lehr_tensor_create(context, LEHR_F32, LEHR_INTS(SAMPLES, e->outputs));
    lehr_module *model = lehr_nn_linear(context, e->outputs, e->outputs, false);
    for (int i = 0; i < SAMPLES * e->outputs; i++) {
        lehr_tensor_set(inputs, i, e->logits[i / e->outputs][i % e->outputs]);
        lehr_tensor_set(targets, has_classes ? i / e->outputs : i,
                        e->targets[i / e->outputs][has_classes ? 0 : i % e->outputs]);
    }
    for (int i = 0; i < e->outputs * e->outputs; i++)
        lehr_tensor_set(lehr_get_tensor(model, "weight"), i, i % (e->outputs + 1) == 0);
    const lehr_dataset *data = lehr_tensor_dataset(context, "given", inputs, targets);
    lehr_callback *folder = t->folder ? lehr_run_folder(context, t->folder, NULL) : NULL;
    lehr_trainer_options o = {.model = model,
                              .optimizer = lehr_sgd(model, 0, NULL),
                              .loss = e->loss,
                              .train_data = data,
                              .eval_data = data,
                              .metrics = e->metrics,
                              .callbacks = &folder,
                              .callback_count = folder != NULL,
                              .max_duration = {1, LEHR_BATCHES},
                              .batch_size = 5,
                              .microbatch_size = 1};
    while (o.metric_count < MAX_METRICS && e->metrics[o.metric_count].name)
        o.metric_count++;
    lehr_trainer *trainer = lehr_trainer_create(context, &o);
    const lehr_status status = lehr_fit(trainer);
    const lehr_train_state *state = lehr_trainer_state(trainer);
    for (int i = 0; i < state->result_count * o.metric_count; i++)
        if (strcmp(state->results[i / o.metric_count].name, e->metrics[i % o.metric_count].name) == 0)
            t->found[lehr_rank(context)][i % o.metric_count] = state->results[i / o.metric_count].value;
    return status;
}

static const example examples[] = {
    /* 2 hits, 1 false alarm and 1 miss. Of 9 pairs, 6 are in order and 1 is tied. The last sample is ignored. */
    {NULL,
     2,
     {{0, 3}, {0, 1}, {0, -2}, {0, 1}, {0, -1}, {0, -3}, {0, 9}},
     {{1}, {1}, {1}, {0}, {0}, {0}, {LEHR_IGNORED_CLASS}},
     {{"f1"}, {"auroc"}, {"accuracy"}},
     {2.0 / 3, 6.5 / 9, 4.0 / 6}},
    /* The classes 3 to 5 do not occur. The F1 of the others are 4/5, 2/5 and 2/4. Among equals, class 0 ranks last. */
    {NULL,
     6,
     {{1}, {1}, {0, 1}, {0, 1}, {0, 0, 1}, {0, 0, 1}, {0, 1}},
     {{0}, {0}, {0}, {1}, {1}, {2}, {2}},
     {{"f1"}, {"top5"}},
     {(0.8 + 0.4 + 0.5) / 3, 6.0 / 7}},
    {NULL, 6, {{0}}, {{0}}, {{"perplexity"}, {"auroc"}}, {6, NAN}},
    {lehr_score_bce_with_logits,
     2,
     {{1, 1}, {1, -1}, {-1, 2}, {-1, -1}, {-1, -1}, {-1, -1}, {-1, -1}},
     {{1, 1}, {1, 0}, {1, 0}},
     {{"f1"}, {"auroc"}, {"accuracy"}},
     {(0.8 + 2.0 / 3) / 2, (10.0 / 12 + 5.0 / 6) / 2, 6.0 / 7}},
    /* The targets' variance is 4. */
    {lehr_score_mse,
     1,
     {{1}, {2}, {3}, {4}, {5}, {3}, {11}},
     {{1}, {2}, {3}, {4}, {5}, {6}, {7}},
     {{"mae"}, {"r2"}, {"rmse"}},
     {1, 1 - 25.0 / 28, 1.8898223650461361}},
};

static void each_metric_is_exact_on_any_ranks(void **state) {
    (void)state;
    for (const example *e = examples; e < examples + LEHR_LENGTH(examples); e++) {
        for (int ranks = 1; ranks <= 3; ranks += 2) {
            trial t = {e};
            run_ranks_well(ranks, LEHR_BACKEND_EAGER, evaluate, &t);
            for (int i = 0; i < ranks * MAX_METRICS; i++) {
                const double found = t.found[i / MAX_METRICS][i % MAX_METRICS], expected = e->expected[i % MAX_METRICS];
                if (isnan(expected) ? !isnan(found) : !(fabs(found - expected) < 1e-6))
                    fail_msg("example %d has %s %.9g on %d ranks", (int)(e - examples),
                             e->metrics[i % MAX_METRICS].name, found, ranks);
            }
        }
    }
}

static void the_report_has_all_ranks_mistakes(void **state) {
    const workspace *w = *state;
    run_ranks_well(3, LEHR_BACKEND_EAGER, evaluate, &(trial){&examples[0], scratch_path(w->files, "classes")});
    const char *page = scratch_read(w->files, "classes/report.html", NULL);
    assert_contains(page, "Of the 6 samples");
    assert_contains(page, "<tr><th>0</th><td style=\"background:rgb(50 120 220/44%)\">2</td><td "
                          "style=\"background:rgb(235 110 20/28%)\">1</td>");
    assert_contains(page, "</tr>\n<tr><td>sample 2 of given</td><td>1 <small>11.9%</small></td><td>0 "
                          "<small>88.1%</small></td></tr>\n<tr><td>sample 3 of");
    run_ranks_well(3, LEHR_BACKEND_EAGER, evaluate, &(trial){&examples[4], scratch_path(w->files, "numbers")});
    assert_contains(scratch_read(w->files, "numbers/report.html", NULL),
                    "<tr><td>sample 6 of given</td><td>7</td><td>11</td><td>-4</td></tr>\n<tr><td>sample 5 of "
                    "given</td><td>6</td><td>3</td><td>3</td></tr>\n</table>");
}

static void a_metric_that_does_not_suit_the_targets_is_refused(void **state) {
    const workspace *w = *state;
    assert_error(w->context, evaluate(w->context, &(trial){&(example){NULL, 2, .metrics = {{"r2"}}}}),
                 LEHR_ERROR_ARGUMENT, "the metric r2 needs targets that are numbers");
    assert_error(w->context, evaluate(w->context, &(trial){&(example){lehr_score_mse, 2, .metrics = {{"f1"}}}}),
                 LEHR_ERROR_ARGUMENT, "the metric f1 needs one class");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_metric_is_exact_on_any_ranks),
        workspace_test(the_report_has_all_ranks_mistakes),
        workspace_test(a_metric_that_does_not_suit_the_targets_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
