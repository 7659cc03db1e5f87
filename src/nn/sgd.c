/* Stochastic gradient descent, as torch.optim.SGD defines it. */
#include "nn/module.h"
#include "nn/optimizer.h"

enum { MOMENTUM = LEHR_SETTING_OWN, UNDAMPED /* 1 - dampening */, WEIGHT_DECAY, NESTEROV };
enum { VELOCITY, STARTED };

static void sgd_create_state(lehr_context *context, const lehr_settings *settings, const lehr_tensor *weight,
                             lehr_tensor **state) {
    if (settings->at[MOMENTUM] == 0)
        return;
    state[VELOCITY] = lehr_tensor_create(context, lehr_tensor_dtype(weight), lehr_tensor_shape(weight));
    if (settings->at[UNDAMPED] != 1)
        state[STARTED] = lehr_tensor_create(context, LEHR_BOOL, LEHR_SCALAR);
}

/* A parameter's first gradient is not damped. */
static lehr_value damp(lehr_graph *g, const lehr_update *u, lehr_value grad) {
    if (!u->state[STARTED])
        return grad;
    const lehr_value started = lehr_input(g, u->state[STARTED]);
    lehr_assign(g, u->state[STARTED], lehr_full(g, (lehr_shape){0}, 1, LEHR_BOOL));
    return lehr_where(g, started, lehr_mul(g, grad, u->numbers[UNDAMPED]), grad);
}

static lehr_value add_momentum(lehr_graph *g, const lehr_update *u, lehr_value grad) {
    const lehr_value kept = lehr_mul(g, lehr_input(g, u->state[VELOCITY]), u->numbers[MOMENTUM]);
    const lehr_value velocity = lehr_add(g, kept, damp(g, u, grad));
    lehr_assign(g, u->state[VELOCITY], velocity);
    return u->settings->at[NESTEROV] != 0 ? lehr_add(g, grad, lehr_mul(g, velocity, u->numbers[MOMENTUM])) : velocity;
}

static lehr_value sgd_update(lehr_graph *g, const lehr_update *u) {
    lehr_value direction = u->grad;
    if (u->settings->at[WEIGHT_DECAY] != 0)
        direction = lehr_add(g, direction, lehr_mul(g, u->weight, u->numbers[WEIGHT_DECAY]));
    if (u->state[VELOCITY])
        direction = add_momentum(g, u, direction);
    return lehr_sub(g, u->weight, lehr_mul(g, direction, u->numbers[LEHR_SETTING_LR]));
}

static const lehr_update_rule sgd_rule = {"sgd", sgd_create_state, sgd_update};

static bool check_options(lehr_context *context, const lehr_sgd_options *o) {
    if (!lehr_check_setting(context, "sgd", "momentum", o->momentum) ||
        !lehr_check_setting(context, "sgd", "dampening", o->dampening) ||
        !lehr_check_setting(context, "sgd", "weight_decay", o->weight_decay))
        return false;
    if (o->nesterov && (o->momentum == 0 || o->dampening != 0))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "sgd: nesterov is on with momentum %g and dampening %g; give it a momentum and no dampening",
                         o->momentum, o->dampening);
    return true;
}

lehr_optimizer *lehr_sgd(lehr_module *model, double lr, const lehr_sgd_options *options) {
    const lehr_sgd_options o = options ? *options : (lehr_sgd_options){0};
    if (!model || !check_options(model->context, &o))
        return NULL;
    const lehr_settings settings = {{[LEHR_SETTING_LR] = lr,
                                     [MOMENTUM] = o.momentum,
                                     [UNDAMPED] = 1 - o.dampening,
                                     [WEIGHT_DECAY] = o.weight_decay,
                                     [NESTEROV] = o.nesterov}};
    return lehr_optimizer_create(model, &sgd_rule, &settings);
}
