/* A ResNet's config.json, in timm's form and in Transformers'. */
#include <string.h>

#include "pretrained/config.h"
#include "runtime/context.h"

enum { RESNET_WIDTH = 64 };

static const struct {
    int depth;
    const char *name, *layer_type, *depths;
} resnets[] = {
    {18, "resnet18", "basic", "[2,2,2,2]"},         {34, "resnet34", "basic", "[3,4,6,3]"},
    {50, "resnet50", "bottleneck", "[3,4,6,3]"},    {101, "resnet101", "bottleneck", "[3,4,23,3]"},
    {152, "resnet152", "bottleneck", "[3,8,36,3]"},
};

/* The shapes of the weights show whether hidden_sizes are lehr's. */
void lehr_read_transformers_resnet(lehr_config_section *s, lehr_model_config *config) {
    config->architecture = LEHR_RESNET;
    lehr_config_expect(s, "layer_type", "\"basic\" or \"bottleneck\"");
    const char *layer_type = lehr_config_is(s, "layer_type", "basic") ? "basic" : "bottleneck";
    const char *depths = lehr_config_value(s, "depths") ? lehr_config_shown(s, "depths") : "[3,4,6,3]";
    for (int i = 0; i < LEHR_LENGTH(resnets); i++)
        if (strcmp(layer_type, resnets[i].layer_type) == 0 && strcmp(depths, resnets[i].depths) == 0)
            config->resnet_depth = resnets[i].depth;
    if (!config->resnet_depth)
        lehr_config_refuse(s, "depths", "lehr has the ResNets of depth 18, 34, 50, 101 and 152, so use one of those");
    lehr_config_expect(s, "hidden_act", "\"relu\"");
    lehr_config_expect(s, "downsample_in_first_stage", "false");
    lehr_config_expect(s, "downsample_in_bottleneck", "false");
    config->resnet.num_classes = lehr_read_transformers_classes(s, config);
    config->resnet.in_channels = lehr_config_size(s, "num_channels", 3);
    config->resnet.width = lehr_config_size(s, "embedding_size", RESNET_WIDTH);
    lehr_config_no_other_keys(s, LEHR_COMMON_KEYS " hidden_sizes out_features out_indices stage_names");
}

/* The arguments of timm's ResNet, at the values that build lehr's. The stem's width counts only in a deep stem. */
#define PLAIN_ARGUMENTS                                                                                                \
    "output_stride=32 cardinality=1 base_width=64 stem_width stem_type=\"\" replace_stem_pool=false "                  \
    "block_reduce_first=1 down_kernel_size=1 avg_down=false channels=[64,128,256,512] act_layer=\"relu\" "             \
    "norm_layer=\"batchnorm\" norm_layer=\"batchnorm2d\" drop_*rate=0 drop_*rate=0.0 zero_init_last block_args={}"

void lehr_read_timm_resnet(lehr_config_section *s, lehr_model_config *config) {
    config->architecture = LEHR_RESNET;
    for (int i = 0; i < LEHR_LENGTH(resnets); i++)
        if (lehr_config_is(s, "architecture", resnets[i].name))
            config->resnet_depth = resnets[i].depth;
    if (!config->resnet_depth)
        lehr_config_refuse(
            s, "architecture",
            "lehr has resnet18, resnet34, resnet50, resnet101 and resnet152, and ViTs, so use one of those");
    config->resnet.width = lehr_config_size(s, "embedding_size", RESNET_WIDTH);
    lehr_timm_config t = lehr_read_timm_config(s, "\"avg\" or \"fast\" or \"fastavg\"", config);
    config->resnet.num_classes = t.classes;
    config->resnet.in_channels = t.channels;
    lehr_config_no_other_keys(&t.arguments, PLAIN_ARGUMENTS);
}

/* The weights have torchvision's names, which timm shares. Its config has no word for the width, so that gets
 * Transformers'. */
bool lehr_write_timm_resnet(lehr_context *context, json_t *root, const lehr_model_config *config) {
    const lehr_resnet_options *o = &config->resnet;
    return lehr_write_timm_config(context, root, config, lehr_format(&context->arena, "resnet%d", config->resnet_depth),
                                  o->num_classes, o->in_channels) &&
           (o->width == RESNET_WIDTH || json_object_set_new(root, "embedding_size", json_integer(o->width)) == 0);
}
