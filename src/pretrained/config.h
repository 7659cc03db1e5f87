/* What the readers and writers of config.json share. */
#ifndef LEHR_PRETRAINED_CONFIG_H
#define LEHR_PRETRAINED_CONFIG_H

#include "pretrained/fields.h"
#include "pretrained/section.h"

/* Keys that Transformers may write for any model, and that do not affect its logits: where it came from, how it was
 * initialised, trained and run, and generation settings, which lehr takes from the command line. */
#define LEHR_COMMON_KEYS                                                                                               \
    "_* model_type architectures *_version transformers.js_config name_or_path dtype torch_dtype use_bfloat16 "        \
    "torchscript tf_legacy_loss initializer_range gradient_checkpointing use_cache return_dict output_* "              \
    "chunk_size_feed_forward attn_implementation id2label label2id num_labels problem_type finetuning_task "           \
    "task_specific_params tokenizer_class prefix *_token_id *_token_ids is_decoder tie_word_embeddings "               \
    "is_encoder_decoder=false add_cross_attention=false tie_encoder_decoder pruned_heads={} auto_map={} unsloth_* "    \
    "max_length min_length max_new_tokens do_sample early_stopping num_beam* temperature top_[kp] typical_p "          \
    "*_penalty *_ngram_size bad_words_ids num_return_sequences return_dict_in_generate remove_invalid_values "         \
    "*suppress_tokens *_cutoff"

/* Those of timm's pretrained_cfg, which old files have at their top level. images.c reads the first line. */
#define LEHR_TIMM_KEYS                                                                                                 \
    "input_size interpolation crop_pct crop_mode mean std "                                                            \
    "architecture tag source url file hf_hub_* custom_load=false test_* min_input_size fixed_input_size pool_size "    \
    "first_conv classifier label_descriptions label_offset=0 license description origin_url paper_* notes"

static inline int64_t lehr_config_size(lehr_config_section *s, const char *key, int64_t fallback) {
    return lehr_config_integer(s, key, fallback, 1, LEHR_MAX_MODEL_SIZE);
}

void lehr_read_config_fields(lehr_config_section *s, const lehr_model_field *fields, void *options);

/* Gives how many classes there are, and puts their names into the config. */
int64_t lehr_read_transformers_classes(lehr_config_section *s, lehr_model_config *config);

typedef struct {
    lehr_config_section arguments, stated; /* model_args, whose other keys are the caller's, and pretrained_cfg */
    int64_t classes, channels;
} lehr_timm_config;

/* What any of timm's configs has. It refuses top-level keys that have not been asked for. `poolings` are the values of
 * global_pool, as for lehr_config_expect. */
lehr_timm_config lehr_read_timm_config(lehr_config_section *s, const char *poolings, lehr_model_config *config);

void lehr_read_transformers_resnet(lehr_config_section *s, lehr_model_config *config);
void lehr_read_timm_resnet(lehr_config_section *s, lehr_model_config *config);
void lehr_read_transformers_vit(lehr_config_section *s, lehr_model_config *config);
bool lehr_is_timm_vit(lehr_config_section *s);
void lehr_read_timm_vit(lehr_config_section *s, lehr_model_config *config);

/* Each writer returns false if out of memory. Those for timm replace all that `root` holds. */

bool lehr_write_config_fields(json_t *object, const lehr_model_field *fields, const void *options);
bool lehr_write_model_type(json_t *root, const char *type, const char *class_name);
bool lehr_write_transformers_classes(lehr_context *context, json_t *root, const lehr_model_config *config,
                                     int64_t classes);
bool lehr_write_timm_config(lehr_context *context, json_t *root, const lehr_model_config *config,
                            const char *architecture, int64_t classes, int64_t channels);
bool lehr_write_timm_resnet(lehr_context *context, json_t *root, const lehr_model_config *config);
bool lehr_write_vit(lehr_context *context, json_t *root, const lehr_model_config *config);

/* The options as a pretrained_cfg, as far as it can state them. NULL if memory is short. */
json_t *lehr_timm_preprocessing(const lehr_image_options *options, int64_t channels);
/* Likewise as a preprocessor_config.json. */
json_t *lehr_transformers_preprocessing(const lehr_image_options *options);

#endif
