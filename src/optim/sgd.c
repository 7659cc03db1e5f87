/* Stochastic gradient descent, as torch.optim.SGD defines it, and Composer's decoupled form. */
#include <math.h>

#include "nn/module.h"
#include "optim/optimizer.h"

static bool sgd_keeps(const lehr_settings *settings, int state) {
    return settings->at[LEHR_MOMENTUM] != 0 &&
           (state == LEHR_FIRST_MOMENT || (state == LEHR_STEP_COUNT && settings->at[LEHR_DAMPENING] != 0));
}

/* A parameter's first gradient is not damped. */
static lehr_value damp(lehr_graph *g, const lehr_update *u, lehr_value grad) {
    if (!lehr_has_value(u->state[LEHR_STEP_COUNT]))
        return grad;
    const lehr_value undamped = lehr_sub(g, lehr_constant(g, 1), u->numbers[LEHR_DAMPENING]);
    const lehr_value damped = lehr_mul(g, grad, undamped);
    return lehr_where(g, lehr_gt(g, u->state[LEHR_STEP_COUNT], lehr_integer(g, 1)), damped, grad);
}

static void descend(lehr_graph *g, lehr_update *u, bool nesterov) {
    lehr_value direction = u->grad, *velocity = &u->state[LEHR_FIRST_MOMENT];
    if (!isnan(u->settings.at[LEHR_INITIAL_LR]))
        lehr_decay_decoupled(g, u);
    else if (u->settings.at[LEHR_WEIGHT_DECAY] != 0)
        direction = lehr_add(g, direction, lehr_mul(g, u->weight, u->numbers[LEHR_WEIGHT_DECAY]));
    if (lehr_has_value(*velocity)) {
        const lehr_value kept = lehr_mul(g, *velocity, u->numbers[LEHR_MOMENTUM]);
        *velocity = lehr_add(g, kept, damp(g, u, direction));
        direction = nesterov ? lehr_add(g, direction, lehr_mul(g, *velocity, u->numbers[LEHR_MOMENTUM])) : *velocity;
    }
    u->weight = lehr_sub(g, u->weight, lehr_mul(g, direction, u->numbers[LEHR_LR]));
}

static void sgd_update(lehr_graph *g, lehr_update *u) { descend(g, u, false); }
static void nesterov_update(lehr_graph *g, lehr_update *u) { descend(g, u, true); }

static const lehr_update_rule sgd_rule = {"sgd", {"step", "momentum_buffer"}, sgd_keeps, sgd_update};
static const lehr_update_rule nesterov_rule = {"sgd", {"step", "momentum_buffer"}, sgd_keeps, nesterov_update};

static lehr_optimizer *create(lehr_module *model, double lr, const lehr_sgd_options *options, bool is_decoupled) {
    const lehr_sgd_options o = options ? *options : (lehr_sgd_options){0};
    if (!model)
        return NULL;
    if (o.nesterov && (o.momentum == 0 || o.dampening != 0))
        lehr_fail(model->context, LEHR_ERROR_ARGUMENT,
                  "sgd: nesterov is on with momentum %g and dampening %g; give it a momentum and no dampening",
                  o.momentum, o.dampening);
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = o.weight_decay,
                                     [LEHR_MOMENTUM] = o.momentum,
                                     [LEHR_DAMPENING] = o.dampening,
                                     [LEHR_INITIAL_LR] = lr}};
    const unsigned has = 1U << LEHR_LR | 1U << LEHR_WEIGHT_DECAY | 1U << LEHR_MOMENTUM | 1U << LEHR_DAMPENING |
                         (unsigned)is_decoupled << LEHR_INITIAL_LR;
    return lehr_optimizer_create(model, o.nesterov ? &nesterov_rule : &sgd_rule, has, &settings);
}

lehr_optimizer *lehr_sgd(lehr_module *model, double lr, const lehr_sgd_options *options) {
    return create(model, lr, options, false);
}

lehr_optimizer *lehr_decoupled_sgdw(lehr_module *model, double lr, const lehr_sgd_options *options) {
    return create(model, lr, options, true);
}
