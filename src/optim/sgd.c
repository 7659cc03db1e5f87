/* Stochastic gradient descent, as torch.optim.SGD defines it, and Composer's decoupled form. */
#include "nn/module.h"
#include "optim/rule.h"

static bool keeps(const lehr_settings *settings, int state) {
    return settings->at[LEHR_MOMENTUM] != 0 && (state != LEHR_STEP_COUNT || settings->at[LEHR_DAMPENING] != 0);
}

/* A parameter's first gradient is not damped. */
static lehr_value damped_grad(lehr_graph *g, const lehr_update *u) {
    if (!lehr_has_value(u->state[LEHR_STEP_COUNT]))
        return u->grad;
    const lehr_value damped = lehr_mul(g, u->grad, lehr_complement(g, u->numbers[LEHR_DAMPENING]));
    return lehr_where(g, lehr_gt(g, u->state[LEHR_STEP_COUNT], lehr_integer(g, 1)), damped, u->grad);
}

static void descend(lehr_graph *g, lehr_update *u) {
    lehr_value direction = u->grad, *velocity = &u->state[LEHR_FIRST_MOMENT];
    if (lehr_has_value(*velocity)) {
        const lehr_value kept = lehr_mul(g, *velocity, u->numbers[LEHR_MOMENTUM]);
        direction = *velocity = lehr_add(g, kept, damped_grad(g, u));
        if (lehr_is_on(&u->settings, LEHR_NESTEROV))
            direction = lehr_add(g, u->grad, lehr_mul(g, *velocity, u->numbers[LEHR_MOMENTUM]));
    }
    u->weight = lehr_sub(g, u->weight, lehr_mul(g, direction, u->numbers[LEHR_LR]));
}

static void sgd_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_in_gradient(g, u);
    descend(g, u);
}

static void decoupled_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_by_schedule(g, u);
    descend(g, u);
}

#define SGD_RULE(rule_name, own_setting, function)                                                                     \
    {                                                                                                                  \
        .name = (rule_name),                                                                                           \
        .has = LEHR_HAS(LEHR_LR) | LEHR_HAS(LEHR_WEIGHT_DECAY) | LEHR_HAS(LEHR_MOMENTUM) | LEHR_HAS(LEHR_DAMPENING) |  \
               LEHR_HAS(LEHR_NESTEROV) | LEHR_HAS(own_setting),                                                        \
        .state_names = {"step", "momentum_buffer"}, .keeps = keeps, .update = (function)                               \
    }

const lehr_update_rule lehr_sgd_rule = SGD_RULE("sgd", LEHR_MAXIMIZE, sgd_update);
const lehr_update_rule lehr_decoupled_sgdw_rule = SGD_RULE("decoupled_sgdw", LEHR_INITIAL_LR, decoupled_update);

static lehr_optimizer *create(lehr_module *model, const lehr_update_rule *rule, double lr,
                              const lehr_sgd_options *options) {
    const lehr_sgd_options o = options ? *options : (lehr_sgd_options){0};
    if (model && o.nesterov && (o.momentum == 0 || o.dampening != 0))
        lehr_fail(model->context, LEHR_ERROR_ARGUMENT,
                  "%s: nesterov is on with momentum %g and dampening %g; give it a momentum and no dampening",
                  rule->name, o.momentum, o.dampening);
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = o.weight_decay,
                                     [LEHR_MOMENTUM] = o.momentum,
                                     [LEHR_DAMPENING] = o.dampening,
                                     [LEHR_INITIAL_LR] = lehr_rule_has(rule, LEHR_INITIAL_LR) ? lr : 0,
                                     [LEHR_NESTEROV] = o.nesterov,
                                     [LEHR_MAXIMIZE] = o.maximize}};
    return lehr_optimizer_create(model, rule, &settings);
}

lehr_optimizer *lehr_sgd(lehr_module *model, double lr, const lehr_sgd_options *options) {
    return create(model, &lehr_sgd_rule, lr, options);
}

lehr_optimizer *lehr_decoupled_sgdw(lehr_module *model, double lr, const lehr_sgd_options *options) {
    return create(model, &lehr_decoupled_sgdw_rule, lr, options);
}
