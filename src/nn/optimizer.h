/* What all optimizers share. An optimizer of a new kind is one lehr_update_rule and a function that checks its options.
 */
#ifndef LEHR_NN_OPTIMIZER_H
#define LEHR_NN_OPTIMIZER_H

#include <lehr/optim.h>

enum { LEHR_MAX_SETTINGS = 6, LEHR_MAX_STATES = 3 };

/* Every rule's first setting. The rule numbers its others from LEHR_SETTING_OWN. */
enum { LEHR_SETTING_LR, LEHR_SETTING_OWN };

typedef struct {
    double at[LEHR_MAX_SETTINGS];
} lehr_settings;

/* What a rule sees of one parameter in one step. */
typedef struct {
    const lehr_settings *settings; /* to choose what to record; a number taken from here would be compiled in */
    const lehr_value *numbers;     /* the same settings, as inputs of the step */
    lehr_tensor *const *state;
    lehr_value weight, grad;
} lehr_update;

typedef struct {
    const char *name;
    /* Makes what the rule remembers about one parameter, in up to LEHR_MAX_STATES tensors. */
    void (*create_state)(lehr_context *context, const lehr_settings *settings, const lehr_tensor *weight,
                         lehr_tensor **state);
    /* Assigns the new state, and gives the new weight. */
    lehr_value (*update)(lehr_graph *g, const lehr_update *update);
} lehr_update_rule;

/* Checks the learning rate, and enrols each distinct parameter of the model. */
lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, const lehr_settings *settings);

/* Leaves an error pending unless the setting is finite and not negative. */
bool lehr_check_setting(lehr_context *context, const char *call, const char *name, double value);

#endif
