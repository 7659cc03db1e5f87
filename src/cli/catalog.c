/* The optimizers and the algorithms that a recipe can name. */
#include "cli/catalog.h"

#include <math.h>

#include "runtime/context.h"

void lehr_build_kind(lehr_run_plan *plan, lehr_setting *section, lehr_choices kinds) {
    const lehr_kind *chosen = lehr_get_kind(section, kinds);
    chosen->build(plan, section);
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

typedef lehr_optimizer *adam_maker(lehr_module *model, double lr, double weight_decay,
                                   const lehr_adam_options *options);

static void make_adam(lehr_run_plan *plan, lehr_setting *section, adam_maker *make, double default_decay) {
    const double lr = lehr_get_number(section, "lr", 1e-3, 0, INFINITY);
    const double weight_decay = lehr_get_number(section, "weight_decay", default_decay, 0, INFINITY);
    lehr_adam_options options = {.betas = {0.9, 0.999}, .eps = lehr_get_number(section, "eps", 1e-8, 1e-30, INFINITY)};
    lehr_get_numbers(section, "betas", options.betas, 2, 0, 1);
    if (options.betas[0] == 0 && options.betas[1] == 0) /* which the library would take for the default */
        lehr_refuse_setting(section, "optimizer.betas are both 0; make one of them larger, if only by 1e-30");
    if (lehr_no_other_keys(section))
        plan->options.optimizer = make(plan->options.model, lr, weight_decay, &options);
}

static void adam(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adam, 0); }
static void adamw(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adamw, 0.01); }

static const lehr_kind optimizers[] = {{"sgd", sgd}, {"adam", adam}, {"adamw", adamw}};

void lehr_build_optimizer(lehr_run_plan *plan, lehr_setting *section) {
    lehr_build_kind(plan, section, LEHR_CHOICES(optimizers));
}

/* Algorithms. */

static void add_algorithm(lehr_run_plan *plan, lehr_callback *algorithm) {
    LEHR_PUSH(&plan->context->arena, plan->callbacks, algorithm);
}

static void blurpool(lehr_run_plan *plan, lehr_setting *section) {
    lehr_blurpool_options options = {0};
    options.keep_convs = !lehr_get_flag(section, "replace_convs", true);
    options.keep_maxpools = !lehr_get_flag(section, "replace_maxpools", true);
    options.blur_last = !lehr_get_flag(section, "blur_first", true);
    options.min_channels = lehr_get_integer(section, "min_channels", 0, 1, INT32_MAX);
    options.keep_names = lehr_get_flag(section, "keep_names", false);
    if (lehr_no_other_keys(section))
        add_algorithm(plan, lehr_blurpool(plan->context, &options));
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

static const lehr_kind algorithms[] = {
    {"blurpool", blurpool},
    {"channels_last", channels_last},
    {"cutmix", cutmix},
    {"label_smoothing", label_smoothing},
};

void lehr_build_algorithms(lehr_run_plan *plan, lehr_setting *section) {
    if (section->text)
        lehr_refuse_setting(section, "algorithms is \"%.200s\"; use a list, such as [cutmix], or [] for none",
                            section->text);
    LEHR_EACH (setting, section->children) {
        const lehr_kind *chosen = lehr_match_key(section, *setting, LEHR_CHOICES(algorithms));
        if (chosen && lehr_is_switched_on(*setting))
            chosen->build(plan, *setting);
    }
}
