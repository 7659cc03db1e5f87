/* Adam and AdamW, as torch.optim defines them, and Composer's decoupled form. */
#include "optim/rule.h"

enum { LARGEST_SECOND_MOMENT = LEHR_EXTRA_STATE };

static bool keeps(const lehr_settings *settings, int state) {
    return state != LARGEST_SECOND_MOMENT || lehr_is_on(settings, LEHR_AMSGRAD);
}

/* The bias corrections are f64 scalars, which leaves one root and one division for each element. */
static void descend(lehr_graph *g, lehr_update *u) {
    const lehr_value beta1 = u->numbers[LEHR_MOMENTUM], beta2 = u->numbers[LEHR_BETA2];
    const lehr_value t = lehr_cast(g, u->state[LEHR_STEP_COUNT], LEHR_F64);
    const lehr_dtype dtype = lehr_dtype_of(g, u->weight);
    const lehr_value first_correction = lehr_complement(g, lehr_pow(g, beta1, t));
    const lehr_value step_size = lehr_cast(g, lehr_div(g, u->numbers[LEHR_LR], first_correction), dtype);
    const lehr_value unbias = lehr_cast(g, lehr_rsqrt(g, lehr_complement(g, lehr_pow(g, beta2, t))), dtype);
    const lehr_value eps = lehr_positive_eps(g, u->numbers[LEHR_EPS], dtype);

    lehr_value *mean = &u->state[LEHR_FIRST_MOMENT], *mean_square = &u->state[LEHR_SECOND_MOMENT];
    *mean = lehr_moving_average(g, *mean, u->grad, beta1);
    *mean_square = lehr_moving_average(g, *mean_square, lehr_mul(g, u->grad, u->grad), beta2);
    lehr_value square = *mean_square, *largest = &u->state[LARGEST_SECOND_MOMENT];
    if (lehr_has_value(*largest))
        square = *largest = lehr_maximum(g, *largest, square);
    const lehr_value scale = lehr_add(g, lehr_mul(g, lehr_sqrt(g, square), unbias), eps);
    u->weight = lehr_sub(g, u->weight, lehr_div(g, lehr_mul(g, *mean, step_size), scale));
}

static void adam_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_in_gradient(g, u);
    descend(g, u);
}

static void adamw_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_by_rate(g, u);
    descend(g, u);
}

static void decoupled_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_by_schedule(g, u);
    descend(g, u);
}

#define ADAM_RULE(rule_name, own_setting, function)                                                                    \
    {                                                                                                                  \
        .name = (rule_name),                                                                                           \
        .has = LEHR_HAS(LEHR_LR) | LEHR_HAS(LEHR_WEIGHT_DECAY) | LEHR_HAS(LEHR_MOMENTUM) | LEHR_HAS(LEHR_BETA2) |      \
               LEHR_HAS(LEHR_EPS) | LEHR_HAS(LEHR_AMSGRAD) | LEHR_HAS(own_setting),                                    \
        .state_names = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}, .keeps = keeps, .update = (function)       \
    }

const lehr_update_rule lehr_adam_rule = ADAM_RULE("adam", LEHR_MAXIMIZE, adam_update);
const lehr_update_rule lehr_adamw_rule = ADAM_RULE("adamw", LEHR_MAXIMIZE, adamw_update);
const lehr_update_rule lehr_decoupled_adamw_rule = ADAM_RULE("decoupled_adamw", LEHR_INITIAL_LR, decoupled_update);

lehr_settings lehr_adam_settings(const lehr_update_rule *rule, double lr, double weight_decay,
                                 const lehr_adam_options *options) {
    const lehr_adam_options o = options ? *options : (lehr_adam_options){0};
    const bool has_betas = o.betas[0] != 0 || o.betas[1] != 0, is_decoupled = rule == &lehr_decoupled_adamw_rule;
    const double default_beta2 = is_decoupled ? 0.95 : 0.999;
    return (lehr_settings){{[LEHR_LR] = lr,
                            [LEHR_WEIGHT_DECAY] = weight_decay,
                            [LEHR_MOMENTUM] = has_betas ? o.betas[0] : 0.9,
                            [LEHR_BETA2] = has_betas ? o.betas[1] : default_beta2,
                            [LEHR_EPS] = o.eps != 0 ? o.eps : 1e-8,
                            [LEHR_INITIAL_LR] = is_decoupled ? lr : 0,
                            [LEHR_AMSGRAD] = o.amsgrad,
                            [LEHR_MAXIMIZE] = o.maximize}};
}

static lehr_optimizer *create(lehr_module *model, const lehr_update_rule *rule, double lr, double weight_decay,
                              const lehr_adam_options *options) {
    const lehr_settings settings = lehr_adam_settings(rule, lr, weight_decay, options);
    return lehr_optimizer_create(model, rule, &settings);
}

lehr_optimizer *lehr_adam(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &lehr_adam_rule, lr, weight_decay, options);
}

lehr_optimizer *lehr_adamw(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &lehr_adamw_rule, lr, weight_decay, options);
}

lehr_optimizer *lehr_decoupled_adamw(lehr_module *model, double lr, double weight_decay,
                                     const lehr_adam_options *options) {
    return create(model, &lehr_decoupled_adamw_rule, lr, weight_decay, options);
}
