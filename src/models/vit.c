/* The Vision Transformer. Transformers and timm have the same network, under other names. */
#include <inttypes.h>

#include "models/parts.h"

static const char name[] = "vit";

/* The paths of the parts: first from the model, and then from a block. */
typedef struct {
    const char *cls_token, *positions, *patches, *blocks, *norm, *head;
    const char *norm_before, *projection, *norm_after, *up, *down;
} paths;

static const paths in_transformers = {
    .cls_token = "vit.embeddings.cls_token",
    .positions = "vit.embeddings.position_embeddings",
    .patches = "vit.embeddings.patch_embeddings.projection",
    .blocks = "vit.encoder.layer",
    .norm = "vit.layernorm",
    .head = "classifier",
    .norm_before = "layernorm_before",
    .projection = "attention.output.dense",
    .norm_after = "layernorm_after",
    .up = "intermediate.dense",
    .down = "output.dense",
};

static const paths in_timm = {
    .cls_token = "cls_token",
    .positions = "pos_embed",
    .patches = "patch_embed.proj",
    .blocks = "blocks",
    .norm = "norm",
    .head = "head",
    .norm_before = "norm1",
    .projection = "attn.proj",
    .norm_after = "norm2",
    .up = "mlp.fc1",
    .down = "mlp.fc2",
};

static const paths *paths_of(const lehr_vit_options *o) { return o->as_in_timm ? &in_timm : &in_transformers; }

static lehr_value drop(lehr_graph *g, const lehr_module *self, lehr_value x) {
    const lehr_vit_options *o = lehr_module_config(self);
    return lehr_is_training(self) && o->hidden_dropout_prob > 0 ? lehr_dropout(g, x, o->hidden_dropout_prob) : x;
}

static lehr_value attend(lehr_graph *g, lehr_module *block, lehr_value x) {
    static const char *const layers[] = {"attention.attention.query", "attention.attention.key",
                                         "attention.attention.value"};
    const lehr_vit_options *o = lehr_module_config(block);
    const lehr_value all = o->as_in_timm ? CALL(g, block, "attn.qkv", x) : LEHR_NO_VALUE;
    lehr_value qkv[3];
    for (int i = 0; i < 3; i++) {
        const lehr_value part = o->as_in_timm
                                    ? lehr_narrow(g, all, 2, lehr_fixed(i * o->hidden_size), lehr_fixed(o->hidden_size))
                                    : CALL(g, block, layers[i], x);
        qkv[i] = lehr_split_heads(g, part, o->num_attention_heads, o->hidden_size / o->num_attention_heads);
    }
    const lehr_attention_options options = {.dropout = lehr_is_training(block) ? o->attention_probs_dropout_prob : 0};
    return lehr_merge_heads(g, lehr_attention(g, qkv[0], qkv[1], qkv[2], &options));
}

static lehr_value block_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const paths *p = paths_of(lehr_module_config(self));
    const lehr_value attended = attend(g, self, CALL(g, self, p->norm_before, x));
    x = lehr_add(g, x, drop(g, self, CALL(g, self, p->projection, attended)));
    const lehr_value hidden = lehr_gelu(g, CALL(g, self, p->up, CALL(g, self, p->norm_after, x)));
    return lehr_add(g, x, drop(g, self, CALL(g, self, p->down, hidden)));
}

/* There is a position for each patch, so the size is fixed. */
static lehr_value expect_images(lehr_graph *g, const lehr_vit_options *o, lehr_value x) {
    x = lehr_expect_rank(g, name, x, 4, "images of [N,C,H,W]");
    const int64_t height = lehr_size_now(g, lehr_size_of(g, x, 2)), width = lehr_size_now(g, lehr_size_of(g, x, 3));
    if (height == o->image_size && width == o->image_size)
        return x;
    return lehr_refuse(g, LEHR_ERROR_SHAPE, name,
                       "the images are %" PRId64 " x %" PRId64 " and image_size is %" PRId64
                       "; resize or crop them to that",
                       height, width, o->image_size);
}

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value images) {
    const lehr_vit_options *o = lehr_module_config(self);
    const paths *p = paths_of(o);
    const lehr_value patches = lehr_flatten(g, CALL(g, self, p->patches, expect_images(g, o, images)), 2, 3);
    const lehr_shape one_token = LEHR_SHAPE(lehr_size_of(g, images, 0), lehr_fixed(1), lehr_fixed(o->hidden_size));
    const lehr_value cls_token = lehr_broadcast_to(g, lehr_input(g, lehr_get_tensor(self, p->cls_token)), one_token);
    lehr_value x = lehr_cat(g, (const lehr_value[]){cls_token, lehr_transpose(g, patches, 1, 2)}, 2, 1);
    x = drop(g, self, lehr_add(g, x, lehr_input(g, lehr_get_tensor(self, p->positions))));
    x = lehr_narrow(g, CALL(g, self, p->blocks, x), 1, lehr_fixed(0), lehr_fixed(1));
    return CALL(g, self, p->head, CALL(g, self, p->norm, lehr_flatten(g, x, 1, 2)));
}

static lehr_module *initialized(lehr_module *layer, bool has_bias) {
    if (has_bias)
        lehr_tensor_fill(lehr_get_tensor(layer, "bias"), 0);
    return lehr_with_normal_weight(layer, LEHR_VIT_DEVIATION);
}

static lehr_module *linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias) {
    return initialized(lehr_nn_linear(context, inputs, outputs, bias), bias);
}

static lehr_module *norm(lehr_context *context, const lehr_vit_options *o) {
    return lehr_nn_layer_norm(context, LEHR_INTS(o->hidden_size), &(lehr_norm_options){.eps = o->layer_norm_eps});
}

/* Adds a module that only holds others. */
static lehr_module *add_holder(lehr_module *parent, const char *child, const char *kind) {
    return parent ? lehr_add_module(parent, child, lehr_module_create(lehr_module_context(parent), kind, NULL)) : NULL;
}

static void fill_transformers_block(lehr_context *context, lehr_module *block, const lehr_vit_options *o) {
    const int64_t width = o->hidden_size, inner = o->intermediate_size;
    lehr_module *attention = add_holder(block, "attention", "ViTAttention");
    lehr_module *inputs = add_holder(attention, "attention", "ViTSelfAttention");
    lehr_add_module(inputs, "query", linear(context, width, width, !o->no_qkv_bias));
    lehr_add_module(inputs, "key", linear(context, width, width, !o->no_qkv_bias));
    lehr_add_module(inputs, "value", linear(context, width, width, !o->no_qkv_bias));
    lehr_add_module(add_holder(attention, "output", "ViTSelfOutput"), "dense", linear(context, width, width, true));
    lehr_add_module(add_holder(block, "intermediate", "ViTIntermediate"), "dense", linear(context, width, inner, true));
    lehr_add_module(add_holder(block, "output", "ViTOutput"), "dense", linear(context, inner, width, true));
}

static void fill_timm_block(lehr_context *context, lehr_module *block, const lehr_vit_options *o) {
    const int64_t width = o->hidden_size, inner = o->intermediate_size;
    lehr_module *attention = add_holder(block, "attn", "Attention"), *mlp = add_holder(block, "mlp", "Mlp");
    lehr_add_module(attention, "qkv", linear(context, width, 3 * width, !o->no_qkv_bias));
    lehr_add_module(attention, "proj", linear(context, width, width, true));
    lehr_add_module(mlp, "fc1", linear(context, width, inner, true));
    lehr_add_module(mlp, "fc2", linear(context, inner, width, true));
}

static lehr_module *blocks(lehr_context *context, const lehr_vit_options *o) {
    lehr_module *all = lehr_nn_sequential(context, NULL, 0);
    for (int64_t i = 0; i < o->num_hidden_layers && !lehr_failed(context); i++) {
        lehr_module *block = lehr_module_create(context, o->as_in_timm ? "Block" : "ViTLayer", block_forward);
        lehr_module_set_config(block, o, sizeof *o);
        (o->as_in_timm ? fill_timm_block : fill_transformers_block)(context, block, o);
        lehr_add_module(block, paths_of(o)->norm_before, norm(context, o));
        lehr_add_module(block, paths_of(o)->norm_after, norm(context, o));
        lehr_add_numbered(all, i, block);
    }
    return all;
}

static void add_embeddings(lehr_context *context, lehr_module *holder, const lehr_vit_options *o) {
    const int64_t side = o->image_size / o->patch_size, patch = o->patch_size;
    const int64_t rows[] = {1, side * side + 1};
    const char *const names[] = {"cls_token", o->as_in_timm ? "pos_embed" : "position_embeddings"};
    for (int i = 0; i < 2; i++) {
        lehr_tensor *table = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(1, rows[i], o->hidden_size));
        lehr_tensor_fill_normal(lehr_add_parameter(holder, names[i], table), 0, LEHR_VIT_DEVIATION);
    }
    lehr_module *patches = add_holder(holder, o->as_in_timm ? "patch_embed" : "patch_embeddings", "PatchEmbed");
    lehr_module *projection = lehr_nn_conv2d(context, o->num_channels, o->hidden_size, patch, patch, true,
                                             &(lehr_conv2d_options){.stride = {patch, patch}});
    lehr_add_module(patches, o->as_in_timm ? "proj" : "projection", initialized(projection, true));
}

bool lehr_settle_vit(lehr_context *context, lehr_vit_options *o) {
    SETTLE(context, name, o, num_classes, 1000);
    SETTLE(context, name, o, image_size, 224);
    SETTLE(context, name, o, patch_size, 16);
    SETTLE(context, name, o, num_channels, 3);
    SETTLE(context, name, o, hidden_size, 768);
    SETTLE(context, name, o, intermediate_size, 4 * o->hidden_size);
    SETTLE(context, name, o, num_hidden_layers, 12);
    SETTLE(context, name, o, num_attention_heads, 12);
    if (o->layer_norm_eps == 0)
        o->layer_norm_eps = o->as_in_timm ? LEHR_TIMM_VIT_EPS : 1e-12;
    if (o->patch_size > o->image_size)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "vit: patch_size is %" PRId64 "; use at most image_size, %" PRId64,
                  o->patch_size, o->image_size);
    return CHECK_DIVIDES(context, name, o, num_attention_heads, hidden_size);
}

lehr_module *lehr_vit(lehr_context *context, const lehr_vit_options *options) {
    lehr_vit_options o = options ? *options : (lehr_vit_options){0};
    if (!lehr_settle_vit(context, &o))
        return NULL;
    lehr_module *model =
        lehr_module_create(context, o.as_in_timm ? "VisionTransformer" : "ViTForImageClassification", forward);
    lehr_module_set_config(model, &o, sizeof o);
    if (o.as_in_timm) {
        add_embeddings(context, model, &o);
        lehr_add_module(model, "blocks", blocks(context, &o));
        lehr_add_module(model, "norm", norm(context, &o));
    } else {
        lehr_module *body = add_holder(model, "vit", "ViTModel");
        add_embeddings(context, add_holder(body, "embeddings", "ViTEmbeddings"), &o);
        lehr_module *encoder = add_holder(body, "encoder", "ViTEncoder");
        lehr_add_module(encoder, "layer", blocks(context, &o));
        lehr_add_module(body, "layernorm", norm(context, &o));
    }
    lehr_add_module(model, paths_of(&o)->head, linear(context, o.hidden_size, o.num_classes, true));
    return lehr_failed(context) ? NULL : model;
}
