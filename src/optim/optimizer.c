/* An optimizer's parameters, groups and settings. */
#include "optim/optimizer.h"

#include <math.h>
#include <string.h>

#include "nn/module.h"
#include "runtime/context.h"
#include "runtime/front_end.h"
#include "runtime/tensor.h"

lehr_tensor *lehr_state_tensor(lehr_context *context, lehr_dtype dtype, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(context, dtype, shape);
    if (tensor)
        tensor->is_state = true;
    return tensor;
}

static lehr_tensor *new_number(lehr_context *context, double value) {
    lehr_tensor *number = lehr_state_tensor(context, LEHR_F64, LEHR_SCALAR);
    lehr_tensor_fill(number, value);
    return number;
}

/* A recording that has read the number chose its ops by the old value, so a change ends it. */
static void change_number(lehr_tensor *number, double value) {
    lehr_graph *g = &number->context->recording.graph;
    if (number->recorded.stamp == g->stamp && value != lehr_tensor_get(number, 0))
        g->stamp = 0;
    lehr_tensor_set(number, 0, value);
}

/* A schedule that ends at 0 may miss it by a rounding error. */
static const double lowest_setting = -1e-12;

typedef enum { NOT_NEGATIVE, ANY_SIGN, BETA, SHARE, WHOLE_NUMBER } setting_range;

static const struct {
    const char *name;
    setting_range range;
    int largest; /* of a whole number */
} known_settings[LEHR_SETTING_COUNT] = {
    [LEHR_LR] = {"lr"},
    [LEHR_WEIGHT_DECAY] = {"weight_decay"},
    [LEHR_MOMENTUM] = {"momentum"},
    [LEHR_DAMPENING] = {"dampening"},
    [LEHR_BETA2] = {"betas", BETA},
    [LEHR_EPS] = {"eps"},
    [LEHR_INITIAL_LR] = {"initial_lr"},
    [LEHR_ALPHA] = {"alpha", SHARE},
    [LEHR_LR_DECAY] = {"lr_decay"},
    [LEHR_INITIAL_ACCUMULATOR_VALUE] = {"initial_accumulator_value"},
    [LEHR_NS_A] = {"ns_coefficients[0]", ANY_SIGN},
    [LEHR_NS_B] = {"ns_coefficients[1]", ANY_SIGN},
    [LEHR_NS_C] = {"ns_coefficients[2]", ANY_SIGN},
    [LEHR_NS_STEPS] = {"ns_steps", WHOLE_NUMBER, LEHR_MAX_NS_STEPS},
    [LEHR_ADJUST_LR_FN] = {"adjust_lr_fn", WHOLE_NUMBER, LEHR_ADJUST_SPECTRAL_UNCLAMPED},
    [LEHR_NESTEROV] = {"nesterov", WHOLE_NUMBER, 1},
    [LEHR_AMSGRAD] = {"amsgrad", WHOLE_NUMBER, 1},
    [LEHR_CENTERED] = {"centered", WHOLE_NUMBER, 1},
    [LEHR_MAXIMIZE] = {"maximize", WHOLE_NUMBER, 1},
};

static bool check_setting(lehr_context *context, const char *call, const lehr_update_rule *rule,
                          lehr_optimizer_setting setting, double value) {
    const char *name = known_settings[setting].name;
    const int largest = known_settings[setting].largest;
    const bool is_first_beta = setting == LEHR_MOMENTUM && lehr_rule_has(rule, LEHR_BETA2);
    switch (is_first_beta ? BETA : known_settings[setting].range) {
    case NOT_NEGATIVE:
        return (isfinite(value) && value >= lowest_setting) ||
               lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a finite number that is not negative", call,
                         name, value);
    case ANY_SIGN:
        return isfinite(value) ||
               lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a finite number", call, name, value);
    case BETA:
        return (value >= 0 && value < 1) ||
               lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "%s: one of the betas is %g; use numbers from 0 to below 1, such as 0.9 and 0.999", call,
                         value);
    case SHARE:
        return (value >= 0 && value <= 1) ||
               lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a number from 0 to 1", call, name, value);
    case WHOLE_NUMBER:
        break;
    }
    return (value >= 0 && value <= largest && value == floor(value)) ||
           lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a whole number from 0 to %d", call, name, value,
                     largest);
}

static lehr_group new_group(lehr_context *context, const lehr_update_rule *rule, const lehr_settings *settings) {
    lehr_group group = {rule};
    for (lehr_optimizer_setting s = 0; (int)s < LEHR_SETTING_COUNT; s++) {
        const double value = settings->at[s];
        if (lehr_rule_has(rule, s) && check_setting(context, rule->name, rule, s, value))
            group.setting[s] = new_number(context, value);
        else if (!lehr_rule_has(rule, s) && value != 0 && !isnan(value))
            lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s has no %s; leave it out", rule->name, known_settings[s].name);
    }
    return group;
}

static void **number_of(lehr_optimizer *optimizer, const lehr_tensor *weight) {
    return lehr_map_slot(&optimizer->numbers, (const void *)&weight, sizeof(lehr_tensor *));
}

lehr_trained *lehr_trained_of(lehr_optimizer *optimizer, const lehr_tensor *weight) {
    void **number = number_of(optimizer, weight);
    return number && *number ? &optimizer->parameters.at[*(const int *)*number] : NULL;
}

lehr_trained *lehr_find_trained(lehr_optimizer *optimizer, const char *call, const lehr_tensor *weight) {
    lehr_trained *p = lehr_trained_of(optimizer, weight);
    if (p)
        return p;
    lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
              "%s: the tensor is none of the optimizer's parameters; pass one that the model had when it was made",
              call);
    return NULL;
}

/* A tied parameter has many names, but one state and one update. */
static bool enrol(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    if (!is_parameter)
        return true;
    lehr_optimizer *optimizer = user;
    lehr_arena *arena = &optimizer->context->arena;
    void **number = number_of(optimizer, tensor);
    if (!number || *number)
        return number != NULL;
    *number = lehr_arena_copy(arena, &optimizer->parameters.count, sizeof(int));
    return LEHR_PUSH(arena, optimizer->parameters, {lehr_arena_string(arena, name), .weight = tensor});
}

lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, const lehr_settings *settings) {
    if (!model)
        return NULL;
    lehr_context *context = model->context;
    const lehr_group first = new_group(context, rule, settings);
    lehr_optimizer *optimizer = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_optimizer, 1);
    if (!optimizer)
        return NULL;
    *optimizer = (lehr_optimizer){.context = context,
                                  .model = model,
                                  .numbers.arena = &context->arena,
                                  .max_norm = new_number(context, 0),
                                  .max_value = new_number(context, 0),
                                  .norm = new_number(context, NAN)};
    LEHR_PUSH(&context->arena, optimizer->groups, first);
    if (lehr_visit_state(model, enrol, optimizer) && optimizer->parameters.count == 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s has no parameters; add its layers before making the optimizer",
                  rule->name, model->kind);
    context->has_optimizer = context->has_optimizer || !lehr_failed(context);
    return lehr_failed(context) ? NULL : optimizer;
}

int lehr_group_count(const lehr_optimizer *optimizer) { return optimizer ? optimizer->groups.count : 0; }

static lehr_settings settings_of_group(const lehr_optimizer *optimizer, int group) {
    lehr_settings settings;
    for (lehr_optimizer_setting s = 0; (int)s < LEHR_SETTING_COUNT; s++)
        settings.at[s] = lehr_tensor_get(optimizer->groups.at[group].setting[s], 0);
    return settings;
}

lehr_settings lehr_settings_of(const lehr_optimizer *optimizer, const lehr_trained *p) {
    return settings_of_group(optimizer, p->group);
}

int lehr_create_group(lehr_optimizer *optimizer, const lehr_update_rule *rule, const lehr_settings *settings) {
    lehr_context *context = optimizer->context;
    const lehr_group group = new_group(context, rule, settings);
    if (lehr_failed(context) || !LEHR_PUSH(&context->arena, optimizer->groups, group))
        return -1;
    return optimizer->groups.count - 1;
}

/* The rule that all of the parameters have; group 0's if there are none. */
static const lehr_update_rule *common_rule(lehr_optimizer *optimizer, lehr_tensor *const *parameters, int count) {
    const lehr_trained *first = NULL;
    for (int i = 0; i < count; i++) {
        const lehr_trained *p = lehr_find_trained(optimizer, "add_group", parameters ? parameters[i] : NULL);
        first = first ? first : p;
        if (p && lehr_rule_for(optimizer, p) != lehr_rule_for(optimizer, first))
            lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                      "add_group: %s trains %s, but %s trains %s; add a group for each",
                      lehr_rule_for(optimizer, first)->name, first->name, lehr_rule_for(optimizer, p)->name, p->name);
    }
    return first ? lehr_rule_for(optimizer, first) : optimizer->groups.at[0].rule;
}

int lehr_add_group(lehr_optimizer *optimizer, lehr_tensor *const *parameters, int count) {
    if (!optimizer)
        return -1;
    const lehr_update_rule *rule = common_rule(optimizer, parameters, count);
    int source = 0;
    while (optimizer->groups.at[source].rule != rule)
        source++;
    const lehr_settings settings = settings_of_group(optimizer, source);
    const int group = lehr_create_group(optimizer, rule, &settings);
    for (int i = 0; group >= 0 && parameters && i < count; i++)
        lehr_trained_of(optimizer, parameters[i])->group = group;
    return group;
}

void lehr_set_group_rule(lehr_optimizer *optimizer, int group, const char *name) {
    static const lehr_update_rule *const rules[] = {
        &lehr_sgd_rule,     &lehr_decoupled_sgdw_rule, &lehr_adam_rule, &lehr_adamw_rule, &lehr_decoupled_adamw_rule,
        &lehr_rmsprop_rule, &lehr_adagrad_rule,        &lehr_muon_rule,
    };
    if (!optimizer)
        return;
    for (int i = 0; i < LEHR_LENGTH(rules); i++)
        if (strcmp(name, rules[i]->name) == 0 && group >= 0 && group < optimizer->groups.count) {
            optimizer->groups.at[group] = new_group(optimizer->context, rules[i], &(lehr_settings){0});
            return;
        }
    lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT, "set_group_rule: there is no rule %s, or no group %d", name,
              group);
}

static lehr_tensor *find_setting(const lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting) {
    const bool exists =
        optimizer && group >= 0 && group < optimizer->groups.count && (unsigned)setting < LEHR_SETTING_COUNT;
    return exists ? optimizer->groups.at[group].setting[setting] : NULL;
}

double lehr_get_setting(const lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting) {
    return lehr_tensor_get(find_setting(optimizer, group, setting), 0);
}

void lehr_set_setting(lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting, double value) {
    if (!optimizer)
        return;
    lehr_context *context = optimizer->context;
    lehr_tensor *number = find_setting(optimizer, group, setting);
    if (group < 0 || group >= optimizer->groups.count)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_setting: there is no group %d; use one from 0 to %d", group,
                  optimizer->groups.count - 1);
    else if (!number)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_setting: %s has no setting %s; use one of its own",
                  optimizer->groups.at[group].rule->name,
                  (unsigned)setting < LEHR_SETTING_COUNT ? known_settings[setting].name : "of that number");
    else if (check_setting(context, setting == LEHR_LR ? "set_lr" : "set_setting", optimizer->groups.at[group].rule,
                           setting, value))
        change_number(number, value);
}

double lehr_get_lr(const lehr_optimizer *optimizer) { return lehr_get_setting(optimizer, 0, LEHR_LR); }

void lehr_set_lr(lehr_optimizer *optimizer, double lr) {
    for (int group = 0; group < lehr_group_count(optimizer); group++)
        lehr_set_setting(optimizer, group, LEHR_LR, lr);
}

static void set_limit(lehr_tensor *number, const char *call, double limit) {
    if (limit >= 0)
        change_number(number, limit);
    else
        lehr_fail(number->context, LEHR_ERROR_ARGUMENT, "%s: the limit is %g; use a positive one, or 0 for none", call,
                  limit);
}

void lehr_clip_grad_norm(lehr_optimizer *optimizer, double max_norm) {
    if (optimizer)
        set_limit(optimizer->max_norm, "clip_grad_norm", max_norm);
}

void lehr_clip_grad_value(lehr_optimizer *optimizer, double limit) {
    if (optimizer)
        set_limit(optimizer->max_value, "clip_grad_value", limit);
}

double lehr_grad_norm(const lehr_optimizer *optimizer) {
    return lehr_tensor_get(optimizer ? optimizer->norm : NULL, 0);
}

void lehr_zero_grad(lehr_optimizer *optimizer) { lehr_tensor_fill(optimizer ? optimizer->pending : NULL, 0); }
