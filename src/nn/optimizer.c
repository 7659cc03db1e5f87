#include "nn/optimizer.h"

#include <math.h>

#include "nn/module.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

typedef struct {
    lehr_tensor *weight;
    lehr_tensor *state[LEHR_MAX_STATES];
    bool has_state;
} parameter;

struct lehr_optimizer {
    lehr_context *context;
    const lehr_update_rule *rule;
    lehr_settings settings;
    LEHR_LIST(parameter) parameters;
};

bool lehr_check_setting(lehr_context *context, const char *call, const char *name, double value) {
    return (isfinite(value) && value >= 0) ||
           lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %g; use a finite number that is not negative", call, name,
                     value);
}

typedef struct {
    lehr_optimizer *optimizer;
    lehr_map seen; /* a tied parameter has many names, but one state and one update */
} enrolment;

static bool enrol(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    if (!is_parameter)
        return true;
    enrolment *e = user;
    lehr_optimizer *optimizer = e->optimizer;
    void **seen = lehr_map_slot(&e->seen, (const void *)&tensor, sizeof(lehr_tensor *));
    if (!seen || *seen)
        return seen != NULL;
    *seen = tensor;
    const parameter entry = {.weight = tensor};
    return LEHR_PUSH(&optimizer->context->arena, optimizer->parameters, entry);
}

static bool enrol_all(lehr_optimizer *optimizer, lehr_module *model) {
    lehr_arena scratch = {.error = &optimizer->context->error};
    const bool finished = lehr_visit_state(model, enrol, &(enrolment){optimizer, {.arena = &scratch}});
    lehr_arena_release(&scratch);
    if (finished && optimizer->parameters.count == 0)
        return lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                         "%s: %s has no parameters; add its layers before making the optimizer", optimizer->rule->name,
                         model->kind);
    return finished;
}

lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, const lehr_settings *settings) {
    lehr_context *context = model->context;
    if (!lehr_check_setting(context, rule->name, "lr", settings->at[LEHR_SETTING_LR]))
        return NULL;
    lehr_optimizer *optimizer = LEHR_NEW(&context->arena, lehr_optimizer, 1);
    if (!optimizer)
        return NULL;
    *optimizer = (lehr_optimizer){.context = context, .rule = rule, .settings = *settings};
    return enrol_all(optimizer, model) ? optimizer : NULL;
}

double lehr_get_lr(const lehr_optimizer *optimizer) {
    return optimizer ? optimizer->settings.at[LEHR_SETTING_LR] : (double)NAN;
}

void lehr_set_lr(lehr_optimizer *optimizer, double lr) {
    if (optimizer && lehr_check_setting(optimizer->context, "set_lr", "lr", lr))
        optimizer->settings.at[LEHR_SETTING_LR] = lr;
}

static bool ensure_state(const lehr_optimizer *optimizer, parameter *p) {
    if (!p->has_state) {
        optimizer->rule->create_state(optimizer->context, &optimizer->settings, p->weight, p->state);
        for (int i = 0; i < LEHR_MAX_STATES; i++)
            if (p->state[i])
                p->state[i]->is_state = true;
        p->has_state = !lehr_failed(optimizer->context);
    }
    return p->has_state;
}

void lehr_minimize(lehr_graph *g, lehr_optimizer *optimizer, lehr_value loss) {
    if (!optimizer) {
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "minimize", "the optimizer is NULL; check the call that made it");
        return;
    }
    lehr_require(g, lehr_isfinite(g, loss), loss, "the loss is not finite",
                 "lower the learning rate, or look for NaN and infinity in the batch");
    lehr_value numbers[LEHR_MAX_SETTINGS];
    for (int i = 0; i < LEHR_MAX_SETTINGS; i++)
        numbers[i] = lehr_number(g, optimizer->settings.at[i]);
    LEHR_EACH (p, optimizer->parameters) {
        if (lehr_is_frozen(p->weight))
            continue;
        const lehr_value weight = lehr_input(g, p->weight);
        if (!lehr_stopped(g) && p->weight->recorded.input.node != weight.node &&
            lehr_has_grad(g, loss, p->weight->recorded.input))
            lehr_refuse(g, LEHR_ERROR_ARGUMENT, "minimize",
                        "a parameter was assigned after the loss had read it; assign it before the forward pass, or "
                        "after this call");
        if (!lehr_has_grad(g, loss, weight) || !ensure_state(optimizer, p))
            continue;
        const lehr_update update = {&optimizer->settings, numbers, p->state, weight, lehr_grad(g, loss, weight)};
        lehr_assign(g, p->weight, optimizer->rule->update(g, &update));
    }
}
