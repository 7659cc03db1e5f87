/* Layers that apply one op and have no parameters. */
#include "nn/module.h"

static lehr_value relu_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    (void)self;
    return lehr_relu(g, x);
}

lehr_module *lehr_nn_relu(lehr_context *context) { return lehr_layer_create(context, "ReLU", relu_forward, NULL, 0); }

static lehr_value flatten_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    (void)self;
    return lehr_flatten(g, x, 1, -1);
}

lehr_module *lehr_nn_flatten(lehr_context *context) {
    return lehr_layer_create(context, "Flatten", flatten_forward, NULL, 0);
}

static lehr_value max_pool2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_max_pool2d(g, x, self->config);
}

lehr_module *lehr_nn_max_pool2d(lehr_context *context, const lehr_pool2d_options *options) {
    return lehr_layer_create(context, "MaxPool2d", max_pool2d_forward, options, sizeof *options);
}

static lehr_value avg_pool2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_avg_pool2d(g, x, self->config);
}

lehr_module *lehr_nn_avg_pool2d(lehr_context *context, const lehr_pool2d_options *options) {
    return lehr_layer_create(context, "AvgPool2d", avg_pool2d_forward, options, sizeof *options);
}

static lehr_value adaptive_avg_pool2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const int64_t *size = self->config;
    return lehr_adaptive_avg_pool2d(g, x, size[0], size[1]);
}

lehr_module *lehr_nn_adaptive_avg_pool2d(lehr_context *context, int64_t height, int64_t width) {
    const int64_t size[] = {height, width};
    return lehr_layer_create(context, "AdaptiveAvgPool2d", adaptive_avg_pool2d_forward, size, sizeof size);
}
