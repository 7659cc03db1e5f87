/* Layers that multiply by a weight and add a bias: Linear and the convolutions. */
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "ir/dtype.h"
#include "nn/module.h"

/* `shape` is the weight's: the outputs, then all that one output reads. */
static lehr_module *with_parameters(lehr_module *layer, lehr_ints shape, bool bias) {
    double fan_in = 1;
    for (int axis = 1; axis < shape.count; axis++)
        fan_in *= (double)shape.at[axis];
    const double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    lehr_tensor_fill_uniform(lehr_add_filled(layer, "weight", shape, 0), -bound, bound);
    if (bias)
        lehr_tensor_fill_uniform(lehr_add_filled(layer, "bias", LEHR_INTS(shape.at[0]), 0), -bound, bound);
    return lehr_layer_finish(layer);
}

lehr_value lehr_layer_weight(lehr_graph *g, lehr_module *layer) {
    const lehr_value weight = lehr_parameter(g, layer, "weight");
    const bool is_narrow = lehr_is_half(lehr_dtype_of(g, weight)) && lehr_is_frozen(lehr_get_tensor(layer, "weight"));
    return is_narrow ? lehr_cast(g, weight, LEHR_F32) : weight;
}

static lehr_value linear_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_layer_weight(g, self);
    return lehr_linear(g, x, weight, lehr_parameter(g, self, "bias"));
}

lehr_module *lehr_nn_linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias) {
    if (inputs < 0 || outputs < 0) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_linear: it has %" PRId64 " inputs and %" PRId64 " outputs; use sizes that are not negative",
                  inputs, outputs);
        return NULL;
    }
    return with_parameters(lehr_module_create(context, "Linear", linear_forward), LEHR_INTS(outputs, inputs), bias);
}

static bool check_groups(lehr_context *context, const char *call, int64_t inputs, int64_t outputs, int64_t groups) {
    return (groups >= 1 && inputs % groups == 0 && outputs % groups == 0) ||
           lehr_fail(context, LEHR_ERROR_ARGUMENT,
                     "%s: %" PRId64 " inputs and %" PRId64 " outputs do not split into %" PRId64
                     " groups; use a positive count that divides both",
                     call, inputs, outputs, groups);
}

static lehr_value conv1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_parameter(g, self, "weight");
    return lehr_conv1d(g, x, weight, lehr_parameter(g, self, "bias"), self->config);
}

lehr_module *lehr_nn_conv1d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel, bool bias,
                            const lehr_conv1d_options *options) {
    const int64_t groups = lehr_or_one(options ? options->groups : 0);
    if (inputs < 1 || outputs < 1 || kernel < 1) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_conv1d: it has %" PRId64 " inputs, %" PRId64 " outputs and a kernel of %" PRId64
                  "; use positive sizes",
                  inputs, outputs, kernel);
        return NULL;
    }
    if (!check_groups(context, "nn_conv1d", inputs, outputs, groups))
        return NULL;
    return with_parameters(lehr_layer_create(context, "Conv1d", conv1d_forward, options, sizeof *options),
                           LEHR_INTS(outputs, inputs / groups, kernel), bias);
}

static lehr_value conv2d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_parameter(g, self, "weight");
    return lehr_conv2d(g, x, weight, lehr_parameter(g, self, "bias"), self->config);
}

lehr_module *lehr_nn_conv2d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel_height,
                            int64_t kernel_width, bool bias, const lehr_conv2d_options *options) {
    lehr_conv2d_options o = options ? *options : (lehr_conv2d_options){0};
    o.groups = lehr_or_one(o.groups);
    for (int i = 0; i < 2; i++) {
        o.stride[i] = lehr_or_one(o.stride[i]);
        o.dilation[i] = lehr_or_one(o.dilation[i]);
    }
    if (inputs < 1 || outputs < 1 || kernel_height < 1 || kernel_width < 1) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_conv2d: it has %" PRId64 " inputs, %" PRId64 " outputs and a %" PRId64 "x%" PRId64
                  " kernel; use positive sizes",
                  inputs, outputs, kernel_height, kernel_width);
        return NULL;
    }
    if (!check_groups(context, "nn_conv2d", inputs, outputs, o.groups))
        return NULL;
    return with_parameters(lehr_layer_create(context, "Conv2d", conv2d_forward, &o, sizeof o),
                           LEHR_INTS(outputs, inputs / o.groups, kernel_height, kernel_width), bias);
}

const lehr_conv2d_options *lehr_conv2d_options_of(const lehr_module *module) {
    return module && module->forward == conv2d_forward ? module->config : NULL;
}
