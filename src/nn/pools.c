/* The pooling layers. */
#include "base/integers.h"
#include "nn/module.h"

static lehr_value max_pool2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_max_pool2d(g, x, self->config);
}

lehr_module *lehr_nn_max_pool2d(lehr_context *context, const lehr_pool2d_options *options) {
    lehr_pool2d_options o = options ? *options : (lehr_pool2d_options){0};
    for (int i = 0; i < 2; i++) {
        o.stride[i] = o.stride[i] ? o.stride[i] : o.kernel[i];
        o.dilation[i] = lehr_or_one(o.dilation[i]);
    }
    return lehr_layer_create(context, "MaxPool2d", max_pool2d_forward, options ? &o : NULL, sizeof o);
}

const lehr_pool2d_options *lehr_max_pool2d_options_of(const lehr_module *module) {
    return module && module->forward == max_pool2d_forward ? module->config : NULL;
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

static lehr_value adaptive_max_pool2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const int64_t *size = self->config;
    return lehr_adaptive_max_pool2d(g, x, size[0], size[1]);
}

lehr_module *lehr_nn_adaptive_max_pool2d(lehr_context *context, int64_t height, int64_t width) {
    const int64_t size[] = {height, width};
    return lehr_layer_create(context, "AdaptiveMaxPool2d", adaptive_max_pool2d_forward, size, sizeof size);
}

static lehr_value max_pool1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_max_pool1d(g, x, self->config);
}

lehr_module *lehr_nn_max_pool1d(lehr_context *context, const lehr_pool1d_options *options) {
    return lehr_layer_create(context, "MaxPool1d", max_pool1d_forward, options, sizeof *options);
}

static lehr_value avg_pool1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_avg_pool1d(g, x, self->config);
}

lehr_module *lehr_nn_avg_pool1d(lehr_context *context, const lehr_pool1d_options *options) {
    return lehr_layer_create(context, "AvgPool1d", avg_pool1d_forward, options, sizeof *options);
}

static lehr_value adaptive_avg_pool1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_adaptive_avg_pool1d(g, x, *(const int64_t *)self->config);
}

lehr_module *lehr_nn_adaptive_avg_pool1d(lehr_context *context, int64_t length) {
    return lehr_layer_create(context, "AdaptiveAvgPool1d", adaptive_avg_pool1d_forward, &length, sizeof length);
}

static lehr_value adaptive_max_pool1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_adaptive_max_pool1d(g, x, *(const int64_t *)self->config);
}

lehr_module *lehr_nn_adaptive_max_pool1d(lehr_context *context, int64_t length) {
    return lehr_layer_create(context, "AdaptiveMaxPool1d", adaptive_max_pool1d_forward, &length, sizeof length);
}
