/* A gradient that the caller records, in place of the one that lehr would derive. The PyTorch front end uses it. */
#ifndef LEHR_OPS_CUSTOM_GRADIENT_H
#define LEHR_OPS_CUSTOM_GRADIENT_H

#include <lehr/ops.h>

/* The value of `seed`, through which gradients flow to `inputs` alone. `gradients[i]` is a formula for the gradient of
 * `inputs[i]`, in which `seed` stands for the gradient of the result. So `seed` must be a new value, such as
 * lehr_detach gives, that nothing else reads. A formula is computed only if its gradient is needed. */
lehr_value lehr_custom_gradient(lehr_graph *g, lehr_value seed, const lehr_value *inputs, const lehr_value *gradients,
                                int count);

#endif
