/* A small convolutional network for images of about 28 x 28, which recipes/fashion.yaml trains. */
#include <lehr/lehr.h>

static void add_block(lehr_module *features, const char *name, int64_t inputs, int64_t outputs, bool pools) {
    lehr_context *context = lehr_module_context(features);
    lehr_module *block = lehr_add_module(features, name, lehr_nn_sequential(context, NULL, 0));
    lehr_add_module(block, "conv",
                    lehr_nn_conv2d(context, inputs, outputs, 3, 3, false, &(lehr_conv2d_options){.padding = {1, 1}}));
    if (pools) /* before the rest, which then has a quarter of the work */
        lehr_add_module(block, "pool", lehr_nn_max_pool2d(context, &(lehr_pool2d_options){.kernel = {2, 2}}));
    lehr_add_module(block, "bn", lehr_nn_batch_norm(context, outputs, NULL));
    lehr_add_module(block, "relu", lehr_nn_relu(context));
}

lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {
    const int64_t channels = recipe->integer(recipe, "in_channels", 1);
    const int64_t side = recipe->integer(recipe, "image_size", 28) / 4;
    const int64_t width = recipe->integer(recipe, "width", 32);
    const double dropout = recipe->number(recipe, "dropout", 0.2);
    recipe->classes = recipe->integer(recipe, "num_classes", 10);

    lehr_module *model = lehr_nn_sequential(context, NULL, 0);
    add_block(model, "block1", channels, width, true);
    add_block(model, "block2", width, 2 * width, true);
    add_block(model, "block3", 2 * width, 2 * width, false);
    add_block(model, "block4", 2 * width, 2 * width, false);
    lehr_add_module(model, "flatten", lehr_nn_flatten(context));
    lehr_add_module(model, "dropout", lehr_nn_dropout(context, dropout));
    lehr_add_module(model, "head", lehr_nn_linear(context, 2 * width * side * side, recipe->classes, true));
    return model;
}
