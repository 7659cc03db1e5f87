/* The optimizers and the schedules that a recipe can name. */
#include <float.h>
#include <math.h>

#include "optim/optimizer.h"
#include "recipe/catalog.h"

/* Groups. */

/* With `is_shared`, the section serves groups of several rules, whose defaults differ. The resolved recipe then shows
 * none of those. */
static void read_group_number(lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting,
                              lehr_setting *section, const char *key, bool is_shared) {
    const double inherited = lehr_get_setting(optimizer, group, setting), high = setting == LEHR_ALPHA ? 1 : INFINITY;
    const double number = isnan(inherited) ? NAN : lehr_get_number(section, key, is_shared ? NAN : inherited, 0, high);
    if (!isnan(number))
        lehr_set_setting(optimizer, group, setting, number);
}

static void read_betas(lehr_optimizer *optimizer, int group, lehr_setting *section) {
    double betas[] = {lehr_get_setting(optimizer, group, LEHR_MOMENTUM),
                      lehr_get_setting(optimizer, group, LEHR_BETA2)};
    lehr_get_numbers(section, "betas", betas, 2, 0, 1);
    lehr_set_setting(optimizer, group, LEHR_MOMENTUM, betas[0]);
    lehr_set_setting(optimizer, group, LEHR_BETA2, betas[1]);
}

static void read_group(lehr_optimizer *optimizer, int group, lehr_setting *section, bool is_shared) {
    read_group_number(optimizer, group, LEHR_LR, section, "lr", is_shared);
    read_group_number(optimizer, group, LEHR_WEIGHT_DECAY, section, "weight_decay", is_shared);
    read_group_number(optimizer, group, LEHR_EPS, section, "eps", is_shared);
    read_group_number(optimizer, group, LEHR_ALPHA, section, "alpha", is_shared);
    read_group_number(optimizer, group, LEHR_LR_DECAY, section, "lr_decay", is_shared);
    if (isnan(lehr_get_setting(optimizer, group, LEHR_BETA2)))
        read_group_number(optimizer, group, LEHR_MOMENTUM, section, "momentum", is_shared);
    else
        read_betas(optimizer, group, section);
    if (!isnan(lehr_get_setting(optimizer, group, LEHR_INITIAL_LR)))
        lehr_set_setting(optimizer, group, LEHR_INITIAL_LR, lehr_get_setting(optimizer, group, LEHR_LR));
    const double maximize = lehr_get_setting(optimizer, 0, LEHR_MAXIMIZE);
    if (!isnan(maximize))
        lehr_set_setting(optimizer, group, LEHR_MAXIMIZE, lehr_get_flag(section, "maximize", maximize != 0));
}

static void add_group(lehr_optimizer *optimizer, lehr_setting *section) {
    lehr_require_key(section, "match", "'*.bias'");
    const lehr_texts patterns = lehr_get_texts(section, "match");
    const int first = lehr_add_groups_by_name(optimizer, patterns.at, patterns.count);
    if (first < 0)
        return;
    const int end = lehr_group_count(optimizer);
    for (int group = first; group < end; group++)
        read_group(optimizer, group, section, end - first > 1);
    lehr_no_other_keys(section);
}

/* Optimizers. */

/* The library would take 0 for the default. */
static double get_eps(lehr_setting *section, double fallback) {
    return lehr_get_number(section, "eps", fallback, 1e-30, INFINITY);
}

/* With its defaults, this is Composer's default optimizer. */
static void make_sgd(lehr_run_plan *plan, lehr_setting *section, bool is_decoupled) {
    const double lr = lehr_get_number(section, "lr", 0.1, 0, INFINITY);
    lehr_sgd_options options = {0};
    options.momentum = lehr_get_number(section, "momentum", 0, 0, INFINITY);
    options.dampening = lehr_get_number(section, "dampening", 0, 0, 1);
    options.weight_decay = lehr_get_number(section, "weight_decay", 0, 0, INFINITY);
    options.nesterov = lehr_get_flag(section, "nesterov", false);
    options.maximize = !is_decoupled && lehr_get_flag(section, "maximize", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = (is_decoupled ? lehr_decoupled_sgdw : lehr_sgd)(plan->options.model, lr, &options);
}

typedef lehr_optimizer *adam_maker(lehr_module *model, double lr, double weight_decay,
                                   const lehr_adam_options *options);

static void make_adam(lehr_run_plan *plan, lehr_setting *section, adam_maker *make, double default_decay,
                      double default_beta2) {
    const double lr = lehr_get_number(section, "lr", 1e-3, 0, INFINITY);
    const double weight_decay = lehr_get_number(section, "weight_decay", default_decay, 0, INFINITY);
    lehr_adam_options options = {{0.9, default_beta2}, get_eps(section, 1e-8)};
    lehr_get_numbers(section, "betas", options.betas, 2, 0, 1);
    if (options.betas[0] == 0 && options.betas[1] == 0) /* which the library would take for the default */
        lehr_refuse_setting(section, "optimizer.betas are both 0; make one of them larger, if only by 1e-30");
    options.amsgrad = lehr_get_flag(section, "amsgrad", false);
    options.maximize = make != lehr_decoupled_adamw && lehr_get_flag(section, "maximize", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = make(plan->options.model, lr, weight_decay, &options);
}

static void sgd(lehr_run_plan *plan, lehr_setting *section) { make_sgd(plan, section, false); }
static void adam(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adam, 0, 0.999); }
static void adamw(lehr_run_plan *plan, lehr_setting *section) { make_adam(plan, section, lehr_adamw, 0.01, 0.999); }
static void decoupled_sgdw(lehr_run_plan *plan, lehr_setting *section) { make_sgd(plan, section, true); }

static void decoupled_adamw(lehr_run_plan *plan, lehr_setting *section) {
    make_adam(plan, section, lehr_decoupled_adamw, 1e-5, 0.95);
}

static void rmsprop(lehr_run_plan *plan, lehr_setting *section) {
    const double lr = lehr_get_number(section, "lr", 0.01, 0, INFINITY);
    lehr_rmsprop_options options = {lehr_get_number(section, "alpha", 0.99, 0, 1)};
    options.eps = get_eps(section, 1e-8);
    options.weight_decay = lehr_get_number(section, "weight_decay", 0, 0, INFINITY);
    options.momentum = lehr_get_number(section, "momentum", 0, 0, INFINITY);
    options.centered = lehr_get_flag(section, "centered", false);
    options.maximize = lehr_get_flag(section, "maximize", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = lehr_rmsprop(plan->options.model, lr, &options);
    lehr_set_setting(plan->options.optimizer, 0, LEHR_ALPHA, options.alpha); /* which may be 0 */
}

static void adagrad(lehr_run_plan *plan, lehr_setting *section) {
    const double lr = lehr_get_number(section, "lr", 0.01, 0, INFINITY);
    lehr_adagrad_options options = {lehr_get_number(section, "lr_decay", 0, 0, INFINITY)};
    options.weight_decay = lehr_get_number(section, "weight_decay", 0, 0, INFINITY);
    options.initial_accumulator_value = lehr_get_number(section, "initial_accumulator_value", 0, 0, FLT_MAX);
    options.eps = get_eps(section, 1e-10);
    options.maximize = lehr_get_flag(section, "maximize", false);
    if (lehr_no_other_keys(section))
        plan->options.optimizer = lehr_adagrad(plan->options.model, lr, &options);
}

static lehr_muon_options get_muon_options(lehr_setting *section) {
    static const char *const adjustments[] = {[LEHR_ADJUST_ORIGINAL] = "original",
                                              [LEHR_ADJUST_MATCH_RMS_ADAMW] = "match_rms_adamw",
                                              [LEHR_ADJUST_SPECTRAL_UNCLAMPED] = "spectral_unclamped"};
    lehr_muon_options o = lehr_muon_defaults;
    o.momentum = lehr_get_number(section, "momentum", o.momentum, 0, 1);
    o.no_nesterov = !lehr_get_flag(section, "nesterov", true);
    lehr_get_numbers(section, "ns_coefficients", o.ns_coefficients, LEHR_LENGTH(o.ns_coefficients), -100, 100);
    if (o.ns_coefficients[0] == 0 && o.ns_coefficients[1] == 0 && o.ns_coefficients[2] == 0)
        lehr_refuse_setting(section, "optimizer.ns_coefficients are all 0, so nothing would train; leave them out");
    o.eps = get_eps(section, o.eps);
    o.ns_steps = (int)lehr_get_integer(section, "ns_steps", o.ns_steps, 1, LEHR_MAX_NS_STEPS);
    const char *const *adjustment = (const char *const *)lehr_get_choice(
        section, "adjust_lr_fn",
        (lehr_choices){(const void *)adjustments, sizeof *adjustments, LEHR_LENGTH(adjustments)});
    o.adjust_lr_fn = (lehr_adjust_lr_fn)(adjustment - adjustments);
    const lehr_texts match = lehr_get_texts(section, "match");
    o.match = match.at;
    o.match_count = match.count;
    return o;
}

static void muon(lehr_run_plan *plan, lehr_setting *section) {
    const double lr = lehr_get_number(section, "lr", 1e-3, 0, INFINITY);
    const double weight_decay = lehr_get_number(section, "weight_decay", 0.1, 0, INFINITY);
    const lehr_muon_options options = get_muon_options(section);
    lehr_setting *of_adamw = lehr_get_section(section, "adamw");
    if (!lehr_no_other_keys(section))
        return;
    lehr_optimizer *optimizer = plan->options.optimizer = lehr_muon(plan->options.model, lr, weight_decay, &options);
    lehr_set_setting(optimizer, 0, LEHR_MOMENTUM, options.momentum); /* which may be 0 */
    if (lehr_group_count(optimizer) > 1)
        read_group(optimizer, 1, of_adamw, false);
    else if (optimizer && of_adamw->children.count > 0)
        lehr_refuse_setting(of_adamw, "optimizer.adamw has nothing to train, as Muon has all parameters; leave it out");
    lehr_no_other_keys(of_adamw);
}

static const lehr_kind optimizers[] = {
    {"sgd", sgd},
    {"adam", adam},
    {"adamw", adamw},
    {"decoupled_sgdw", decoupled_sgdw},
    {"decoupled_adamw", decoupled_adamw},
    {"rmsprop", rmsprop},
    {"adagrad", adagrad},
    {"muon", muon},
};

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
    else if (plan->options.optimizer && isnan(lehr_get_setting(plan->options.optimizer, 0, LEHR_MOMENTUM)))
        lehr_refuse_setting(
            section, "one_cycle cycles the momentum, and this optimizer has none; set scheduler.cycle_momentum=false");
    add_schedule(plan, section, options);
}

static const lehr_kind schedules[] = {
    {"constant", constant}, {"step", step}, {"linear", linear}, {"cosine", cosine}, {"one_cycle", one_cycle},
};

void lehr_build_schedule(lehr_run_plan *plan, lehr_setting *section) {
    lehr_build_kind(plan, section, LEHR_CHOICES(schedules));
}
