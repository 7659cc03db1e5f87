/* config.json, to and from a model's options. */
#include <math.h>
#include <string.h>

#include "models/parts.h"
#include "pretrained/config.h"
#include "runtime/context.h"

/* Reading. */

/* Transformers builds the mask and the cache of any language model from these. */
#define DECODER_KEYS LEHR_COMMON_KEYS " is_causal=true use_sliding_window=false"

/* Transformers takes each first name for the second, and lets it win. */
static const char *const gpt2_aliases[][2] = {{"hidden_size", "n_embd"},
                                              {"max_position_embeddings", "n_positions"},
                                              {"num_attention_heads", "n_head"},
                                              {"num_hidden_layers", "n_layer"}};

static void read_field(lehr_config_section *s, const char *key, const lehr_model_field *f, void *options) {
    void *place = (char *)options + f->offset;
    if (f->type == LEHR_FIELD_INTEGER)
        *(int64_t *)place = lehr_config_integer(s, key, (int64_t)f->fallback, (int64_t)f->low, (int64_t)f->high);
    else if (f->type == LEHR_FIELD_NUMBER)
        *(double *)place = lehr_config_number(s, key, f->fallback, f->low, f->high);
    else
        *(bool *)place = lehr_config_flag(s, key, false);
}

void lehr_read_config_fields(lehr_config_section *s, const lehr_model_field *fields, void *options) {
    for (const lehr_model_field *f = fields; f->key; f++)
        read_field(s, f->key, f, options);
}

/* One token, or a list of them. */
static lehr_ints tokens_of(lehr_config_section *s, const char *key) {
    const json_t *value = lehr_config_value(s, key);
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    int64_t *tokens = LEHR_NEW(&s->context->arena, int64_t, count);
    for (size_t i = 0; tokens && i < count; i++) {
        const json_t *token = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(token))
            lehr_config_refuse(s, key, "make it a token's number");
        tokens[i] = json_integer_value(token);
    }
    return tokens && count > 0 ? (lehr_ints){(int)count, tokens} : (lehr_ints){0};
}

/* Those of generation_config.json win, as in Transformers: a chat model often names its end of a turn only there. */
static lehr_ints end_tokens_of(lehr_config_section *s) {
    const char *path = lehr_pretrained_file(s->context, s->pretrained, LEHR_GENERATION_FILE);
    lehr_config_section generation = path ? lehr_open_config(s->context, s->pretrained, path) : *s;
    const lehr_ints tokens =
        tokens_of(lehr_config_value(&generation, "eos_token_id") ? &generation : s, "eos_token_id");
    json_decref(path ? generation.object : NULL);
    return tokens;
}

static void read_gpt2(lehr_config_section *s, lehr_model_config *config) {
    config->architecture = LEHR_GPT2;
    lehr_read_config_fields(s, lehr_gpt2_fields, &config->gpt2);
    for (const lehr_model_field *f = lehr_gpt2_fields; f->key; f++)
        for (int i = 0; i < LEHR_LENGTH(gpt2_aliases); i++)
            if (strcmp(f->key, gpt2_aliases[i][1]) == 0 && lehr_config_value(s, gpt2_aliases[i][0]))
                read_field(s, gpt2_aliases[i][0], f, &config->gpt2);
    lehr_config_expect(s, "activation_function", "\"gelu_new\" or \"gelu_pytorch_tanh\" or \"gelu_fast\"");
    lehr_config_expect(s, "scale_attn_weights", "true");
    lehr_config_expect(s, "scale_attn_by_inverse_layer_idx", "false");
    lehr_config_expect(s, "add_cross_attention", "false");
    lehr_config_expect(s, "tie_word_embeddings", "true");
    lehr_config_no_other_keys(s, DECODER_KEYS
                              " n_ctx n_special=0 predict_special_tokens summary_* reorder_and_upcast_attn");
}

/* Transformers 5 has rope_parameters, where 4 has rope_theta and rope_scaling. */
static void read_rope(lehr_config_section *config, lehr_llama_options *options) {
    lehr_config_section newer = lehr_config_within(config, "rope_parameters");
    lehr_config_section older = lehr_config_within(config, "rope_scaling");
    lehr_config_section *s = json_object_size(older.object) > 0 ? &older : &newer;
    const char *type = lehr_config_value(s, "rope_type") ? "rope_type" : "type";
    lehr_config_expect(s, type, "\"default\" or \"linear\" or \"llama3\"");
    lehr_config_expect(s, "partial_rotary_factor", "1 or 1.0");
    options->rope_theta = lehr_config_number(s, "rope_theta", options->rope_theta, LEHR_LEAST_POSITIVE, INFINITY);
    const lehr_model_field *fields = lehr_config_is(s, type, "llama3")   ? lehr_llama3_rope_fields
                                     : lehr_config_is(s, type, "linear") ? lehr_linear_rope_fields
                                                                         : NULL;
    for (const lehr_model_field *f = fields; f && f->key; f++) {
        const bool is_outside =
            strcmp(f->key, "original_max_position_embeddings") == 0 && lehr_config_value(config, f->key);
        if (!lehr_config_value(s, f->key) && !is_outside)
            lehr_config_refuse(s, f->key, "this kind of RoPE scaling needs it");
        read_field(is_outside ? config : s, f->key, f, &options->rope_scaling);
    }
    lehr_config_no_other_keys(s, "type factor original_max_position_embeddings");
}

static bool attends_to_all(const json_t *layer_types) {
    for (size_t i = 0; i < json_array_size(layer_types); i++) {
        const char *type = json_string_value(json_array_get(layer_types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return false;
    }
    return true;
}

/* Its defaults are not Llama's, and it ignores the keys for biases that it does not have. */
static void read_qwen(lehr_config_section *s, lehr_llama_options *o) {
    o->vocab_size = lehr_config_size(s, "vocab_size", 151936);
    o->intermediate_size = lehr_config_size(s, "intermediate_size", 22016);
    if (!json_object_get(s->object, "num_key_value_heads"))
        o->num_key_value_heads = 32;
    if (o->variant == LEHR_QWEN3)
        o->head_dim = lehr_config_size(s, "head_dim", 128);
    o->attention_bias &= o->variant == LEHR_QWEN3;
    o->mlp_bias = false;
    lehr_config_expect(s, "use_sliding_window", "false");
    lehr_config_value(s, "sliding_window");
    lehr_config_value(s, "max_window_layers");
}

static void read_llama(lehr_config_section *s, lehr_model_config *config, lehr_llama_variant variant) {
    config->architecture = LEHR_LLAMA;
    config->llama.variant = variant;
    lehr_read_config_fields(s, lehr_llama_fields, &config->llama);
    if (variant != LEHR_PLAIN_LLAMA)
        read_qwen(s, &config->llama);
    lehr_config_expect(s, "hidden_act", "\"silu\" or \"swish\"");
    lehr_config_expect(s, "partial_rotary_factor", "1 or 1.0");
    read_rope(s, &config->llama);
    config->llama.pad_token_id = tokens_of(s, "pad_token_id").at;
    if (attends_to_all(json_object_get(s->object, "layer_types")))
        lehr_config_value(s, "layer_types");
    lehr_config_no_other_keys(s, DECODER_KEYS " *max_position_embeddings max_sequence_length pretraining_tp "
                                              "is_llama_config rope_interleaved=false bias=false use_mrope=false");
}

lehr_model_config lehr_read_model_config(lehr_context *context, const lehr_pretrained *pretrained) {
    lehr_model_config config = {0};
    if (!pretrained || !pretrained->config) {
        lehr_fail(context, LEHR_ERROR_FILE, "%s has no " LEHR_CONFIG_FILE "; name the model and its sizes yourself",
                  pretrained ? pretrained->folder : "the pretrained model");
        return config;
    }
    lehr_config_section s = lehr_open_config(context, pretrained, pretrained->config);
    if (lehr_config_value(&s, "quantization_config"))
        lehr_config_refuse(&s, "quantization_config", "use weights of f32, f16 or bf16");
    else if (lehr_config_is(&s, "model_type", "gpt2"))
        read_gpt2(&s, &config);
    else if (lehr_config_is(&s, "model_type", "llama"))
        read_llama(&s, &config, LEHR_PLAIN_LLAMA);
    else if (lehr_config_is(&s, "model_type", "qwen2"))
        read_llama(&s, &config, LEHR_QWEN2);
    else if (lehr_config_is(&s, "model_type", "qwen3"))
        read_llama(&s, &config, LEHR_QWEN3);
    else if (lehr_config_is(&s, "model_type", "resnet"))
        lehr_read_transformers_resnet(&s, &config);
    else if (lehr_config_is(&s, "model_type", "vit"))
        lehr_read_transformers_vit(&s, &config);
    else if (lehr_is_timm_vit(&s))
        lehr_read_timm_vit(&s, &config);
    else if (lehr_config_value(&s, "architecture"))
        lehr_read_timm_resnet(&s, &config);
    else
        lehr_config_refuse(
            &s, "model_type",
            "lehr has gpt2, llama, qwen2, qwen3, resnet and vit, so use one of those, or write the model in C");
    config.end_tokens = end_tokens_of(&s);
    json_decref(s.object);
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
    case LEHR_VIT:
        return lehr_vit(context, &config->vit);
    default:
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the model's config has no architecture; set one");
        return NULL;
    }
}

/* Writing. Each function gives whether memory sufficed. */

bool lehr_write_config_fields(json_t *object, const lehr_model_field *fields, const void *options) {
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

bool lehr_write_model_type(json_t *root, const char *type, const char *class_name) {
    return json_object_update_new(root, json_pack("{s:s, s:[s], s:s, s:s}", "model_type", type, "architectures",
                                                  class_name, "dtype", "float32", "torch_dtype", "float32")) == 0;
}

/* Transformers' default for a token that is not named may lie outside the vocabulary. */
static bool write_language_model(json_t *root, const char *type, const char *class_name) {
    return lehr_write_model_type(root, type, class_name) &&
           json_object_update_missing_new(root, json_pack("{s:n, s:n}", "bos_token_id", "eos_token_id")) == 0;
}

static bool write_llama(json_t *root, const lehr_llama_options *o) {
    static const char *const classes[] = {"LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"};
    const bool is_llama3 = o->rope_scaling.original_max_position_embeddings != 0;
    json_t *scaling =
        o->rope_scaling.factor == 1 ? json_null() : json_pack("{s:s}", "rope_type", is_llama3 ? "llama3" : "linear");
    (void)json_object_del(root, "rope_parameters");
    (void)json_object_del(root, "layer_types");
    (void)json_object_del(root, "original_max_position_embeddings");
    return json_object_set_new(root, "rope_scaling", scaling) == 0 &&
           (json_is_null(scaling) ||
            lehr_write_config_fields(scaling, is_llama3 ? lehr_llama3_rope_fields : lehr_linear_rope_fields,
                                     &o->rope_scaling)) &&
           json_object_set_new(root, "pad_token_id", o->pad_token_id ? json_integer(*o->pad_token_id) : json_null()) ==
               0 &&
           lehr_write_config_fields(root, lehr_llama_fields, o) &&
           write_language_model(root, lehr_llama_names[o->variant], classes[o->variant]);
}

static bool write_gpt2(json_t *root, const lehr_gpt2_options *o) {
    for (int i = 0; i < LEHR_LENGTH(gpt2_aliases); i++)
        (void)json_object_del(root, gpt2_aliases[i][0]);
    return lehr_write_config_fields(root, lehr_gpt2_fields, o) && write_language_model(root, "gpt2", "GPT2LMHeadModel");
}

static bool write_config(lehr_context *context, json_t *root, lehr_model_config config) {
    if (config.architecture == LEHR_GPT2)
        return lehr_settle_gpt2(context, &config.gpt2) && write_gpt2(root, &config.gpt2);
    if (config.architecture == LEHR_LLAMA)
        return lehr_settle_llama(context, &config.llama) && write_llama(root, &config.llama);
    if (config.architecture == LEHR_VIT)
        return lehr_settle_vit(context, &config.vit) && lehr_write_vit(context, root, &config);
    return lehr_settle_resnet(context, &config.resnet) && lehr_write_timm_resnet(context, root, &config);
}

const char *lehr_config_text(lehr_context *context, const lehr_model_config *config, const lehr_pretrained *origin) {
    json_t *root = origin && origin->config ? lehr_read_json_object(context, origin->config) : json_object();
    if (root && !write_config(context, root, *config))
        lehr_error_no_memory(&context->error, sizeof *config);
    return lehr_json_text(context, root);
}
