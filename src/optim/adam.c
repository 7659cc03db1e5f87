/* Adam and AdamW, as torch.optim defines them, and Composer's decoupled form. */
#include "nn/module.h"
#include "optim/optimizer.h"

static lehr_value one_minus(lehr_graph *g, lehr_value x) { return lehr_sub(g, lehr_constant(g, 1), x); }

/* Moves a running average toward `sample`. */
static lehr_value average(lehr_graph *g, lehr_value *running, lehr_value sample, lehr_value beta) {
    const lehr_value kept = lehr_mul(g, *running, beta);
    return *running = lehr_add(g, kept, lehr_mul(g, sample, one_minus(g, beta)));
}

/* With no eps, a gradient of 0 would give 0 / 0, and one whose square underflows would give infinity. The floor is
 * about the root of the smallest number, so it changes no other step. */
static lehr_value positive_eps(lehr_graph *g, lehr_value eps, lehr_dtype dtype) {
    return lehr_maximum(g, lehr_cast(g, eps, dtype), lehr_constant(g, dtype == LEHR_F64 ? 0x1p-537 : 0x1p-75));
}

/* The bias corrections are f64 scalars, which leaves one root and one division for each element. */
static void descend(lehr_graph *g, lehr_update *u) {
    const lehr_value beta1 = u->numbers[LEHR_MOMENTUM], beta2 = u->numbers[LEHR_BETA2];
    const lehr_value t = lehr_cast(g, u->state[LEHR_STEP_COUNT], LEHR_F64);
    const lehr_dtype dtype = lehr_dtype_of(g, u->weight);
    const lehr_value first_correction = one_minus(g, lehr_pow(g, beta1, t));
    const lehr_value step_size = lehr_cast(g, lehr_div(g, u->numbers[LEHR_LR], first_correction), dtype);
    const lehr_value unbias = lehr_cast(g, lehr_rsqrt(g, one_minus(g, lehr_pow(g, beta2, t))), dtype);
    const lehr_value eps = positive_eps(g, u->numbers[LEHR_EPS], dtype);

    const lehr_value mean = average(g, &u->state[LEHR_FIRST_MOMENT], u->grad, beta1);
    const lehr_value mean_square = average(g, &u->state[LEHR_SECOND_MOMENT], lehr_mul(g, u->grad, u->grad), beta2);
    const lehr_value scale = lehr_add(g, lehr_mul(g, lehr_sqrt(g, mean_square), unbias), eps);
    u->weight = lehr_sub(g, u->weight, lehr_div(g, lehr_mul(g, mean, step_size), scale));
}

static void adam_update(lehr_graph *g, lehr_update *u) {
    if (u->settings.at[LEHR_WEIGHT_DECAY] != 0)
        u->grad = lehr_add(g, u->grad, lehr_mul(g, u->weight, u->numbers[LEHR_WEIGHT_DECAY]));
    descend(g, u);
}

static void adamw_update(lehr_graph *g, lehr_update *u) {
    u->weight = lehr_mul(g, u->weight, one_minus(g, lehr_mul(g, u->numbers[LEHR_LR], u->numbers[LEHR_WEIGHT_DECAY])));
    descend(g, u);
}

static void decoupled_update(lehr_graph *g, lehr_update *u) {
    lehr_decay_decoupled(g, u);
    descend(g, u);
}

static const lehr_update_rule adam_rule = {"adam", {"step", "exp_avg", "exp_avg_sq"}, .update = adam_update};
static const lehr_update_rule adamw_rule = {"adamw", {"step", "exp_avg", "exp_avg_sq"}, .update = adamw_update};
static const lehr_update_rule decoupled_rule = {
    "decoupled_adamw", {"step", "exp_avg", "exp_avg_sq"}, .update = decoupled_update};

static lehr_optimizer *create(lehr_module *model, const lehr_update_rule *rule, double lr, double weight_decay,
                              const lehr_adam_options *options) {
    const lehr_adam_options o = options ? *options : (lehr_adam_options){0};
    const bool has_betas = o.betas[0] != 0 || o.betas[1] != 0, is_decoupled = rule == &decoupled_rule;
    const double default_beta2 = is_decoupled ? 0.95 : 0.999;
    const lehr_settings settings = {{[LEHR_LR] = lr,
                                     [LEHR_WEIGHT_DECAY] = weight_decay,
                                     [LEHR_MOMENTUM] = has_betas ? o.betas[0] : 0.9,
                                     [LEHR_BETA2] = has_betas ? o.betas[1] : default_beta2,
                                     [LEHR_EPS] = o.eps != 0 ? o.eps : 1e-8,
                                     [LEHR_INITIAL_LR] = lr}};
    const unsigned lacks = 1U << LEHR_DAMPENING | (unsigned)!is_decoupled << LEHR_INITIAL_LR;
    return model ? lehr_optimizer_create(model, rule, ~lacks, &settings) : NULL;
}

lehr_optimizer *lehr_adam(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &adam_rule, lr, weight_decay, options);
}

lehr_optimizer *lehr_adamw(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &adamw_rule, lr, weight_decay, options);
}

lehr_optimizer *lehr_decoupled_adamw(lehr_module *model, double lr, double weight_decay,
                                     const lehr_adam_options *options) {
    return create(model, &decoupled_rule, lr, weight_decay, options);
}
