/* A small SpatialNet, which takes each frequency bin of a spectrogram for a sequence of its own. */
#include "models/parts.h"

static const char name[] = "spatialnet";
enum { ENCODER_KERNEL = 5 };

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_spatialnet_options *o = lehr_module_config(self);
    x = lehr_expect_rank(g, name, x, 4, "[N,bins,frames,features]");
    const lehr_size batch = lehr_size_of(g, x, 0), bins = lehr_size_of(g, x, 1), frames = lehr_size_of(g, x, 2);
    x = lehr_transpose(g, lehr_flatten(g, x, 0, 1), 1, 2);
    x = lehr_transpose(g, CALL(g, self, "encoder", x), 1, 2);
    x = CALL(g, self, "decoder", CALL(g, self, "layers", x));
    return lehr_reshape(g, x, LEHR_SHAPE(batch, bins, frames, lehr_fixed(o->num_sources), lehr_fixed(2)));
}

static lehr_module *layer(lehr_context *context, const lehr_spatialnet_options *o) {
    const lehr_multihead_attention_options options = {.batch_first = true};
    lehr_module *norm = lehr_nn_layer_norm(context, LEHR_INTS(o->hidden_size), NULL);
    lehr_module *const parts[] = {norm, lehr_nn_multihead_attention(context, o->hidden_size, o->num_heads, &options)};
    return lehr_nn_sequential(context, parts, 2);
}

lehr_module *lehr_spatialnet(lehr_context *context, const lehr_spatialnet_options *options) {
    lehr_spatialnet_options o = options ? *options : (lehr_spatialnet_options){0};
    SETTLE(context, name, &o, input_size, 12);
    SETTLE(context, name, &o, hidden_size, 96);
    SETTLE(context, name, &o, num_heads, 4);
    SETTLE(context, name, &o, num_layers, 2);
    SETTLE(context, name, &o, num_sources, 2);
    if (!CHECK_DIVIDES(context, name, &o, num_heads, hidden_size))
        return NULL;
    lehr_module *model = lehr_module_create(context, "SpatialNet", forward);
    lehr_module_set_config(model, &o, sizeof o);
    const lehr_conv1d_options same = {.same_padding = true};
    lehr_add_module(model, "encoder",
                    lehr_nn_conv1d(context, o.input_size, o.hidden_size, ENCODER_KERNEL, true, &same));
    lehr_module *layers = lehr_add_module(model, "layers", lehr_nn_sequential(context, NULL, 0));
    for (int64_t i = 0; i < o.num_layers && !lehr_failed(context); i++)
        lehr_add_numbered(layers, i, layer(context, &o));
    lehr_add_module(model, "decoder", lehr_nn_linear(context, o.hidden_size, 2 * o.num_sources, true));
    return lehr_failed(context) ? NULL : model;
}

lehr_score lehr_score_complex_l1(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    outputs = lehr_expect_rank(g, "complex_l1", outputs, 5, "outputs of [N,bins,frames,sources,2]");
    const lehr_value z = lehr_permute(g, outputs, LEHR_INTS(0, 3, 1, 2, 4));
    if (lehr_shape_of(g, targets).rank == 5) /* complex ones; the loss refuses any that would broadcast */
        return lehr_score_elements(g, lehr_complex_abs(g, lehr_l1_loss(g, z, targets, LEHR_REDUCE_NONE)));
    const lehr_value real = lehr_real(g, z);
    /* The loss of two reals refuses targets that would broadcast. */
    const lehr_value real_error = lehr_l1_loss(g, real, targets, LEHR_REDUCE_NONE);
    return lehr_score_elements(g, lehr_complex_abs(g, lehr_complex(g, real_error, lehr_imag(g, z))));
}
