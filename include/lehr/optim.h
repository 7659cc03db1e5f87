/* Optimizers. Their numbers are inputs of the step, so changing one compiles nothing. */
#ifndef LEHR_OPTIM_H
#define LEHR_OPTIM_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_optimizer lehr_optimizer;

typedef struct {
    double momentum, dampening, weight_decay;
    bool nesterov, maximize;
} lehr_sgd_options;

/* torch.optim.SGD over the parameters that the model has now. A tied parameter has one state and one update. */
lehr_optimizer *lehr_sgd(lehr_module *model, double lr, const lehr_sgd_options *options);

typedef struct {
    double betas[2]; /* default {0.9, 0.999}, taken if both are zero */
    double eps;      /* default 1e-8 */
    bool amsgrad, maximize;
} lehr_adam_options;

/* torch.optim.Adam and AdamW, likewise. PyTorch's default weight decay is 0 for the first and 0.01 for the second. */
lehr_optimizer *lehr_adam(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options);
lehr_optimizer *lehr_adamw(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options);

/* Composer's DecoupledSGDW and DecoupledAdamW. Before each update a weight loses the share weight_decay of itself,
 * times the rate over LEHR_INITIAL_LR; so the decay follows a schedule, but not the choice of the rate. The second's
 * default betas are {0.9, 0.95}. Neither has `maximize`. */
lehr_optimizer *lehr_decoupled_sgdw(lehr_module *model, double lr, const lehr_sgd_options *options);
lehr_optimizer *lehr_decoupled_adamw(lehr_module *model, double lr, double weight_decay,
                                     const lehr_adam_options *options);

typedef struct {
    double alpha; /* default 0.99 */
    double eps;   /* default 1e-8 */
    double weight_decay, momentum;
    bool centered, maximize;
} lehr_rmsprop_options;

/* torch.optim.RMSprop. */
lehr_optimizer *lehr_rmsprop(lehr_module *model, double lr, const lehr_rmsprop_options *options);

typedef struct {
    double lr_decay, weight_decay, initial_accumulator_value;
    double eps; /* default 1e-10 */
    bool maximize;
} lehr_adagrad_options;

/* torch.optim.Adagrad. */
lehr_optimizer *lehr_adagrad(lehr_module *model, double lr, const lehr_adagrad_options *options);

/* What Muon multiplies its rate by, for a matrix of A rows and B columns. */
typedef enum {
    LEHR_ADJUST_ORIGINAL,           /* sqrt(max(1, A / B)) */
    LEHR_ADJUST_MATCH_RMS_ADAMW,    /* 0.2 sqrt(max(A, B)) */
    LEHR_ADJUST_SPECTRAL_UNCLAMPED, /* sqrt(A / B) */
} lehr_adjust_lr_fn;

typedef struct {
    double momentum;           /* default 0.95 */
    double ns_coefficients[3]; /* default {3.4445, -4.775, 2.0315}, taken if all are zero */
    double eps;                /* default 1e-7 */
    int ns_steps;              /* default 5 */
    lehr_adjust_lr_fn adjust_lr_fn;
    bool no_nesterov;
    /* Shell patterns for the names of the matrices that Muon trains. By default it trains all 2-D parameters but
     * embeddings and the weight of the model's last layer. */
    const char *const *match;
    int match_count;
} lehr_muon_options;

/* torch.optim.Muon for the hidden matrices, in group 0, and AdamW for any other parameters, in group 1. AdamW starts
 * with the same weight decay, and with the same rate but at most 0.001; under LEHR_ADJUST_MATCH_RMS_ADAMW that limit
 * does not apply. PyTorch's default weight decay is 0.1. */
lehr_optimizer *lehr_muon(lehr_module *model, double lr, double weight_decay, const lehr_muon_options *options);

/* Parameter groups. Group 0 starts with all parameters. */

typedef enum {
    LEHR_LR,
    LEHR_WEIGHT_DECAY,
    LEHR_MOMENTUM, /* Adam's first beta too */
    LEHR_DAMPENING,
    LEHR_BETA2,
    LEHR_EPS,
    LEHR_INITIAL_LR, /* of the decoupled forms. Set it too when a group gets a rate of its own */
    LEHR_ALPHA,
    LEHR_LR_DECAY,
    /* The rest are read when a step is recorded, and are no inputs of it. */
    LEHR_INITIAL_ACCUMULATOR_VALUE, /* of state that does not exist yet */
    LEHR_NS_A,                      /* Muon's three ns_coefficients */
    LEHR_NS_B,
    LEHR_NS_C,
    LEHR_NS_STEPS,
    LEHR_ADJUST_LR_FN,
    LEHR_NESTEROV, /* this and those below are 0 or 1 */
    LEHR_AMSGRAD,
    LEHR_CENTERED,
    LEHR_MAXIMIZE,
} lehr_optimizer_setting;

/* Moves the parameters into a new group, which starts with the settings of group 0. Gives its number, or -1. With
 * Muon they must all be Muon's, or all be AdamW's and then start with the settings of group 1. */
int lehr_add_group(lehr_optimizer *optimizer, lehr_tensor *const *parameters, int count);
/* Likewise for the parameters with a name that one of the shell patterns matches, such as "*.bias" or "layer[12].*".
 * A pattern that matches none is an error. */
int lehr_add_group_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count);
int lehr_group_count(const lehr_optimizer *optimizer);
/* Among the step's inputs, only a weight decay, a momentum, a dampening or an initial rate that becomes 0, or leaves
 * it, makes another program; and a change between lehr_minimize and lehr_run ends the recording. A setting that the
 * group lacks reads as NaN. */
void lehr_set_setting(lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting, double value);
double lehr_get_setting(const lehr_optimizer *optimizer, int group, lehr_optimizer_setting setting);
/* Of group 0, and of all groups. */
double lehr_get_lr(const lehr_optimizer *optimizer);
void lehr_set_lr(lehr_optimizer *optimizer, double lr);

/* Steps. */

/* Records the backward pass, the exchange between ranks, and the update. A parameter that is frozen, or that no rank's
 * loss depends on, is left alone with its state. A loss, gradient or update that is not finite fails the step. Each
 * rank's loss has the weight 1. Collective: a step that one rank refuses fails on all, and changes nothing on any. */
void lehr_minimize(lehr_graph *g, lehr_optimizer *optimizer, lehr_value loss);

/* A loss or a metric of one batch, as two scalars. Its value is sum / weight, over any number of batches. */
typedef struct {
    lehr_value sum, weight;
} lehr_score;

/* lehr_minimize for the sums of all ranks and of all that they have accumulated, over the weights of the same. Gives
 * that quotient. A rank with no data passes a score of zeros. */
lehr_value lehr_minimize_score(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss);
/* Records the backward pass of a microbatch, and keeps its gradients for the next update. It exchanges nothing, so
 * ranks may have different numbers of microbatches; but with sharded parameters or rank_invariant it is collective. */
void lehr_accumulate(lehr_graph *g, lehr_optimizer *optimizer, lehr_score loss);
/* Forgets what has been accumulated, as each update does. */
void lehr_zero_grad(lehr_optimizer *optimizer);

/* Scales each update's gradients so that their joint 2-norm is at most `max_norm`, as clip_grad_norm_ does, and fails a
 * step in which it is not finite. INFINITY only measures it, and 0 turns it off. */
void lehr_clip_grad_norm(lehr_optimizer *optimizer, double max_norm);
/* Clamps each element of each gradient to [-limit, limit], after that. 0 turns it off. */
void lehr_clip_grad_value(lehr_optimizer *optimizer, double limit);
/* The norm in the latest update that measured it, before clipping; else NaN. */
double lehr_grad_norm(const lehr_optimizer *optimizer);

/* State. */

typedef struct {
    double bucket_cap_mb; /* how many MiB of gradients travel together; default a sixteenth, within 1 to 25 */
    bool whole_state;     /* each rank keeps all of the state and makes all of the update, and not only its share */
    /* The update has the same bits on any number of ranks, if the same microbatches are dealt out to them in turn: the
     * first to rank 0, the second to rank 1, and so on. Gradients then travel in every microbatch. */
    bool rank_invariant;
} lehr_exchange_options;

/* Call it before the first step. */
void lehr_set_exchange(lehr_optimizer *optimizer, const lehr_exchange_options *options);

/* What the optimizer remembers about a parameter, by PyTorch's name: an array such as "momentum_buffer" or "exp_avg",
 * or the i64 "step", which counts its updates (in SGD only with dampening, and not in Muon). It starts as zeros, but
 * for Adagrad's "sum". NULL, and no error, if it keeps none such. With several ranks it needs whole_state. */
lehr_tensor *lehr_optimizer_state(lehr_optimizer *optimizer, const lehr_tensor *parameter, const char *name);
/* Visits all of the state, whole on any number of ranks, under names such as "fc.weight.exp_avg". What the visitor
 * writes into a tensor is kept, so this both saves and loads. A tensor is valid during its visit. Collective, even for
 * a rank whose visitor has ended the walk. */
bool lehr_visit_optimizer_state(lehr_optimizer *optimizer, lehr_state_visitor *visit, void *user);

#ifdef __cplusplus
}
#endif
#endif
