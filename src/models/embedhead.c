/* The smallest language model: each token predicts the next by itself. */
#include "models/parts.h"

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value tokens) {
    return CALL(g, self, "head", CALL(g, self, "vocab_embed", tokens));
}

lehr_module *lehr_embedhead(lehr_context *context, int64_t vocab_size, int64_t hidden_size) {
    lehr_module *model = lehr_module_create(context, "EmbedHead", forward);
    lehr_add_module(model, "vocab_embed", lehr_nn_embedding(context, vocab_size, hidden_size, NULL));
    lehr_add_module(model, "head", lehr_nn_linear(context, hidden_size, vocab_size, true));
    return lehr_failed(context) ? NULL : model;
}
