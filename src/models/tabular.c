/* A model for tables: a linear model, and a perceptron that learns what that leaves over. */
#include "models/parts.h"

static const char name[] = "tabular";

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value trend = CALL(g, self, "linear", x);
    return lehr_add(g, trend, CALL(g, self, "layers", x));
}

/* Both parts start at zero, so the model starts from the average answer. */
static lehr_module *zeroed_linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias) {
    lehr_module *layer = lehr_nn_linear(context, inputs, outputs, bias);
    lehr_tensor_fill(lehr_get_tensor(layer, "weight"), 0);
    return layer;
}

lehr_module *lehr_tabular(lehr_context *context, int64_t inputs, int64_t outputs, const lehr_tabular_options *options) {
    lehr_tabular_options o = options ? *options : (lehr_tabular_options){0};
    SETTLE(context, name, &o, hidden_size, 128);
    SETTLE(context, name, &o, num_layers, 2);
    lehr_module *model = lehr_module_create(context, "Tabular", forward);
    lehr_add_module(model, "linear", zeroed_linear(context, inputs, outputs, false));
    lehr_module *layers = lehr_add_module(model, "layers", lehr_nn_sequential(context, NULL, 0));
    int64_t position = 0;
    for (int64_t i = 0; i < o.num_layers && !lehr_failed(context); i++) {
        lehr_add_numbered(layers, position++,
                          lehr_nn_linear(context, i == 0 ? inputs : o.hidden_size, o.hidden_size, true));
        lehr_add_numbered(layers, position++, lehr_nn_relu(context));
        lehr_add_numbered(layers, position++, lehr_nn_dropout(context, o.dropout));
    }
    lehr_add_numbered(layers, position, zeroed_linear(context, o.hidden_size, outputs, true));
    return lehr_failed(context) ? NULL : model;
}
