/* The optimizers and the schedules that a recipe can name. */
#include <math.h>

#include "recipe/catalog.h"

/* Optimizers. */

typedef lehr_optimizer *sgd_maker(lehr_module *model, double lr, const lehr_sgd_options *options);

/* With its defaults, this is Composer's default optimizer. */
static void make_sgd(lehr_run_plan *plan, lehr_setting *section, sgd_maker *make) {
    const double lr = lehr_get_number(section, "lr", 0.1, 0, INFINITY);
    lehr_sgd_options options = {0};
    options.momentum = lehr_get_number(section, "momentum", 0, 0, INFINITY);
    options.dampening = lehr_get_number(section, "dampening", 0, 0, 1);
    options.weight_decay = lehr_get_number(section, "weight_decay", 0, 0, INFINITY);
    options.nesterov = lehr_get_flag(section, "nesterov", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = make(plan->options.model, lr, &options);
}

typedef lehr_optimizer *adam_maker(lehr_module *model, double lr, double weight_decay,
                                   const lehr_adam_options *options);

static void make_adam(lehr_run_plan *plan, lehr_setting *section, adam_maker *make, double default_decay,
                      double default_beta2) {
    const double lr = lehr_get_number(section, "lr", 1e-3, 0, INFINITY);
    const double weight_decay = lehr_get_number(section, "weight_decay", default_decay, 0, INFINITY);
    lehr_adam_options options = {{0.9, default_beta2}, lehr_get_number(section, "eps", 1e-8, 1e-30, INFINITY)};
    lehr_get_numbers(section, "betas", options.betas, 2, 0, 1);
    if (options.betas[0] == 0 && options.betas[1] == 0) /* which the library would take for the default */
        lehr_refuse_setting(section, "optimizer.betas are both 0; make one of them larger, if only by 1e-30");
    if (lehr_no_other_keys(section))
        plan->options.optimizer = make(plan->options.model, lr, weight_decay, &options);
}

static void sgd(lehr_run_plan *plan, lehr_setting *section) { make_sgd(plan, section, lehr_sgd); }
static void adam(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adam, 0, 0.999); }
static void adamw(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adamw, 0.01, 0.999); }
static void decoupled_sgdw(lehr_run_plan *plan, lehr_setting *section) { make_sgd(plan, section, lehr_decoupled_sgdw); }

static void decoupled_adamw(lehr_run_plan *plan, lehr_setting *section) {
    make_adam(plan, section, lehr_decoupled_adamw, 1e-5, 0.95);
}

static const lehr_kind optimizers[] = {
    {"sgd", sgd},
    {"adam", adam},
    {"adamw", adamw},
    {"decoupled_sgdw", decoupled_sgdw},
    {"decoupled_adamw", decoupled_adamw},
};

/* Groups. */

static void read_setting(lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting, lehr_setting *section,
                         const char *key) {
    const double inherited = lehr_get_setting(optimizer, group, setting);
    if (!isnan(inherited))
        lehr_set_setting(optimizer, group, setting, lehr_get_number(section, key, inherited, 0, INFINITY));
}

static void read_betas(lehr_optimizer *optimizer, int group, lehr_setting *section) {
    double betas[] = {lehr_get_setting(optimizer, group, LEHR_MOMENTUM),
                      lehr_get_setting(optimizer, group, LEHR_BETA2)};
    lehr_get_numbers(section, "betas", betas, 2, 0, 1);
    lehr_set_setting(optimizer, group, LEHR_MOMENTUM, betas[0]);
    lehr_set_setting(optimizer, group, LEHR_BETA2, betas[1]);
}

static void add_group(lehr_optimizer *optimizer, lehr_setting *section) {
    lehr_require_key(section, "match", "'*.bias'");
    const lehr_texts patterns = lehr_get_texts(section, "match");
    const int group = lehr_add_group_by_name(optimizer, patterns.at, patterns.count);
    if (group < 0)
        return;
    read_setting(optimizer, group, LEHR_LR, section, "lr");
    read_setting(optimizer, group, LEHR_WEIGHT_DECAY, section, "weight_decay");
    read_setting(optimizer, group, LEHR_EPS, section, "eps");
    if (isnan(lehr_get_setting(optimizer, group, LEHR_BETA2)))
        read_setting(optimizer, group, LEHR_MOMENTUM, section, "momentum");
    else
        read_betas(optimizer, group, section);
    if (!isnan(lehr_get_setting(optimizer, group, LEHR_INITIAL_LR)))
        lehr_set_setting(optimizer, group, LEHR_INITIAL_LR, lehr_get_setting(optimizer, group, LEHR_LR));
    lehr_no_other_keys(section);
}

void lehr_build_optimizer(lehr_run_plan *plan, lehr_setting *section) {
    const lehr_setting *groups = lehr_get_section(section, "groups");
    lehr_build_kind(plan, section, LEHR_CHOICES(optimizers));
    if (!groups)
        return;
    if (groups->text)
        lehr_refuse_setting(groups, "optimizer.groups is \"%.200s\"; use a list, such as [{match: '*.bias', lr: 0.1}]",
                            groups->text);
    LEHR_EACH (group, groups->children)
        add_group(plan->options.optimizer, *group);
    lehr_set_exchange(plan->options.optimizer, &plan->exchange);
}

/* Schedules. */

static void add_schedule(lehr_run_plan *plan, lehr_setting *section, lehr_scheduler_options options) {
    options.t_warmup = options.kind == LEHR_SCHEDULE_ONE_CYCLE ? lehr_get_period(section, "t_warmup")
                                                               : lehr_get_time(section, "t_warmup", (lehr_time){0});
    if (lehr_no_other_keys(section))
        lehr_add_callback(plan, lehr_scheduler(plan->context, &options));
}

static void constant(lehr_run_plan *plan, lehr_setting *section) {
    add_schedule(plan, section, (lehr_scheduler_options){.kind = LEHR_SCHEDULE_CONSTANT});
}

static void step(lehr_run_plan *plan, lehr_setting *section) {
    lehr_scheduler_options options = {LEHR_SCHEDULE_STEP, .step_size = lehr_get_period(section, "step_size")};
    options.milestones = lehr_get_times(section, "milestones", &options.milestone_count);
    options.gamma = lehr_get_number(section, "gamma", 0.1, 1e-30, INFINITY);
    add_schedule(plan, section, options);
}

static void decay(lehr_run_plan *plan, lehr_setting *section, lehr_scheduler_kind kind) {
    lehr_scheduler_options options = {kind, .t_max = lehr_get_period(section, "t_max")};
    options.alpha_f = lehr_get_number(section, "alpha_f", 0, 0, INFINITY);
    add_schedule(plan, section, options);
}

static void linear(lehr_run_plan *plan, lehr_setting *section) { decay(plan, section, LEHR_SCHEDULE_LINEAR); }
static void cosine(lehr_run_plan *plan, lehr_setting *section) { decay(plan, section, LEHR_SCHEDULE_COSINE); }

static void one_cycle(lehr_run_plan *plan, lehr_setting *section) {
    lehr_scheduler_options options = {LEHR_SCHEDULE_ONE_CYCLE, .t_max = lehr_get_period(section, "t_max")};
    options.div_factor = lehr_get_number(section, "div_factor", 25, 1e-30, INFINITY);
    options.final_div_factor = lehr_get_number(section, "final_div_factor", 1e4, 1e-30, INFINITY);
    options.base_momentum = lehr_get_number(section, "base_momentum", 0.85, 0, 1);
    options.max_momentum = lehr_get_number(section, "max_momentum", 0.95, 0, 1);
    if (!lehr_get_flag(section, "cycle_momentum", true))
        options.base_momentum = options.max_momentum = 0;
    add_schedule(plan, section, options);
}

static const lehr_kind schedules[] = {
    {"constant", constant}, {"step", step}, {"linear", linear}, {"cosine", cosine}, {"one_cycle", one_cycle},
};

void lehr_build_schedule(lehr_run_plan *plan, lehr_setting *section) {
    lehr_build_kind(plan, section, LEHR_CHOICES(schedules));
}
