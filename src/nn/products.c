/* Layers that multiply by a weight and add a bias: Linear and Conv2d. */
#include <inttypes.h>
#include <math.h>

#include "nn/module.h"

typedef struct {
    bool has_bias;
    lehr_conv2d_options conv;
} product_config;

static void add_uniform(lehr_module *layer, const char *name, lehr_ints shape, double bound) {
    lehr_tensor *tensor = lehr_tensor_create(layer->context, LEHR_F32, shape);
    lehr_tensor_fill_uniform(lehr_add_parameter(layer, name, tensor), -bound, bound);
}

/* `shape` is the weight's: the outputs, then all that one output reads. */
static lehr_module *create_product(lehr_context *context, const char *kind, lehr_forward *forward,
                                   const product_config *config, lehr_ints shape) {
    lehr_module *layer = lehr_layer_create(context, kind, forward, config, sizeof *config);
    if (!layer)
        return NULL;
    double fan_in = 1;
    for (int axis = 1; axis < shape.count; axis++)
        fan_in *= (double)shape.at[axis];
    const double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    add_uniform(layer, "weight", shape, bound);
    if (config->has_bias)
        add_uniform(layer, "bias", LEHR_INTS(shape.at[0]), bound);
    return lehr_layer_finish(layer);
}

static lehr_value bias_of(lehr_graph *g, lehr_module *layer) {
    const product_config *config = layer->config;
    return config->has_bias ? lehr_input(g, lehr_get_tensor(layer, "bias")) : LEHR_NO_VALUE;
}

static lehr_value linear_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_input(g, lehr_get_tensor(self, "weight"));
    return lehr_linear(g, x, weight, bias_of(g, self));
}

lehr_module *lehr_nn_linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias) {
    if (inputs < 0 || outputs < 0) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_linear: it has %" PRId64 " inputs and %" PRId64 " outputs; use sizes that are not negative",
                  inputs, outputs);
        return NULL;
    }
    const product_config config = {.has_bias = bias};
    return create_product(context, "Linear", linear_forward, &config, LEHR_INTS(outputs, inputs));
}

static lehr_value conv2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const product_config *config = self->config;
    const lehr_value weight = lehr_input(g, lehr_get_tensor(self, "weight"));
    return lehr_conv2d(g, x, weight, bias_of(g, self), &config->conv);
}

lehr_module *lehr_nn_conv2d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel_height,
                            int64_t kernel_width, bool bias, const lehr_conv2d_options *options) {
    const product_config config = {.has_bias = bias, .conv = options ? *options : (lehr_conv2d_options){.groups = 1}};
    const int64_t groups = config.conv.groups ? config.conv.groups : 1;
    if (inputs < 1 || outputs < 1 || kernel_height < 1 || kernel_width < 1) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_conv2d: it has %" PRId64 " inputs, %" PRId64 " outputs and a %" PRId64 "x%" PRId64
                  " kernel; use positive sizes",
                  inputs, outputs, kernel_height, kernel_width);
        return NULL;
    }
    if (groups < 1 || inputs % groups || outputs % groups) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_conv2d: %" PRId64 " inputs and %" PRId64 " outputs do not split into %" PRId64
                  " groups; use a positive count that divides both",
                  inputs, outputs, groups);
        return NULL;
    }
    return create_product(context, "Conv2d", conv2d_forward, &config,
                          LEHR_INTS(outputs, inputs / groups, kernel_height, kernel_width));
}
