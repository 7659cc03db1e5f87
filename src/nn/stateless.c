/* Layers that apply one op and have no parameters. */
#include "nn/module.h"

static lehr_value activation_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    lehr_activation *const *function = (lehr_activation *const *)self->config;
    return (*function)(g, x);
}

lehr_module *lehr_nn_activation(lehr_context *context, const char *kind, lehr_activation *function) {
    if (!function) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "nn_activation: the function is NULL; pass one such as lehr_gelu");
        return NULL;
    }
    return lehr_layer_create(context, kind, activation_forward, (const void *)&function, sizeof function);
}

lehr_module *lehr_nn_relu(lehr_context *context) { return lehr_nn_activation(context, "ReLU", lehr_relu); }

static double number_of(const lehr_module *layer) { return *(const double *)layer->config; }

static lehr_value leaky_relu_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_leaky_relu(g, x, number_of(self));
}

lehr_module *lehr_nn_leaky_relu(lehr_context *context, double negative_slope) {
    return lehr_layer_create(context, "LeakyReLU", leaky_relu_forward, &negative_slope, sizeof negative_slope);
}

static lehr_value elu_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_elu(g, x, number_of(self));
}

lehr_module *lehr_nn_elu(lehr_context *context, double alpha) {
    return lehr_layer_create(context, "ELU", elu_forward, &alpha, sizeof alpha);
}

bool lehr_check_dropout(lehr_context *context, const char *call, double p) {
    return (p >= 0 && p <= 1) ||
           lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: the dropout probability is %g; use 0 to 1", call, p);
}

static lehr_value dropout_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return self->training ? lehr_dropout(g, x, number_of(self)) : x;
}

lehr_module *lehr_nn_dropout(lehr_context *context, double p) {
    if (!lehr_check_dropout(context, "nn_dropout", p))
        return NULL;
    return lehr_layer_create(context, "Dropout", dropout_forward, &p, sizeof p);
}

static lehr_value flatten_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    (void)self;
    return lehr_flatten(g, x, 1, -1);
}

lehr_module *lehr_nn_flatten(lehr_context *context) {
    return lehr_layer_create(context, "Flatten", flatten_forward, NULL, 0);
}
