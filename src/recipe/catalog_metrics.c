/* A recipe's metrics: those that it lists or else the defaults, its model's own, and any that a callback monitors. */
#include <string.h>
#include <strings.h>

#include "recipe/data_source.h"
#include "runtime/context.h"
#include "train/metrics.h"

static const lehr_metric *find(const lehr_run_plan *plan, const char *name) {
    LEHR_EACH (metric, plan->metrics) {
        if (strcmp(metric->name, name) == 0)
            return metric;
    }
    return NULL;
}

/* A model's own metric replaces the built-in one of that name. */
static void add_known(lehr_run_plan *plan, const lehr_known_metric *known) {
    if (known && !find(plan, known->name))
        LEHR_PUSH(&plan->context->arena, plan->metrics, {known->name, .higher_is_better = known->higher_is_better});
    plan->options.metrics = plan->metrics.at;
    plan->options.metric_count = plan->metrics.count;
}

static void add_usual(lehr_run_plan *plan) {
    const bool is_table = plan->schema != NULL, is_regression = is_table && plan->schema->task == LEHR_TASK_REGRESSION;
    const struct {
        const char *name;
        bool applies;
    } usual[] = {
        {"accuracy", is_table ? !is_regression : lehr_has_class_targets(plan)},
        {"perplexity", plan->options.per_token && lehr_has_class_targets(plan)},
        {"f1", is_table && !is_regression},
        {"auroc", is_table && !is_regression && lehr_output_width(plan->schema) <= 100},
        {"mae", is_regression},
        {"rmse", is_regression},
        {"r2", is_regression},
    };
    for (int i = 0; i < LEHR_LENGTH(usual); i++)
        add_known(plan, usual[i].applies ? lehr_find_metric(usual[i].name) : NULL);
}

static void add_listed(lehr_run_plan *plan, lehr_setting *root) {
    const lehr_texts names = lehr_get_texts(root, "metrics");
    LEHR_EACH (name, names) {
        const lehr_known_metric *known = NULL;
        lehr_text all = {.arena = &plan->context->arena};
        for (int i = 0; i < LEHR_KNOWN_METRIC_COUNT; i++) {
            known = strcasecmp(lehr_known_metrics[i].name, *name) == 0 ? &lehr_known_metrics[i] : known;
            lehr_append(&all, "%s%s", i ? ", " : "", lehr_known_metrics[i].name);
        }
        if (!known && !find(plan, *name))
            lehr_refuse_setting(lehr_find_setting(root, "metrics"), "there is no metric \"%.100s\"; list some of [%s]",
                                *name, lehr_string(&all));
        add_known(plan, known);
    }
    add_known(plan, NULL);
}

bool lehr_watch_metric(lehr_run_plan *plan, const char *logged_name) {
    const size_t length = strlen(logged_name) - (lehr_has_ending(logged_name, "/eval") ? strlen("/eval") : 0);
    const char *name = lehr_format(&plan->context->arena, "%.*s", (int)length, logged_name);
    add_known(plan, lehr_find_metric(name));
    const lehr_metric *metric = find(plan, name);
    return (metric && metric->higher_is_better) || strstr(name, "accuracy");
}

void lehr_build_metrics(lehr_run_plan *plan, lehr_setting *root) {
    static const char *const modes[] = {"auto", "min", "max"};
    if (lehr_is_set(root, "metrics"))
        add_listed(plan, root);
    else
        add_usual(plan);
    lehr_run_folder_options *o = &plan->results;
    const char *const *mode = lehr_get_choice(root, "best_mode", LEHR_CHOICES(modes));
    const bool rises = lehr_watch_metric(plan, o->best_metric);
    o->higher_is_better = mode == &modes[2] || (mode == &modes[0] && rises);
    if (find(plan, o->best_metric) || strcmp(o->best_metric, "loss") == 0)
        o->best_metric = lehr_format(&plan->context->arena, "%s/eval", o->best_metric);
}
