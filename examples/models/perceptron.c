/* A model for a recipe, which needs no new build of lehr:
 *
 *   build/lehr train recipes/mnist.yaml model=examples/models/perceptron.c model.hidden_size=256
 */
#include <lehr/lehr.h>

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value images) {
    lehr_value x = lehr_flatten(g, images, 1, -1);
    x = lehr_gelu(g, lehr_call(g, lehr_get_module(self, "hidden"), x));
    x = lehr_call(g, lehr_get_module(self, "dropout"), x);
    return lehr_call(g, lehr_get_module(self, "head"), x);
}

lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {
    const int64_t pixels = recipe->integer(recipe, "input_size", 784);
    const int64_t hidden = recipe->integer(recipe, "hidden_size", 128);
    const double dropout = recipe->number(recipe, "dropout", 0.1);
    recipe->classes = recipe->integer(recipe, "num_classes", 10);

    lehr_module *model = lehr_module_create(context, "Perceptron", forward);
    lehr_add_module(model, "hidden", lehr_nn_linear(context, pixels, hidden, true));
    lehr_add_module(model, "dropout", lehr_nn_dropout(context, dropout));
    lehr_add_module(model, "head", lehr_nn_linear(context, hidden, recipe->classes, true));
    return model;
}
