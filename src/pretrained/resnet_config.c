/* A ResNet's config.json, in timm's form and in Transformers'. */
#include <string.h>

#include "base/printable.h"
#include "pretrained/config.h"
#include "runtime/context.h"

enum { RESNET_WIDTH = 64, IMAGENET_CLASSES = 1000 };

static const struct {
    int depth;
    const char *name, *layer_type, *depths;
} resnets[] = {
    {18, "resnet18", "basic", "[2,2,2,2]"},         {34, "resnet34", "basic", "[3,4,6,3]"},
    {50, "resnet50", "bottleneck", "[3,4,6,3]"},    {101, "resnet101", "bottleneck", "[3,4,23,3]"},
    {152, "resnet152", "bottleneck", "[3,8,36,3]"},
};

/* A list, or an object whose keys are the numbers. LABEL_0 and so on are what Transformers writes for no names. */
static void read_class_names(lehr_config_section *s, const char *key, lehr_model_config *config) {
    const json_t *names = lehr_config_value(s, key);
    const size_t count = json_array_size(names) + json_object_size(names);
    const char **read = LEHR_NEW(&s->context->arena, const char *, count);
    bool has_names = false;
    for (size_t i = 0; read && i < count; i++) {
        char placeholder[32];
        (void)snprintf(placeholder, sizeof placeholder, "LABEL_%zu", i);
        const char *name = json_string_value(
            json_is_array(names) ? json_array_get(names, i) : json_object_get(names, strchr(placeholder, '_') + 1));
        read[i] = name ? lehr_arena_string(&s->context->arena, name) : lehr_format(&s->context->arena, "%zu", i);
        has_names |= name && strcmp(name, placeholder) != 0;
    }
    if (has_names && (int64_t)count == config->resnet.num_classes) {
        config->class_names = read;
        config->class_name_count = (int64_t)count;
    }
}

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
    const int64_t labels = (int64_t)json_object_size(lehr_config_value(s, "id2label"));
    config->resnet.num_classes = labels > 0 ? labels : lehr_config_size(s, "num_labels", 2);
    config->resnet.in_channels = lehr_config_size(s, "num_channels", 3);
    config->resnet.width = lehr_config_size(s, "embedding_size", RESNET_WIDTH);
    read_class_names(s, "id2label", config);
    lehr_config_no_other_keys(s, LEHR_COMMON_KEYS " hidden_sizes out_features out_indices stage_names");
}

/* The arguments of timm's ResNet, at the values that build lehr's. The stem's width counts only in a deep stem. */
#define PLAIN_ARGUMENTS                                                                                                \
    "output_stride=32 cardinality=1 base_width=64 stem_width stem_type=\"\" replace_stem_pool=false "                  \
    "block_reduce_first=1 down_kernel_size=1 avg_down=false channels=[64,128,256,512] act_layer=\"relu\" "             \
    "norm_layer=\"batchnorm\" norm_layer=\"batchnorm2d\" drop_*rate=0 drop_*rate=0.0 zero_init_last block_args={}"

/* A model with 0 classes has no head, so its pooling does not matter, and it gets a new head. */
void lehr_read_timm_resnet(lehr_config_section *s, lehr_model_config *config) {
    config->architecture = LEHR_RESNET;
    for (int i = 0; i < LEHR_LENGTH(resnets); i++)
        if (lehr_config_is(s, "architecture", resnets[i].name))
            config->resnet_depth = resnets[i].depth;
    if (!config->resnet_depth)
        lehr_config_refuse(s, "architecture",
                           "lehr has resnet18, resnet34, resnet50, resnet101 and resnet152, so use one of those");
    lehr_config_section arguments = lehr_config_within(s, "model_args"),
                        stated = lehr_config_within(s, "pretrained_cfg");
    int64_t classes = lehr_config_integer(&stated, "num_classes", IMAGENET_CLASSES, 0, LEHR_MAX_MODEL_SIZE);
    classes = lehr_config_integer(&arguments, "num_classes", classes, 0, LEHR_MAX_MODEL_SIZE);
    classes = lehr_config_integer(s, "num_classes", classes, 0, LEHR_MAX_MODEL_SIZE);
    const char *poolings =
        classes > 0 ? "\"avg\" or \"fast\" or \"fastavg\"" : "\"avg\" or \"fast\" or \"fastavg\" or \"\"";
    lehr_config_expect(s, "global_pool", poolings);
    lehr_config_expect(&arguments, "global_pool", poolings);
    config->resnet.num_classes = classes > 0 ? classes : IMAGENET_CLASSES;
    const json_int_t channels = json_integer_value(json_array_get(lehr_config_value(&stated, "input_size"), 0));
    config->resnet.in_channels = lehr_config_size(&arguments, "in_chans", channels == 1 ? 1 : 3);
    config->resnet.width = lehr_config_size(s, "embedding_size", RESNET_WIDTH);
    read_class_names(&stated, "label_names", config);
    read_class_names(s, "labels", config);
    read_class_names(s, "label_names", config);
    lehr_config_no_other_keys(&arguments, PLAIN_ARGUMENTS);
    lehr_config_no_other_keys(&stated, LEHR_TIMM_KEYS);
    lehr_config_no_other_keys(s, LEHR_COMMON_KEYS " " LEHR_TIMM_KEYS " num_features do_pooling");
}

static json_t *names_of(lehr_arena *arena, const lehr_model_config *config) {
    json_t *names = json_array();
    for (int64_t i = 0; names && i < config->class_name_count; i++)
        if (json_array_append_new(names, json_string(lehr_printable(arena, config->class_names[i]))) != 0) {
            json_decref(names);
            return NULL;
        }
    return names;
}

/* The weights have torchvision's names, which timm shares. Its config has no word for the width, so that gets
 * Transformers'. */
bool lehr_write_timm_resnet(lehr_context *context, json_t *root, const lehr_model_config *config) {
    const lehr_resnet_options *o = &config->resnet;
    return json_object_clear(root) == 0 &&
           json_object_update_new(root, json_pack("{s:s, s:I, s:{s:I}, s:o}", "architecture",
                                                  lehr_format(&context->arena, "resnet%d", config->resnet_depth),
                                                  "num_classes", (json_int_t)o->num_classes, "model_args", "in_chans",
                                                  (json_int_t)o->in_channels, "pretrained_cfg",
                                                  lehr_timm_preprocessing(&config->images, o->in_channels))) == 0 &&
           (o->width == RESNET_WIDTH || json_object_set_new(root, "embedding_size", json_integer(o->width)) == 0) &&
           (config->class_name_count != o->num_classes ||
            json_object_set_new(root, "label_names", names_of(&context->arena, config)) == 0);
}
