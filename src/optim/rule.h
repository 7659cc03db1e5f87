/* Update rules. An optimizer of a new kind is one lehr_update_rule, and a function that turns its options into
 * settings. Groups, clipping, `maximize`, the gate, 16-bit weights, ranks and checkpoints are common to all. */
#ifndef LEHR_OPTIM_RULE_H
#define LEHR_OPTIM_RULE_H

#include <lehr/optim.h>

enum {
    LEHR_NUMBER_COUNT = LEHR_LR_DECAY + 1, /* the first settings, which are inputs of the step */
    LEHR_SETTING_COUNT = LEHR_MAXIMIZE + 1,
    LEHR_MAX_NS_STEPS = 99, /* as in PyTorch */
};

/* By lehr_optimizer_setting. A setting that the rule does not have is NaN. */
typedef struct {
    double at[LEHR_SETTING_COUNT];
} lehr_settings;

/* A parameter's state: the count of its updates, and up to three arrays of its own shape. Only a rule that squares
 * gradients has a second moment. */
enum { LEHR_STEP_COUNT, LEHR_FIRST_MOMENT, LEHR_SECOND_MOMENT, LEHR_EXTRA_STATE, LEHR_STATE_COUNT };

/* What a rule sees of one parameter in one step. */
typedef struct {
    lehr_settings settings;                /* to choose what to record; a number from here is compiled in */
    lehr_value numbers[LEHR_NUMBER_COUNT]; /* the same settings, as inputs of the step */
    lehr_value weight, grad;
    /* The rule replaces the weight and the arrays of state. The count includes this update. */
    lehr_value state[LEHR_STATE_COUNT];
    lehr_ints shape; /* of the whole parameter */
    int64_t shard;   /* unless 0, the arrays are this rank's flat piece, and this is the length of a full shard */
} lehr_update;

typedef struct {
    const char *name;
    unsigned has;                                            /* LEHR_HAS of each of its settings */
    const char *state_names[LEHR_STATE_COUNT];               /* PyTorch's */
    bool (*keeps)(const lehr_settings *settings, int state); /* whether it needs that state; NULL: all that it names */
    void (*update)(lehr_graph *g, lehr_update *update);
    /* Of a rule that makes transfers between ranks: records just those, on a rank that has no piece of the parameter.
     */
    void (*join_transfers)(lehr_graph *g, const lehr_update *update);
    bool may_divide_by_eps; /* its denominator may be as small as eps, however large the gradient is */
} lehr_update_rule;

#define LEHR_HAS(setting) (1U << (setting))

extern const lehr_update_rule lehr_sgd_rule, lehr_decoupled_sgdw_rule, lehr_adam_rule, lehr_adamw_rule,
    lehr_decoupled_adamw_rule, lehr_rmsprop_rule, lehr_adagrad_rule, lehr_muon_rule;
extern const lehr_muon_options lehr_muon_defaults;

static inline bool lehr_rule_has(const lehr_update_rule *rule, lehr_optimizer_setting setting) {
    return (rule->has & LEHR_HAS(setting)) != 0;
}

static inline bool lehr_rule_keeps(const lehr_update_rule *rule, const lehr_settings *settings, int state) {
    return rule->state_names[state] && (!rule->keeps || rule->keeps(settings, state));
}

static inline bool lehr_is_on(const lehr_settings *settings, lehr_optimizer_setting flag) {
    return settings->at[flag] == 1;
}

/* Checks the settings, and enrols each distinct parameter of the model. Settings that the rule lacks must be 0. */
lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, const lehr_settings *settings);

/* Those of one of the three forms of Adam, with the defaults filled in. */
lehr_settings lehr_adam_settings(const lehr_update_rule *rule, double lr, double weight_decay,
                                 const lehr_adam_options *options);

/* rule.c: the terms that several rules share. */

/* 1 - x, which for a setting is a number too, and so takes the dtype of what it meets. */
lehr_value lehr_complement(lehr_graph *g, lehr_value x);
/* running * beta + sample * (1 - beta) */
lehr_value lehr_moving_average(lehr_graph *g, lehr_value running, lehr_value sample, lehr_value beta);
/* eps in `dtype`, and never 0. */
lehr_value lehr_positive_eps(lehr_graph *g, lehr_value eps, lehr_dtype dtype);

/* Weight decay as an L2 penalty, which is added to the gradient. */
void lehr_decay_in_gradient(lehr_graph *g, lehr_update *update);
/* AdamW's: the weight loses lr * weight_decay of itself. */
void lehr_decay_by_rate(lehr_graph *g, lehr_update *update);
/* Composer's: it loses lr / initial_lr * weight_decay of itself. */
void lehr_decay_by_schedule(lehr_graph *g, lehr_update *update);

#endif
