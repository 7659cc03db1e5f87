#include "models/parts.h"

enum { CHANNELS = 32, POOLED = 4, HIDDEN = 32 };

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_relu(g, CALL(g, self, "conv1", x));
    x = CALL(g, self, "conv2", x);
    x = lehr_relu(g, CALL(g, self, "bn", x));
    x = lehr_flatten(g, lehr_adaptive_avg_pool2d(g, x, POOLED, POOLED), 1, -1);
    x = lehr_relu(g, CALL(g, self, "fc1", x));
    return CALL(g, self, "fc2", x);
}

lehr_module *lehr_mnist_model(lehr_context *context, int64_t classes) {
    lehr_module *model = lehr_module_create(context, "MnistModel", forward);
    lehr_add_module(model, "conv1", lehr_nn_conv2d(context, 1, 16, 3, 3, true, NULL));
    lehr_add_module(model, "conv2", lehr_nn_conv2d(context, 16, CHANNELS, 3, 3, true, NULL));
    lehr_add_module(model, "bn", lehr_nn_batch_norm(context, CHANNELS, NULL));
    lehr_add_module(model, "fc1", lehr_nn_linear(context, (int64_t)CHANNELS * POOLED * POOLED, HIDDEN, true));
    lehr_add_module(model, "fc2", lehr_nn_linear(context, HIDDEN, classes, true));
    return lehr_failed(context) ? NULL : model;
}
