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
    bool nesterov;
} lehr_sgd_options;

/* torch.optim.SGD over the parameters that the model has now. A tied parameter has one state and one update. */
lehr_optimizer *lehr_sgd(lehr_module *model, double lr, const lehr_sgd_options *options);

typedef struct {
    double betas[2]; /* default {0.9, 0.999}, taken if both are zero */
    double eps;      /* default 1e-8 */
} lehr_adam_options;

/* torch.optim.Adam and AdamW, likewise. PyTorch's default weight decay is 0 for the first and 0.01 for the second. */
lehr_optimizer *lehr_adam(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options);
lehr_optimizer *lehr_adamw(lehr_module *model, double lr, double weight_decay, const lehr_adam_options *options);

double lehr_get_lr(const lehr_optimizer *optimizer);
void lehr_set_lr(lehr_optimizer *optimizer, double lr);

/* Records the backward pass and the update. A parameter that is frozen, or that the loss does not depend on, is left
 * alone with its state, which it gets at its first update. A loss that is not finite fails the step. */
void lehr_minimize(lehr_graph *g, lehr_optimizer *optimizer, lehr_value loss);

#ifdef __cplusplus
}
#endif
#endif
