/* Ready-made models, with PyTorch's parameter names. Part of liblehr_train. */
#ifndef LEHR_MODELS_H
#define LEHR_MODELS_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Composer's starter network: two convolutions and two linear layers, from [N, 1, H, W] to [N, classes]. */
lehr_module *lehr_mnist_model(lehr_context *context, int64_t classes);

#ifdef __cplusplus
}
#endif
#endif
