/* RMSprop, as torch.optim defines it. */
#include "optim/rule.h"

enum { VELOCITY = LEHR_EXTRA_STATE };

static bool keeps(const lehr_settings *settings, int state) {
    if (state == LEHR_FIRST_MOMENT)
        return lehr_is_on(settings, LEHR_CENTERED);
    return state != VELOCITY || settings->at[LEHR_MOMENTUM] != 0;
}

static void update(lehr_graph *g, lehr_update *u) {
    const lehr_value alpha = u->numbers[LEHR_ALPHA];
    const lehr_value eps = lehr_positive_eps(g, u->numbers[LEHR_EPS], lehr_dtype_of(g, u->weight));
    lehr_value *mean = &u->state[LEHR_FIRST_MOMENT], *mean_square = &u->state[LEHR_SECOND_MOMENT];
    lehr_value *velocity = &u->state[VELOCITY];
    lehr_decay_in_gradient(g, u);
    lehr_value square = *mean_square = lehr_moving_average(g, *mean_square, lehr_mul(g, u->grad, u->grad), alpha);
    if (lehr_has_value(*mean)) {
        *mean = lehr_moving_average(g, *mean, u->grad, alpha);
        /* Rounding can take the variance of a steady gradient below 0, where PyTorch gives NaN. */
        square = lehr_relu(g, lehr_sub(g, square, lehr_mul(g, *mean, *mean)));
    }
    lehr_value direction = lehr_div(g, u->grad, lehr_add(g, lehr_sqrt(g, square), eps));
    if (lehr_has_value(*velocity))
        direction = *velocity = lehr_add(g, lehr_mul(g, *velocity, u->numbers[LEHR_MOMENTUM]), direction);
    u->weight = lehr_sub(g, u->weight, lehr_mul(g, direction, u->numbers[LEHR_LR]));
}

const lehr_update_rule lehr_rmsprop_rule = {
    .name = "rmsprop",
    .has = LEHR_HAS(LEHR_LR) | LEHR_HAS(LEHR_WEIGHT_DECAY) | LEHR_HAS(LEHR_MOMENTUM) | LEHR_HAS(LEHR_EPS) |
           LEHR_HAS(LEHR_ALPHA) | LEHR_HAS(LEHR_CENTERED) | LEHR_HAS(LEHR_MAXIMIZE),
    .state_names = {"step", "grad_avg", "square_avg", "momentum_buffer"},
    .keeps = keeps,
    .update = update,
    .may_divide_by_eps = true,
};

lehr_optimizer *lehr_rmsprop(lehr_module *model, double lr, const lehr_rmsprop_options *options) {
    const lehr_rmsprop_options o = options ? *options : (lehr_rmsprop_options){0};
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = o.weight_decay,
                                     [LEHR_MOMENTUM] = o.momentum,
                                     [LEHR_EPS] = o.eps != 0 ? o.eps : 1e-8,
                                     [LEHR_ALPHA] = o.alpha != 0 ? o.alpha : 0.99,
                                     [LEHR_CENTERED] = o.centered,
                                     [LEHR_MAXIMIZE] = o.maximize}};
    return lehr_optimizer_create(model, &lehr_rmsprop_rule, &settings);
}
