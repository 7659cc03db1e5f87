/* Ready-made models, with the parameter names and initial distributions of their originals. Part of liblehr_train.
 * An options pointer may be NULL, and a field left at zero takes its default. */
#ifndef LEHR_MODELS_H
#define LEHR_MODELS_H

#include "train.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Composer's starter network: two convolutions and two linear layers, from [N, 1, H, W] to [N, classes]. */
lehr_module *lehr_mnist_model(lehr_context *context, int64_t classes);

typedef struct {
    int64_t num_classes; /* default 1000 */
    int64_t in_channels; /* default 3 */
    int64_t width;       /* of the first stage, which each later one doubles; default 64 */
} lehr_resnet_options;

/* torchvision's ResNet of depth 18, 34, 50, 101 or 152, from [N, in_channels, H, W] to [N, num_classes]. */
lehr_module *lehr_resnet(lehr_context *context, int depth, const lehr_resnet_options *options);

/* The fields have the names of Transformers' ViTConfig, and its defaults, but for the classes. */
typedef struct {
    int64_t num_classes;         /* default 1000 */
    int64_t image_size;          /* of both sides; default 224 */
    int64_t patch_size;          /* default 16 */
    int64_t num_channels;        /* default 3 */
    int64_t hidden_size;         /* default 768 */
    int64_t intermediate_size;   /* default 4 hidden_size */
    int64_t num_hidden_layers;   /* default 12 */
    int64_t num_attention_heads; /* default 12 */
    double layer_norm_eps;       /* default 1e-12; in timm's form 1e-6 */
    double hidden_dropout_prob, attention_probs_dropout_prob;
    bool no_qkv_bias;
    bool as_in_timm; /* with the parameters of timm's VisionTransformer, whose queries, keys and values are one layer */
} lehr_vit_options;

/* Transformers' ViTForImageClassification, from [N, num_channels, image_size, image_size] to [N, num_classes]. */
lehr_module *lehr_vit(lehr_context *context, const lehr_vit_options *options);

typedef struct {
    bool no_activation;
} lehr_mlp_options;

/* A Sequential, named `layers`, of linear layers from each width to the next, with ReLU between them. */
lehr_module *lehr_mlp(lehr_context *context, lehr_ints widths, const lehr_mlp_options *options);

typedef struct {
    int64_t hidden_size; /* default 128 */
    int64_t num_layers;  /* hidden ones; default 2 */
    double dropout;
} lehr_tabular_options;

/* For tables: the sum of a linear layer, `linear`, and of a perceptron, `layers`. */
lehr_module *lehr_tabular(lehr_context *context, int64_t inputs, int64_t outputs, const lehr_tabular_options *options);

typedef struct {
    int64_t input_size;  /* default 12 */
    int64_t hidden_size; /* default 96 */
    int64_t num_heads;   /* default 4 */
    int64_t num_layers;  /* default 2 */
    int64_t num_sources; /* default 2 */
} lehr_spatialnet_options;

/* A small SpatialNet, which attends over the frames of each frequency bin: from [N, bins, frames, input_size] to the
 * complex numbers [N, bins, frames, num_sources, 2]. */
lehr_module *lehr_spatialnet(lehr_context *context, const lehr_spatialnet_options *options);
/* SpatialNet's loss: the L1 distance, in the complex plane, between the outputs and targets of [N, num_sources, bins,
 * frames]. Complex targets have a last axis of 2. */
lehr_score lehr_score_complex_l1(lehr_graph *g, lehr_value outputs, lehr_value targets);

/* Language models, from tokens of [N, T] to logits of [N, T, vocab_size]. */

/* An embedding and a linear layer. */
lehr_module *lehr_embedhead(lehr_context *context, int64_t vocab_size, int64_t hidden_size);

/* Scales RoPE's frequencies for longer contexts. With only `factor` it is Transformers' "linear", and else "llama3". */
typedef struct {
    double factor; /* default 1 */
    double low_freq_factor, high_freq_factor;
    int64_t original_max_position_embeddings;
} lehr_rope_scaling;

/* Qwen 2 is a Llama with biases on its queries, keys and values. Qwen 3 has an RMSNorm on each head's query and key. */
typedef enum { LEHR_PLAIN_LLAMA, LEHR_QWEN2, LEHR_QWEN3 } lehr_llama_variant;

/* The fields have the names of Transformers' LlamaConfig, but the default sizes are those of a small model. */
typedef struct {
    int64_t vocab_size;          /* default 8192 */
    int64_t hidden_size;         /* default 256 */
    int64_t intermediate_size;   /* default 704 */
    int64_t num_hidden_layers;   /* default 4 */
    int64_t num_attention_heads; /* default 4 */
    int64_t num_key_value_heads; /* default num_attention_heads */
    int64_t head_dim;            /* default hidden_size / num_attention_heads */
    double rms_norm_eps;         /* default 1e-5 */
    double rope_theta;           /* default 10000 */
    lehr_rope_scaling rope_scaling;
    double attention_dropout;
    bool attention_bias, mlp_bias;
    bool tie_word_embeddings;
    const int64_t *pad_token_id; /* a token whose embedding gets no gradient from being read; default none */
    lehr_llama_variant variant;
} lehr_llama_options;

/* Transformers' LlamaForCausalLM, Qwen2ForCausalLM or Qwen3ForCausalLM. */
lehr_module *lehr_llama(lehr_context *context, const lehr_llama_options *options);

/* The fields have the names of Transformers' GPT2Config, and its defaults but for dropout. */
typedef struct {
    int64_t vocab_size;                         /* default 50257 */
    int64_t n_positions;                        /* the longest sequence; default 1024 */
    int64_t n_embd;                             /* default 768 */
    int64_t n_layer;                            /* default 12 */
    int64_t n_head;                             /* default 12 */
    int64_t n_inner;                            /* default 4 n_embd */
    double layer_norm_epsilon;                  /* default 1e-5 */
    double embd_pdrop, attn_pdrop, resid_pdrop; /* default 0, where Transformers has 0.1 */
} lehr_gpt2_options;

/* Transformers' GPT2LMHeadModel, whose head is tied to its embedding. */
lehr_module *lehr_gpt2(lehr_context *context, const lehr_gpt2_options *options);

#ifdef __cplusplus
}
#endif
#endif
