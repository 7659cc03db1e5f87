/* config.json, to and from a model's options. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "models/parts.h"
#include "pretrained/fields.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"

enum { RESNET_WIDTH = 64, SHOWN_BYTES = 200 };

/* Reading. */

typedef struct {
    lehr_context *context;
    const char *path;
    const json_t *object;
} section;

/* NULL if it is missing or null. */
static const json_t *value_of(section s, const char *key) {
    const json_t *value = json_object_get(s.object, key);
    return json_is_null(value) ? NULL : value;
}

static section within(section s, const char *key) { return (section){s.context, s.path, value_of(s, key)}; }

/* Compact JSON. */
static const char *text_of(section s, const char *key) {
    const json_t *value = json_object_get(s.object, key);
    char *dumped = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    const char *text = lehr_format(&s.context->arena, "%.*s", SHOWN_BYTES, dumped ? dumped : "missing");
    free(dumped);
    return text;
}

static void refuse(section s, const char *key, const char *remedy) {
    lehr_fail(s.context, LEHR_ERROR_FILE, "%s: %s is %s; %s", s.path, key, text_of(s, key), remedy);
}

/* Fails unless the key is missing, or has one of the values that lehr implements: JSON, with " or " between. */
static void expect(section s, const char *key, const char *values) {
    lehr_arena *arena = &s.context->arena;
    if (value_of(s, key) && !strstr(lehr_format(arena, " %s ", values), lehr_format(arena, " %s ", text_of(s, key))))
        refuse(s, key, lehr_format(arena, "lehr implements only %s, so use another model", values));
}

static bool is_text(section s, const char *key, const char *text) {
    const char *found = json_string_value(value_of(s, key));
    return found && strcmp(found, text) == 0;
}

static int64_t integer_of(section s, const char *key, int64_t fallback, int64_t low, int64_t high) {
    const json_t *value = value_of(s, key);
    if (value && !(json_is_integer(value) && json_integer_value(value) >= low && json_integer_value(value) <= high))
        refuse(s, key,
               lehr_format(&s.context->arena, "make it a whole number from %" PRId64 " to %" PRId64, low, high));
    return value ? json_integer_value(value) : fallback;
}

static int64_t size_of(section s, const char *key, int64_t fallback) {
    return integer_of(s, key, fallback, 1, LEHR_MAX_MODEL_SIZE);
}

static double number_of(section s, const char *key, double fallback, double low, double high) {
    const json_t *value = value_of(s, key);
    if (value && !(json_is_number(value) && json_number_value(value) >= low && json_number_value(value) <= high))
        refuse(s, key,
               lehr_format(&s.context->arena,
                           isinf(high) ? "make it a number of %g or more" : "make it a number from %g to %g", low,
                           high));
    return value ? json_number_value(value) : fallback;
}

static void read_fields(section s, const lehr_model_field *fields, void *options) {
    for (const lehr_model_field *f = fields; f->key; f++) {
        void *place = (char *)options + f->offset;
        const json_t *value = value_of(s, f->key);
        if (f->type == LEHR_FIELD_INTEGER)
            *(int64_t *)place = integer_of(s, f->key, (int64_t)f->fallback, (int64_t)f->low, (int64_t)f->high);
        else if (f->type == LEHR_FIELD_NUMBER)
            *(double *)place = number_of(s, f->key, f->fallback, f->low, f->high);
        else if (!value || json_is_boolean(value))
            *(bool *)place = json_is_true(value);
        else
            refuse(s, f->key, "make it true or false");
    }
}

/* One token, or a list of them. */
static lehr_ints tokens_of(section s, const char *key) {
    const json_t *value = value_of(s, key);
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    int64_t *tokens = LEHR_NEW(&s.context->arena, int64_t, count);
    for (size_t i = 0; tokens && i < count; i++) {
        const json_t *token = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(token))
            refuse(s, key, "make it a token's number");
        tokens[i] = json_integer_value(token);
    }
    return tokens && count > 0 ? (lehr_ints){(int)count, tokens} : (lehr_ints){0};
}

static void read_gpt2(section s, lehr_model_config *config) {
    config->architecture = LEHR_GPT2;
    read_fields(s, lehr_gpt2_fields, &config->gpt2);
    expect(s, "activation_function", "\"gelu_new\" or \"gelu_pytorch_tanh\" or \"gelu_fast\"");
    expect(s, "scale_attn_weights", "true");
    expect(s, "scale_attn_by_inverse_layer_idx", "false");
    expect(s, "add_cross_attention", "false");
    expect(s, "tie_word_embeddings", "true");
}

static void read_rope(section s, lehr_llama_options *options) {
    const char *type = value_of(s, "rope_type") ? "rope_type" : "type";
    expect(s, type, "\"default\" or \"linear\" or \"llama3\"");
    expect(s, "partial_rotary_factor", "1 or 1.0");
    options->rope_theta = number_of(s, "rope_theta", options->rope_theta, LEHR_LEAST_POSITIVE, INFINITY);
    const lehr_model_field *fields = is_text(s, type, "llama3")   ? lehr_llama3_rope_fields
                                     : is_text(s, type, "linear") ? lehr_linear_rope_fields
                                                                  : NULL;
    for (const lehr_model_field *f = fields; f && f->key; f++)
        if (!value_of(s, f->key))
            refuse(s, f->key, "this kind of RoPE scaling needs it");
    if (fields)
        read_fields(s, fields, &options->rope_scaling);
}

/* Transformers 5 has rope_parameters, where 4 has rope_theta and rope_scaling. */
static void read_llama(section s, lehr_model_config *config) {
    config->architecture = LEHR_LLAMA;
    read_fields(s, lehr_llama_fields, &config->llama);
    expect(s, "hidden_act", "\"silu\" or \"swish\"");
    expect(s, "partial_rotary_factor", "1 or 1.0");
    const char *rope = value_of(s, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    if (value_of(s, rope) && !json_is_object(value_of(s, rope)))
        refuse(s, rope, "make it an object, or null");
    read_rope(within(s, rope), &config->llama);
    config->llama.pad_token_id = tokens_of(s, "pad_token_id").at;
}

static const struct {
    int depth;
    const char *name, *layer_type, *depths;
} resnets[] = {
    {18, "resnet18", "basic", "[2,2,2,2]"},         {34, "resnet34", "basic", "[3,4,6,3]"},
    {50, "resnet50", "bottleneck", "[3,4,6,3]"},    {101, "resnet101", "bottleneck", "[3,4,23,3]"},
    {152, "resnet152", "bottleneck", "[3,8,36,3]"},
};

/* The shapes of the weights show whether the stages are as wide as lehr's. */
static void read_transformers_resnet(section s, lehr_model_config *config) {
    config->architecture = LEHR_RESNET;
    const char *layer_type = is_text(s, "layer_type", "basic") ? "basic" : "bottleneck";
    const char *depths = value_of(s, "depths") ? text_of(s, "depths") : "[3,4,6,3]";
    for (int i = 0; i < LEHR_LENGTH(resnets); i++)
        if (strcmp(layer_type, resnets[i].layer_type) == 0 && strcmp(depths, resnets[i].depths) == 0)
            config->resnet_depth = resnets[i].depth;
    if (!config->resnet_depth)
        refuse(s, "depths", "lehr has the ResNets of depth 18, 34, 50, 101 and 152, so use one of those");
    expect(s, "hidden_act", "\"relu\"");
    expect(s, "downsample_in_first_stage", "false");
    expect(s, "downsample_in_bottleneck", "false");
    const int64_t labels = (int64_t)json_object_size(value_of(s, "id2label"));
    config->resnet.num_classes = size_of(s, "num_labels", labels > 0 ? labels : 2);
    config->resnet.in_channels = size_of(s, "num_channels", 3);
    config->resnet.width = size_of(s, "embedding_size", RESNET_WIDTH);
}

static void read_timm_resnet(section s, lehr_model_config *config) {
    config->architecture = LEHR_RESNET;
    for (int i = 0; i < LEHR_LENGTH(resnets); i++)
        if (is_text(s, "architecture", resnets[i].name))
            config->resnet_depth = resnets[i].depth;
    if (!config->resnet_depth)
        refuse(s, "architecture",
               "lehr has resnet18, resnet34, resnet50, resnet101 and resnet152, so use one of those");
    expect(s, "global_pool", "\"avg\"");
    const section arguments = within(s, "model_args");
    if (json_object_size(arguments.object) > (value_of(arguments, "in_chans") != NULL))
        refuse(s, "model_args", "lehr implements only in_chans, so use another model");
    config->resnet.num_classes = size_of(s, "num_classes", 1000);
    config->resnet.in_channels = size_of(arguments, "in_chans", 3);
}

lehr_model_config lehr_read_model_config(lehr_context *context, const lehr_pretrained *pretrained) {
    lehr_model_config config = {0};
    if (!pretrained || !pretrained->config) {
        lehr_fail(context, LEHR_ERROR_FILE, "%s has no " LEHR_CONFIG_FILE "; name the model and its sizes yourself",
                  pretrained ? pretrained->folder : "the pretrained model");
        return config;
    }
    json_t *root = lehr_read_json_object(context, pretrained->config);
    const section s = {context, pretrained->config, root};
    if (value_of(s, "quantization_config"))
        refuse(s, "quantization_config", "use weights of f32, f16 or bf16");
    else if (is_text(s, "model_type", "gpt2"))
        read_gpt2(s, &config);
    else if (is_text(s, "model_type", "llama"))
        read_llama(s, &config);
    else if (is_text(s, "model_type", "resnet"))
        read_transformers_resnet(s, &config);
    else if (value_of(s, "architecture"))
        read_timm_resnet(s, &config);
    else
        refuse(s, "model_type", "lehr has gpt2, llama and resnet, so use one of those, or write the model in C");
    config.end_tokens = tokens_of(s, "eos_token_id");
    json_decref(root);
    return lehr_failed(context) ? (lehr_model_config){0} : config;
}

lehr_module *lehr_model_from_config(lehr_context *context, const lehr_model_config *config) {
    switch (config ? config->architecture : LEHR_NO_ARCHITECTURE) {
    case LEHR_GPT2:
        return lehr_gpt2(context, &config->gpt2);
    case LEHR_LLAMA:
        return lehr_llama(context, &config->llama);
    case LEHR_RESNET:
        return lehr_resnet(context, config->resnet_depth, &config->resnet);
    default:
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the model's config has no architecture; set one");
        return NULL;
    }
}

/* Writing. Each function gives whether memory sufficed. */

static bool write_fields(json_t *object, const lehr_model_field *fields, const void *options) {
    bool whole = object != NULL;
    for (const lehr_model_field *f = fields; whole && f->key; f++) {
        const void *place = (const char *)options + f->offset;
        whole = json_object_set_new(object, f->key,
                                    f->type == LEHR_FIELD_INTEGER  ? json_integer(*(const int64_t *)place)
                                    : f->type == LEHR_FIELD_NUMBER ? json_real(*(const double *)place)
                                                                   : json_boolean(*(const bool *)place)) == 0;
    }
    return whole;
}

/* Transformers' default for a token that is not named may lie outside the vocabulary. */
static bool write_language_model(json_t *root, const char *type, const char *class_name) {
    return json_object_update_new(root, json_pack("{s:s, s:[s], s:s, s:s}", "model_type", type, "architectures",
                                                  class_name, "dtype", "float32", "torch_dtype", "float32")) == 0 &&
           json_object_update_missing_new(root, json_pack("{s:n, s:n}", "bos_token_id", "eos_token_id")) == 0;
}

static bool write_llama(json_t *root, const lehr_llama_options *o) {
    const bool is_llama3 = o->rope_scaling.original_max_position_embeddings != 0;
    json_t *scaling =
        o->rope_scaling.factor == 1 ? json_null() : json_pack("{s:s}", "rope_type", is_llama3 ? "llama3" : "linear");
    (void)json_object_del(root, "rope_parameters");
    return json_object_set_new(root, "rope_scaling", scaling) == 0 &&
           (json_is_null(scaling) ||
            write_fields(scaling, is_llama3 ? lehr_llama3_rope_fields : lehr_linear_rope_fields, &o->rope_scaling)) &&
           json_object_set_new(root, "pad_token_id", o->pad_token_id ? json_integer(*o->pad_token_id) : json_null()) ==
               0 &&
           write_fields(root, lehr_llama_fields, o) && write_language_model(root, "llama", "LlamaForCausalLM");
}

/* The weights have torchvision's names, which timm shares. Its config has no word for another width. */
static bool write_resnet(lehr_context *context, json_t *root, int depth, const lehr_resnet_options *o) {
    return json_object_clear(root) == 0 &&
           json_object_update_new(root, json_pack("{s:s, s:I, s:{s:I}}", "architecture",
                                                  lehr_format(&context->arena, "resnet%d", depth), "num_classes",
                                                  (json_int_t)o->num_classes, "model_args", "in_chans",
                                                  (json_int_t)o->in_channels)) == 0;
}

static bool write_config(lehr_context *context, json_t *root, lehr_model_config config) {
    if (config.architecture == LEHR_GPT2)
        return lehr_settle_gpt2(context, &config.gpt2) && write_fields(root, lehr_gpt2_fields, &config.gpt2) &&
               write_language_model(root, "gpt2", "GPT2LMHeadModel");
    if (config.architecture == LEHR_LLAMA)
        return lehr_settle_llama(context, &config.llama) && write_llama(root, &config.llama);
    return lehr_settle_resnet(context, &config.resnet) &&
           write_resnet(context, root, config.resnet_depth, &config.resnet);
}

const char *lehr_config_text(lehr_context *context, const lehr_model_config *config, const lehr_pretrained *origin) {
    json_t *root = origin && origin->config ? lehr_read_json_object(context, origin->config) : json_object();
    if (root && !write_config(context, root, *config))
        lehr_error_no_memory(&context->error, sizeof *config);
    return lehr_json_text(context, root);
}
