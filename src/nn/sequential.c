/* The container that calls its children in turn. */
#include <stdio.h>

#include "nn/module.h"

static lehr_value sequential_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    LEHR_EACH (member, self->members)
        if ((*member)->module)
            x = lehr_call(g, (*member)->module, x);
    return x;
}

lehr_module *lehr_nn_sequential(lehr_context *context, lehr_module *const *layers, int count) {
    if (count < 0 || (count > 0 && !layers)) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "nn_sequential: the count is %d%s; pass an array and its length", count,
                  layers ? "" : " and the layers are NULL");
        return NULL;
    }
    lehr_module *sequential = lehr_module_create(context, "Sequential", sequential_forward);
    for (int i = 0; i < count; i++) {
        char name[sizeof "-2147483648"];
        (void)snprintf(name, sizeof name, "%d", i);
        lehr_add_module(sequential, name, layers[i]);
    }
    return lehr_layer_finish(sequential);
}
