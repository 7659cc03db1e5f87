/* The model of the stored run. It includes a neighbour. */
#include <lehr/lehr.h>

#include "sizes.h"

lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {
    lehr_module *layers[2];
    layers[0] = lehr_nn_flatten(context);
    layers[1] = lehr_nn_linear(context, PIXELS, recipe->classes, true);
    return lehr_nn_sequential(context, layers, 2);
}
