/* An optimizer's parameters, groups and state. The rules that it applies are in rule.h. */
#ifndef LEHR_OPTIM_OPTIMIZER_H
#define LEHR_OPTIM_OPTIMIZER_H

#include <lehr/dist.h>

#include "base/map.h"
#include "ir/link.h"
#include "optim/rule.h"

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
    const lehr_update_rule *rule;
    lehr_tensor *setting[LEHR_SETTING_COUNT]; /* f64 scalars, or NULL */
} lehr_group;

struct lehr_optimizer {
    lehr_context *context;
    lehr_module *model;
    LEHR_LIST(lehr_trained) parameters;
    lehr_map numbers; /* of the parameters, by tensor */
    LEHR_LIST(lehr_group) groups;
    lehr_tensor *max_norm, *max_value, *norm; /* f64 scalars */
    lehr_tensor *pending;                     /* the tally of the microbatches so far; see minimize.c */

    lehr_exchange_options exchange;
    bool is_planned, has_sharded_weights;
    LEHR_LIST(lehr_bucket) buckets; /* in the order that they start; none unless it exchanges */
};

static inline const lehr_update_rule *lehr_rule_for(const lehr_optimizer *optimizer, const lehr_trained *p) {
    return optimizer->groups.at[p->group].rule;
}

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

/* Adds a group that has no parameters yet, and gives its number, or -1. */
int lehr_create_group(lehr_optimizer *optimizer, const lehr_update_rule *rule, const lehr_settings *settings);
/* Marks, in an array with an element for each parameter, those with a name that one of the shell patterns matches. A
 * pattern that matches none is an error. */
bool lehr_mark_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count, bool *marks);
/* lehr_add_group_by_name with one new group for each rule among the parameters. Gives the number of the first. */
int lehr_add_groups_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count);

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
/* Gives all state that exists the values that it started with. */
void lehr_reset_optimizer_state(lehr_optimizer *optimizer);
/* Assigns the parameters to buckets. Only the first call does anything. */
bool lehr_plan_buckets(lehr_optimizer *optimizer);

#endif
