/* What all optimizers share. An optimizer of a new kind is one lehr_update_rule and a function that checks its options.
 */
#ifndef LEHR_OPTIM_OPTIMIZER_H
#define LEHR_OPTIM_OPTIMIZER_H

#include <lehr/dist.h>
#include <lehr/optim.h>

#include "base/map.h"
#include "ir/link.h"

enum { LEHR_SETTING_COUNT = LEHR_INITIAL_LR + 1 };

/* By lehr_optimizer_setting. A setting that the rule does not have is NaN. */
typedef struct {
    double at[LEHR_SETTING_COUNT];
} lehr_settings;

/* A parameter's state: the count of its updates, and two arrays of its own shape. */
enum { LEHR_STEP_COUNT, LEHR_FIRST_MOMENT, LEHR_SECOND_MOMENT, LEHR_STATE_COUNT };

/* What a rule sees of one parameter, or of this rank's piece of it, in one step. */
typedef struct {
    lehr_settings settings;                 /* to choose what to record; a number from here would be compiled in */
    lehr_value numbers[LEHR_SETTING_COUNT]; /* the same settings, as inputs of the step */
    lehr_value weight, grad;
    /* The rule replaces the weight and the moments. The count includes this update. */
    lehr_value state[LEHR_STATE_COUNT];
} lehr_update;

typedef struct {
    const char *name;
    const char *state_names[LEHR_STATE_COUNT];
    bool (*keeps)(const lehr_settings *settings, int state); /* whether it needs that state; NULL: it needs all */
    void (*update)(lehr_graph *g, lehr_update *update);
} lehr_update_rule;

/* Checks the settings, and enrols each distinct parameter of the model. `has` is a bit for each setting of the rule. */
lehr_optimizer *lehr_optimizer_create(lehr_module *model, const lehr_update_rule *rule, unsigned has,
                                      const lehr_settings *settings);

/* The weight decay of the decoupled rules. */
void lehr_decay_decoupled(lehr_graph *g, lehr_update *update);

/* The rest is for the optimizer's own files. */

typedef struct {
    const char *name;
    bool is_named; /* the name has been taken again after any surgery on the model */
    lehr_tensor *weight;
    int group;
    lehr_tensor *state[LEHR_STATE_COUNT];
    lehr_tensor *accumulated; /* the gradients of microbatches */
    int bucket;               /* a sharded weight is in none */
    int64_t offset;           /* in the bucket */
    lehr_range piece;         /* its elements that lie in this rank's shard of the bucket */
} lehr_trained;

/* Parameters whose gradients lie end to end, and travel together. */
typedef struct {
    LEHR_LIST(int) members;
    lehr_dtype dtype;
    int64_t count, shard; /* in elements */
} lehr_bucket;

typedef struct {
    lehr_tensor *setting[LEHR_SETTING_COUNT]; /* f64 scalars, or NULL */
} lehr_group;

struct lehr_optimizer {
    lehr_context *context;
    lehr_module *model;
    const lehr_update_rule *rule;
    LEHR_LIST(lehr_trained) parameters;
    lehr_map numbers; /* of the parameters, by tensor */
    LEHR_LIST(lehr_group) groups;
    lehr_tensor *max_norm, *max_value, *norm; /* f64 scalars */
    lehr_tensor *pending;                     /* the tally of the microbatches so far; see minimize.c */

    lehr_exchange_options exchange;
    bool is_planned, has_sharded_weights;
    LEHR_LIST(lehr_bucket) buckets; /* in the order that they start; none unless it exchanges */
};

/* Whether its steps have transfers. With rank_invariant a single rank makes them too, so as to run the same kernels. */
static inline bool lehr_exchanges(const lehr_optimizer *optimizer) {
    return lehr_rank_count(optimizer->context) > 1 || optimizer->exchange.rank_invariant;
}

/* Whether this rank updates, and keeps the state of, only its pieces. */
static inline bool lehr_splits_state(const lehr_optimizer *optimizer) {
    return lehr_exchanges(optimizer) && !optimizer->exchange.whole_state;
}

/* Whether lehr_accumulate is collective. The buckets must be planned. */
bool lehr_exchanges_each_microbatch(const lehr_optimizer *optimizer);
/* With rank_invariant: records the update from the microbatches so far, and gives their mean loss in f64. */
lehr_value lehr_update_from_accumulated(lehr_graph *g, lehr_optimizer *optimizer);

/* NULL for a tensor that is not one of the optimizer's. lehr_find_trained then sets an error that names `call`. */
lehr_trained *lehr_trained_of(lehr_optimizer *optimizer, const lehr_tensor *weight);
lehr_trained *lehr_find_trained(lehr_optimizer *optimizer, const char *call, const lehr_tensor *weight);
lehr_settings lehr_settings_of(const lehr_optimizer *optimizer, const lehr_trained *p);
/* A tensor of zeros whose axes never become dynamic unless they are marked. */
lehr_tensor *lehr_state_tensor(lehr_context *context, lehr_dtype dtype, lehr_ints shape);
/* Zeros for the elements of the parameter that this rank updates. The buckets must be planned. */
lehr_tensor *lehr_state_of_piece(const lehr_optimizer *optimizer, const lehr_trained *p);
/* lehr_visit_optimizer_state with the tensors as this rank holds them, which may be sharded. It is not collective. */
bool lehr_visit_local_state(lehr_optimizer *optimizer, lehr_state_visitor *visit, void *user);
/* Creates the state tensors that the parameter's settings need, if it lacks them. The buckets must be planned. */
bool lehr_ensure_state(lehr_optimizer *optimizer, lehr_trained *p);
/* Assigns the parameters to buckets. Only the first call does anything. */
bool lehr_plan_buckets(lehr_optimizer *optimizer);

#endif
