/* An optimizer's parameters, groups and settings. */
#include "optim/optimizer.h"

#include <math.h>

#include "nn/module.h"
#include "runtime/context.h"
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

static bool check_setting(lehr_context *context, const char *call, unsigned has, lehr_optimizer_setting setting,
                          double value) {
    static const char *const names[] = {[LEHR_LR] = "lr",
                                        [LEHR_WEIGHT_DECAY] = "weight_decay",
                                        [LEHR_MOMENTUM] = "momentum",
                                        [LEHR_DAMPENING] = "dampening",
                                        [LEHR_BETA2] = "the second of the betas",
                                        [LEHR_EPS] = "eps",
                                        [LEHR_INITIAL_LR] = "the initial lr"};
    if (has >> LEHR_BETA2 & 1U && (setting == LEHR_MOMENTUM || setting == LEHR_BETA2) && !(value >= 0 && value < 1))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "%s: one of the betas is %g; use numbers from 0 to below 1, such as 0.9 and 0.999", call,
                         value);
    return (isfinite(value) && value >= lowest_setting) ||
           lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a finite number that is not negative", call,
                     names[setting], value);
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

lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, unsigned has,
                                      const lehr_settings *settings) {
    lehr_context *context = model->context;
    lehr_group first = {0};
    for (lehr_optimizer_setting s = 0; (int)s < LEHR_SETTING_COUNT; s++)
        if (has >> s & 1U && check_setting(context, rule->name, has, s, settings->at[s]))
            first.setting[s] = new_number(context, settings->at[s]);
    lehr_optimizer *optimizer = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_optimizer, 1);
    if (!optimizer)
        return NULL;
    *optimizer = (lehr_optimizer){.context = context,
                                  .model = model,
                                  .rule = rule,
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

int lehr_add_group(lehr_optimizer *optimizer, lehr_tensor *const *parameters, int count) {
    if (!optimizer)
        return -1;
    lehr_context *context = optimizer->context;
    for (int i = 0; i < count; i++)
        lehr_find_trained(optimizer, "add_group", parameters ? parameters[i] : NULL);
    lehr_group group = optimizer->groups.at[0];
    for (int s = 0; s < LEHR_SETTING_COUNT; s++)
        if (group.setting[s])
            group.setting[s] = new_number(context, lehr_tensor_get(group.setting[s], 0));
    if (lehr_failed(context) || !LEHR_PUSH(&context->arena, optimizer->groups, group))
        return -1;
    for (int i = 0; parameters && i < count; i++)
        lehr_find_trained(optimizer, "add_group", parameters[i])->group = optimizer->groups.count - 1;
    return optimizer->groups.count - 1;
}

static lehr_tensor *find_setting(const lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting) {
    const bool exists =
        optimizer && group >= 0 && group < optimizer->groups.count && (unsigned)setting < LEHR_SETTING_COUNT;
    return exists ? optimizer->groups.at[group].setting[setting] : NULL;
}

double lehr_get_setting(const lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting) {
    return lehr_tensor_get(find_setting(optimizer, group, setting), 0);
}

lehr_settings lehr_settings_of(const lehr_optimizer *optimizer, const lehr_trained *p) {
    lehr_settings settings;
    for (lehr_optimizer_setting s = 0; (int)s < LEHR_SETTING_COUNT; s++)
        settings.at[s] = lehr_get_setting(optimizer, p->group, s);
    return settings;
}

void lehr_set_setting(lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting, double value) {
    if (!optimizer)
        return;
    lehr_tensor *number = find_setting(optimizer, group, setting);
    const unsigned has = find_setting(optimizer, 0, LEHR_BETA2) ? 1U << LEHR_BETA2 : 0;
    if (!number)
        lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                  "set_setting: %s has no setting %d in a group %d; use one of its own, in a group from 0 to %d",
                  optimizer->rule->name, (int)setting, group, optimizer->groups.count - 1);
    else if (check_setting(optimizer->context, setting == LEHR_LR ? "set_lr" : "set_setting", has, setting, value))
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
