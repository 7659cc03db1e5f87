/* The layer that looks tokens up in a table. */
#include <inttypes.h>

#include "nn/module.h"

static lehr_value embedding_forward(lehr_graph *g, lehr_module *self, lehr_value tokens) {
    const lehr_embedding_options options = {.padding_idx = self->config};
    return lehr_embedding(g, tokens, lehr_layer_weight(g, self), &options);
}

static bool check_sizes(lehr_context *context, int64_t tokens, int64_t width, const int64_t *padding) {
    if (tokens < 1 || width < 1)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_embedding: it has %" PRId64 " tokens of width %" PRId64 "; use positive sizes", tokens,
                         width);
    if (padding && (*padding < -tokens || *padding >= tokens))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_embedding: padding_idx is %" PRId64 "; use %" PRId64 " to %" PRId64, *padding, -tokens,
                         tokens - 1);
    return true;
}

lehr_module *lehr_nn_embedding(lehr_context *context, int64_t tokens, int64_t width,
                               const lehr_embedding_options *options) {
    const int64_t *padding = options ? options->padding_idx : NULL;
    if (!check_sizes(context, tokens, width, padding))
        return NULL;
    lehr_module *layer = lehr_layer_create(context, "Embedding", embedding_forward, padding, sizeof *padding);
    lehr_tensor *weight = lehr_add_filled(layer, "weight", LEHR_INTS(tokens, width), 0);
    lehr_tensor_fill_normal(weight, 0, 1);
    for (int64_t i = 0; weight && padding && i < width; i++)
        lehr_tensor_set(weight, (*padding + tokens) % tokens * width + i, 0);
    return lehr_layer_finish(layer);
}
