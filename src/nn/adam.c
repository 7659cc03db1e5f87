/* Adam and AdamW, as torch.optim defines them. */
#include "nn/module.h"
#include "nn/optimizer.h"

enum { BETA1 = LEHR_SETTING_OWN, BETA2, EPS, WEIGHT_DECAY };
enum { MEAN, MEAN_SQUARE, STEPS };

static void adam_create_state(lehr_context *context, const lehr_settings *settings, const lehr_tensor *weight,
                              lehr_tensor **state) {
    (void)settings;
    state[MEAN] = lehr_tensor_create(context, lehr_tensor_dtype(weight), lehr_tensor_shape(weight));
    state[MEAN_SQUARE] = lehr_tensor_create(context, lehr_tensor_dtype(weight), lehr_tensor_shape(weight));
    state[STEPS] = lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR);
}

static lehr_value one_minus(lehr_graph *g, lehr_value x) { return lehr_sub(g, lehr_constant(g, 1), x); }

/* Moves a running average toward `sample`. */
static lehr_value average(lehr_graph *g, lehr_tensor *running, lehr_value sample, lehr_value beta) {
    const lehr_value kept = lehr_mul(g, lehr_input(g, running), beta);
    const lehr_value moved = lehr_add(g, kept, lehr_mul(g, sample, one_minus(g, beta)));
    lehr_assign(g, running, moved);
    return moved;
}

/* The bias corrections are f64 scalars, which leaves one root and one division for each element. */
static lehr_value descend(lehr_graph *g, const lehr_update *u, lehr_value weight, lehr_value grad) {
    const lehr_value so_far = lehr_input(g, u->state[STEPS]);
    const lehr_value steps = lehr_add(g, so_far, lehr_integer(g, 1));
    lehr_assign(g, u->state[STEPS], steps);
    const lehr_value t = lehr_cast(g, steps, LEHR_F64);
    const lehr_dtype dtype = lehr_dtype_of(g, weight);
    const lehr_value first_correction = one_minus(g, lehr_pow(g, u->numbers[BETA1], t));
    const lehr_value step_size = lehr_cast(g, lehr_div(g, u->numbers[LEHR_SETTING_LR], first_correction), dtype);
    const lehr_value unbias = lehr_cast(g, lehr_rsqrt(g, one_minus(g, lehr_pow(g, u->numbers[BETA2], t))), dtype);

    const lehr_value mean = average(g, u->state[MEAN], grad, u->numbers[BETA1]);
    const lehr_value mean_square = average(g, u->state[MEAN_SQUARE], lehr_mul(g, grad, grad), u->numbers[BETA2]);
    const lehr_value scale = lehr_add(g, lehr_mul(g, lehr_sqrt(g, mean_square), unbias), u->numbers[EPS]);
    return lehr_sub(g, weight, lehr_div(g, lehr_mul(g, mean, step_size), scale));
}

static lehr_value adam_update(lehr_graph *g, const lehr_update *u) {
    if (u->settings->at[WEIGHT_DECAY] == 0)
        return descend(g, u, u->weight, u->grad);
    return descend(g, u, u->weight, lehr_add(g, u->grad, lehr_mul(g, u->weight, u->numbers[WEIGHT_DECAY])));
}

static lehr_value adamw_update(lehr_graph *g, const lehr_update *u) {
    const lehr_value kept = one_minus(g, lehr_mul(g, u->numbers[LEHR_SETTING_LR], u->numbers[WEIGHT_DECAY]));
    return descend(g, u, lehr_mul(g, u->weight, kept), u->grad);
}

static const lehr_update_rule adam_rule = {"adam", adam_create_state, adam_update};
static const lehr_update_rule adamw_rule = {"adamw", adam_create_state, adamw_update};

static bool check_settings(lehr_context *context, const char *call, const double *at) {
    if (!(at[BETA1] >= 0 && at[BETA1] < 1 && at[BETA2] >= 0 && at[BETA2] < 1))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "%s: the betas are %g and %g; use numbers from 0 to below 1, such as 0.9 and 0.999", call,
                         at[BETA1], at[BETA2]);
    return lehr_check_setting(context, call, "eps", at[EPS]) &&
           lehr_check_setting(context, call, "weight_decay", at[WEIGHT_DECAY]);
}

static lehr_optimizer *create(lehr_module *model, const lehr_update_rule *rule, double lr, double weight_decay,
                              const lehr_adam_options *options) {
    const lehr_adam_options o = options ? *options : (lehr_adam_options){0};
    const bool has_betas = o.betas[0] != 0 || o.betas[1] != 0;
    const lehr_settings settings = {{[LEHR_SETTING_LR] = lr,
                                     [BETA1] = has_betas ? o.betas[0] : 0.9,
                                     [BETA2] = has_betas ? o.betas[1] : 0.999,
                                     [EPS] = o.eps != 0 ? o.eps : 1e-8,
                                     [WEIGHT_DECAY] = weight_decay}};
    if (!model || !check_settings(model->context, rule->name, settings.at))
        return NULL;
    return lehr_optimizer_create(model, rule, &settings);
}

lehr_optimizer *lehr_adam(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &adam_rule, lr, weight_decay, options);
}

lehr_optimizer *lehr_adamw(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options) {
    return create(model, &adamw_rule, lr, weight_decay, options);
}
