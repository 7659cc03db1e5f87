/* Adagrad, as torch.optim defines it. */
#include "optim/rule.h"

static void update(lehr_graph *g, lehr_update *u) {
    const lehr_dtype dtype = lehr_dtype_of(g, u->weight);
    const lehr_value t = lehr_cast(g, u->state[LEHR_STEP_COUNT], LEHR_F64), one = lehr_constant(g, 1);
    const lehr_value slowdown = lehr_add(g, one, lehr_mul(g, lehr_sub(g, t, one), u->numbers[LEHR_LR_DECAY]));
    const lehr_value rate = lehr_cast(g, lehr_div(g, u->numbers[LEHR_LR], slowdown), dtype);
    const lehr_value eps = lehr_positive_eps(g, u->numbers[LEHR_EPS], dtype);

    lehr_decay_in_gradient(g, u);
    /* The gate bounds one square, but not the sum of all steps' squares. So that stops at the end of its range. */
    const lehr_value largest = lehr_constant(g, dtype == LEHR_F64 ? 0x1p1023 : 0x1p127);
    lehr_value *sum = &u->state[LEHR_SECOND_MOMENT];
    *sum = lehr_minimum(g, lehr_add(g, *sum, lehr_mul(g, u->grad, u->grad)), largest);
    const lehr_value direction = lehr_div(g, u->grad, lehr_add(g, lehr_sqrt(g, *sum), eps));
    u->weight = lehr_sub(g, u->weight, lehr_mul(g, direction, rate));
}

const lehr_update_rule lehr_adagrad_rule = {
    .name = "adagrad",
    .has = LEHR_HAS(LEHR_LR) | LEHR_HAS(LEHR_WEIGHT_DECAY) | LEHR_HAS(LEHR_EPS) | LEHR_HAS(LEHR_LR_DECAY) |
           LEHR_HAS(LEHR_INITIAL_ACCUMULATOR_VALUE) | LEHR_HAS(LEHR_MAXIMIZE),
    .state_names = {"step", [LEHR_SECOND_MOMENT] = "sum"},
    .update = update,
};

lehr_optimizer *lehr_adagrad(lehr_module *model, double lr, const lehr_adagrad_options *options) {
    const lehr_adagrad_options o = options ? *options : (lehr_adagrad_options){0};
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = o.weight_decay,
                                     [LEHR_EPS] = o.eps != 0 ? o.eps : 1e-10,
                                     [LEHR_LR_DECAY] = o.lr_decay,
                                     [LEHR_INITIAL_ACCUMULATOR_VALUE] = o.initial_accumulator_value,
                                     [LEHR_MAXIMIZE] = o.maximize}};
    return lehr_optimizer_create(model, &lehr_adagrad_rule, &settings);
}
