/* To add a kind, write its builder and give it a row. The first row of a table is the default. A builder asks for all
 * of its keys, and calls lehr_no_other_keys before it does any work. */
#include "cli/catalog.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <lehr/models.h>

#include "cli/settings.h"
#include "runtime/context.h"

enum { MAX_CLASSES = 1 << 24 };

typedef struct {
    const char *name;
    void (*build)(lehr_run_plan *plan, lehr_setting *section);
} kind;

static void build_kind(lehr_run_plan *plan, lehr_setting *section, lehr_choices kinds) {
    const kind *chosen = lehr_get_kind(section, kinds);
    chosen->build(plan, section);
}

/* Models. */

static void make_classifier(lehr_run_plan *plan, lehr_setting *section, lehr_module *(*make)(lehr_context *, int64_t)) {
    static const lehr_metric accuracy = {"accuracy", lehr_score_accuracy};
    plan->classes = lehr_get_integer(section, "num_classes", 10, 1, MAX_CLASSES);
    plan->options.metrics = &accuracy;
    plan->options.metric_count = 1;
    if (lehr_no_other_keys(section))
        plan->options.model = make(plan->context, plan->classes);
}

static void mnist_model(lehr_run_plan *plan, lehr_setting *section) {
    make_classifier(plan, section, lehr_mnist_model);
}

static const kind models[] = {{"mnist_model", mnist_model}};

void lehr_build_model(lehr_run_plan *plan, lehr_setting *section) {
    build_kind(plan, section, LEHR_CHOICES(models));
    lehr_require_key(section, "name", models[0].name);
}

/* Optimizers. */

/* With its defaults, this is Composer's default optimizer. */
static void sgd(lehr_run_plan *plan, lehr_setting *section) {
    const double lr = lehr_get_number(section, "lr", 0.1, 0, INFINITY);
    lehr_sgd_options options = {0};
    options.momentum = lehr_get_number(section, "momentum", 0, 0, INFINITY);
    options.dampening = lehr_get_number(section, "dampening", 0, 0, 1);
    options.weight_decay = lehr_get_number(section, "weight_decay", 0, 0, INFINITY);
    options.nesterov = lehr_get_flag(section, "nesterov", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = lehr_sgd(plan->options.model, lr, &options);
}

static const kind optimizers[] = {{"sgd", sgd}};

void lehr_build_optimizer(lehr_run_plan *plan, lehr_setting *section) {
    build_kind(plan, section, LEHR_CHOICES(optimizers));
}

/* Algorithms. */

static void add_algorithm(lehr_run_plan *plan, lehr_callback *algorithm) {
    LEHR_PUSH(&plan->context->arena, plan->callbacks, algorithm);
}

static void channels_last(lehr_run_plan *plan, lehr_setting *section) {
    if (lehr_no_other_keys(section))
        add_algorithm(plan, lehr_channels_last(plan->context));
}

static void cutmix(lehr_run_plan *plan, lehr_setting *section) {
    const double alpha = lehr_get_number(section, "alpha", 1, 0, INFINITY);
    lehr_cutmix_options options = {0};
    options.interpolate_loss = lehr_get_flag(section, "interpolate_loss", false);
    options.uniform_sampling = lehr_get_flag(section, "uniform_sampling", false);
    if (lehr_no_other_keys(section))
        add_algorithm(plan, lehr_cutmix(plan->context, alpha, &options));
}

static void label_smoothing(lehr_run_plan *plan, lehr_setting *section) {
    const double smoothing = lehr_get_number(section, "smoothing", 0.1, 0, 1);
    if (lehr_no_other_keys(section))
        add_algorithm(plan, lehr_label_smoothing(plan->context, smoothing));
}

static const kind algorithms[] = {
    {"channels_last", channels_last},
    {"cutmix", cutmix},
    {"label_smoothing", label_smoothing},
};

void lehr_build_algorithms(lehr_run_plan *plan, lehr_setting *section) {
    if (section->text)
        lehr_refuse_setting(section, "algorithms is \"%.200s\"; use a list, such as [cutmix], or [] for none",
                            section->text);
    LEHR_EACH (setting, section->children) {
        const kind *chosen = lehr_match_key(section, *setting, LEHR_CHOICES(algorithms));
        if (chosen && lehr_is_switched_on(*setting))
            chosen->build(plan, *setting);
    }
}

/* Data. */

static void mnist_folder(lehr_run_plan *plan, lehr_setting *section) {
    const char *path = lehr_get_path(section, "path", NULL);
    lehr_no_other_keys(section);
    lehr_require_key(section, "path", "/usr/share/datasets/fashion-mnist");
    plan->options.train_data = lehr_mnist_dataset(plan->context, path, true);
    plan->options.eval_data = lehr_mnist_dataset(plan->context, path, false);
}

static const kind datasets[] = {{"mnist", mnist_folder}};

static void check_classes(const lehr_run_plan *plan, const lehr_dataset *data) {
    if (data && plan->classes > 0 && data->classes > plan->classes)
        lehr_fail(plan->context, LEHR_ERROR_SHAPE,
                  "the labels of %s go up to %" PRId64 ", but the model has the classes 0 to %" PRId64
                  "; set model.num_classes=%" PRId64 ", or check the labels",
                  data->name, data->classes - 1, plan->classes - 1, data->classes);
}

void lehr_build_data(lehr_run_plan *plan, lehr_setting *section) {
    if (section->text && strchr(section->text, '/'))
        lehr_refuse_setting(section, "data is \"%.200s\"; did you mean data.path?", section->text);
    plan->options.shuffle = lehr_get_flag(section, "shuffle", false);
    build_kind(plan, section, LEHR_CHOICES(datasets));
    check_classes(plan, plan->options.train_data);
    check_classes(plan, plan->options.eval_data);
}
