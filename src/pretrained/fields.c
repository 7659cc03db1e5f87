#include "pretrained/fields.h"

#include <math.h>

#include <lehr/models.h>

#define SIZE LEHR_FIELD_INTEGER, 1, LEHR_MAX_MODEL_SIZE
#define LAYERS LEHR_FIELD_INTEGER, 1, LEHR_MAX_LAYERS
#define POSITIVE LEHR_FIELD_NUMBER, LEHR_LEAST_POSITIVE, INFINITY
#define FACTOR LEHR_FIELD_NUMBER, 1, INFINITY
#define SHARE LEHR_FIELD_NUMBER, 0, 1
#define FLAG LEHR_FIELD_FLAG, 0, 1

#define GPT2(key) #key, offsetof(lehr_gpt2_options, key)
#define LLAMA(key) #key, offsetof(lehr_llama_options, key)
#define VIT(key) #key, offsetof(lehr_vit_options, key)
#define ROPE(key) #key, offsetof(lehr_rope_scaling, key)

const lehr_model_field lehr_gpt2_fields[] = {
    {GPT2(vocab_size), 50257, SIZE},
    {GPT2(n_positions), 1024, SIZE},
    {GPT2(n_embd), 768, SIZE},
    {GPT2(n_layer), 12, LAYERS},
    {GPT2(n_head), 12, SIZE},
    {GPT2(n_inner), 0, SIZE},
    {GPT2(layer_norm_epsilon), 1e-5, POSITIVE},
    {GPT2(embd_pdrop), 0.1, SHARE},
    {GPT2(attn_pdrop), 0.1, SHARE},
    {GPT2(resid_pdrop), 0.1, SHARE},
    {0},
};

const lehr_model_field lehr_llama_fields[] = {
    {LLAMA(vocab_size), 32000, SIZE},
    {LLAMA(hidden_size), 4096, SIZE},
    {LLAMA(intermediate_size), 11008, SIZE},
    {LLAMA(num_hidden_layers), 32, LAYERS},
    {LLAMA(num_attention_heads), 32, SIZE},
    {LLAMA(num_key_value_heads), 0, SIZE},
    {LLAMA(head_dim), 0, SIZE},
    {LLAMA(rms_norm_eps), 1e-6, POSITIVE},
    {LLAMA(rope_theta), 10000, POSITIVE},
    {LLAMA(attention_dropout), 0, SHARE},
    {LLAMA(attention_bias), 0, FLAG},
    {LLAMA(mlp_bias), 0, FLAG},
    {LLAMA(tie_word_embeddings), 0, FLAG},
    {0},
};

const lehr_model_field lehr_vit_fields[] = {
    {VIT(image_size), 224, SIZE},
    {VIT(patch_size), 16, SIZE},
    {VIT(num_channels), 3, SIZE},
    {VIT(hidden_size), 768, SIZE},
    {VIT(intermediate_size), 3072, SIZE},
    {VIT(num_hidden_layers), 12, LAYERS},
    {VIT(num_attention_heads), 12, SIZE},
    {VIT(layer_norm_eps), 1e-12, POSITIVE},
    {VIT(hidden_dropout_prob), 0, SHARE},
    {VIT(attention_probs_dropout_prob), 0, SHARE},
    {0},
};

const lehr_model_field lehr_linear_rope_fields[] = {{ROPE(factor), 0, FACTOR}, {0}};

const lehr_model_field lehr_llama3_rope_fields[] = {
    {ROPE(factor), 0, FACTOR},
    {ROPE(low_freq_factor), 0, POSITIVE},
    {ROPE(high_freq_factor), 0, POSITIVE},
    {ROPE(original_max_position_embeddings), 0, SIZE},
    {0},
};

const char *const lehr_llama_names[] = {[LEHR_PLAIN_LLAMA] = "llama", [LEHR_QWEN2] = "qwen2", [LEHR_QWEN3] = "qwen3"};
