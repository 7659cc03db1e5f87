/* A multilayer perceptron. */
#include "models/parts.h"

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) { return CALL(g, self, "layers", x); }

lehr_module *lehr_mlp(lehr_context *context, lehr_ints widths, const lehr_mlp_options *options) {
    if (widths.count < 2 || !widths.at) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "mlp: it has %d widths; give at least the input's and the output's",
                  widths.at ? widths.count : 0);
        return NULL;
    }
    lehr_module *model = lehr_module_create(context, "Mlp", forward);
    lehr_module *layers = lehr_add_module(model, "layers", lehr_nn_sequential(context, NULL, 0));
    for (int i = 0, position = 0; i + 1 < widths.count; i++) {
        if (i > 0 && !(options && options->no_activation))
            lehr_add_numbered(layers, position++, lehr_nn_relu(context));
        lehr_add_numbered(layers, position++, lehr_nn_linear(context, widths.at[i], widths.at[i + 1], true));
    }
    return lehr_failed(context) ? NULL : model;
}
