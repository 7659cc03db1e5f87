/* The model of the stored run. It has weights and buffers. */
#include <lehr/lehr.h>

lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {
    lehr_module *layers[5];
    layers[0] = lehr_nn_conv2d(context, 3, 2, 3, 3, false, NULL);
    layers[1] = lehr_nn_batch_norm(context, 2, NULL);
    layers[2] = lehr_nn_flatten(context);
    layers[3] = lehr_nn_dropout(context, 0.25);
    layers[4] = lehr_nn_linear(context, 8, recipe->classes, true);
    return lehr_nn_sequential(context, layers, 5);
}
