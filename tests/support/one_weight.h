/* The smallest model and loss, for following an optimizer by hand. */
#ifndef LEHR_TESTS_ONE_WEIGHT_H
#define LEHR_TESTS_ONE_WEIGHT_H

#include "support/steps.h"

static inline lehr_module *holder(lehr_context *context, lehr_tensor *weight) {
    lehr_module *model = lehr_module_create(context, "Holder", NULL);
    lehr_add_parameter(model, "weight", weight);
    return model;
}

/* Its gradient is the cosine. */
static inline lehr_value sine_loss(lehr_graph *g, lehr_tensor *weight) {
    return lehr_sum(g, lehr_sin(g, lehr_input(g, weight)), LEHR_ALL_AXES, false);
}

#endif
