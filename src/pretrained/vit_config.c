/* A ViT's config.json, in Transformers' form and in timm's. */
#include <string.h>

#include "models/parts.h"
#include "pretrained/config.h"
#include "runtime/context.h"

void lehr_read_transformers_vit(lehr_config_section *s, lehr_model_config *config) {
    config->architecture = LEHR_VIT;
    lehr_read_config_fields(s, lehr_vit_fields, &config->vit);
    config->vit.num_classes = lehr_read_transformers_classes(s, config);
    config->vit.no_qkv_bias = !lehr_config_flag(s, "qkv_bias", true);
    lehr_config_expect(s, "hidden_act", "\"gelu\"");
    lehr_config_no_other_keys(s, LEHR_COMMON_KEYS " encoder_stride pooler_*");
}

/* timm's plain ViTs, such as vit_base_patch16_224. Any other word in a name stands for another network. */
static bool find_timm_sizes(lehr_config_section *s, lehr_vit_options *o) {
    static const struct {
        const char *name;
        int width, depth, heads;
    } sizes[] = {{"tiny", 192, 12, 3},
                 {"small", 384, 12, 6},
                 {"base", 768, 12, 12},
                 {"large", 1024, 24, 16},
                 {"huge", 1280, 32, 16}};
    static const struct {
        int patch, side;
    } grids[] = {{8, 224}, {14, 224}, {16, 224}, {16, 384}, {32, 224}, {32, 384}};
    const char *architecture = json_string_value(lehr_config_value(s, "architecture"));
    const char *rest = architecture ? strchr(architecture, '_') : NULL;
    for (int i = 0; rest && i < LEHR_LENGTH(sizes); i++)
        for (int j = 0; j < LEHR_LENGTH(grids); j++) {
            char name[32];
            (void)snprintf(name, sizeof name, "_%s_patch%d_%d", sizes[i].name, grids[j].patch, grids[j].side);
            if (strcmp(rest, name) != 0)
                continue;
            *o = (lehr_vit_options){.image_size = grids[j].side,
                                    .patch_size = grids[j].patch,
                                    .hidden_size = sizes[i].width,
                                    .num_hidden_layers = sizes[i].depth,
                                    .num_attention_heads = sizes[i].heads};
            return true;
        }
    return false;
}

bool lehr_is_timm_vit(lehr_config_section *s) {
    const char *name = json_string_value(lehr_config_value(s, "architecture"));
    return name && (strncmp(name, "vit_", strlen("vit_")) == 0 || strncmp(name, "deit_", strlen("deit_")) == 0);
}

/* One number, or two that are equal. */
static int64_t side_of(lehr_config_section *s, const char *key, int64_t fallback) {
    const json_t *pair = lehr_config_value(s, key), *first = json_array_get(pair, 0);
    const bool is_square = json_array_size(pair) == 2 && json_equal(first, json_array_get(pair, 1));
    return is_square && json_integer_value(first) > 0 ? json_integer_value(first) : lehr_config_size(s, key, fallback);
}

/* The arguments of timm's VisionTransformer, at the values that build lehr's. */
#define PLAIN_ARGUMENTS                                                                                                \
    "qk_norm=false proj_bias=true class_token=true pos_embed=\"learn\" no_embed_class=false reg_tokens=0 "             \
    "pre_norm=false final_norm=true fc_norm=false act_layer=\"gelu\" *drop_*rate=0 *drop_*rate=0.0 weight_init"

void lehr_read_timm_vit(lehr_config_section *s, lehr_model_config *config) {
    lehr_vit_options *o = &config->vit;
    config->architecture = LEHR_VIT;
    if (!find_timm_sizes(s, o))
        lehr_config_refuse(s, "architecture",
                           "lehr has the plain ViTs, such as vit_base_patch16_224; use one of those");
    lehr_timm_config t = lehr_read_timm_config(s, "\"token\"", config);
    const json_int_t side = json_integer_value(json_array_get(lehr_config_value(&t.stated, "input_size"), 1));
    o->as_in_timm = true;
    o->layer_norm_eps = LEHR_TIMM_VIT_EPS;
    o->num_classes = t.classes;
    o->num_channels = t.channels;
    o->image_size = side_of(&t.arguments, "img_size", side > 0 ? side : o->image_size);
    o->patch_size = side_of(&t.arguments, "patch_size", o->patch_size);
    o->hidden_size = lehr_config_size(&t.arguments, "embed_dim", o->hidden_size);
    o->num_hidden_layers = lehr_config_integer(&t.arguments, "depth", o->num_hidden_layers, 1, LEHR_MAX_LAYERS);
    o->num_attention_heads = lehr_config_size(&t.arguments, "num_heads", o->num_attention_heads);
    const double ratio = lehr_config_number(&t.arguments, "mlp_ratio", 4, LEHR_LEAST_POSITIVE, LEHR_MAX_MODEL_SIZE);
    o->intermediate_size = (int64_t)((double)o->hidden_size * ratio);
    o->no_qkv_bias = !lehr_config_flag(&t.arguments, "qkv_bias", true);
    lehr_config_no_other_keys(&t.arguments, PLAIN_ARGUMENTS);
}

/* The arguments give every size, so any plain ViT's name serves. timm rounds the MLP's width down. */
static bool write_for_timm(lehr_context *context, json_t *root, const lehr_model_config *config) {
    const lehr_vit_options *o = &config->vit;
    if (o->layer_norm_eps != LEHR_TIMM_VIT_EPS)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "vit: layer_norm_eps is %g, but timm's is %g; leave it out",
                         o->layer_norm_eps, LEHR_TIMM_VIT_EPS);
    const char *origin = json_string_value(json_object_get(root, "architecture"));
    const double ratio =
        ((double)o->intermediate_size + (o->intermediate_size % o->hidden_size ? 0.5 : 0)) / (double)o->hidden_size;
    return lehr_write_timm_config(context, root, config, origin ? origin : "vit_base_patch16_224", o->num_classes,
                                  o->num_channels) &&
           json_object_update_new(
               json_object_get(root, "model_args"),
               json_pack("{s:I, s:I, s:I, s:I, s:I, s:f, s:b}", "img_size", (json_int_t)o->image_size, "patch_size",
                         (json_int_t)o->patch_size, "embed_dim", (json_int_t)o->hidden_size, "depth",
                         (json_int_t)o->num_hidden_layers, "num_heads", (json_int_t)o->num_attention_heads, "mlp_ratio",
                         ratio, "qkv_bias", !o->no_qkv_bias)) == 0;
}

bool lehr_write_vit(lehr_context *context, json_t *root, const lehr_model_config *config) {
    const lehr_vit_options *o = &config->vit;
    if (o->as_in_timm)
        return write_for_timm(context, root, config);
    return lehr_write_config_fields(root, lehr_vit_fields, o) &&
           json_object_set_new(root, "qkv_bias", json_boolean(!o->no_qkv_bias)) == 0 &&
           lehr_write_transformers_classes(context, root, config, o->num_classes) &&
           lehr_write_model_type(root, "vit", "ViTForImageClassification");
}
