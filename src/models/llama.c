/* Llama and Qwen, as Transformers has them. */
#include <inttypes.h>
#include <math.h>

#include "models/decoder.h"

static const char name[] = "llama";
#define INITIAL_DEVIATION 0.02

typedef struct {
    lehr_llama_options options;
    lehr_tensor *frequencies; /* NULL unless RoPE is scaled */
    const lehr_decoder *decoder;
} llama_config;

static lehr_value attention_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const llama_config *config = lehr_module_config(self);
    const lehr_llama_options *o = &config->options;
    lehr_value q = lehr_split_heads(g, CALL(g, self, "q_proj", x), o->num_attention_heads, o->head_dim);
    lehr_value k = lehr_split_heads(g, CALL(g, self, "k_proj", x), o->num_key_value_heads, o->head_dim);
    const lehr_value v = lehr_split_heads(g, CALL(g, self, "v_proj", x), o->num_key_value_heads, o->head_dim);
    if (o->variant == LEHR_QWEN3) {
        q = CALL(g, self, "q_norm", q);
        k = CALL(g, self, "k_norm", k);
    }
    const lehr_rope_options rope = {.base = o->rope_theta,
                                    .offset = lehr_rope_offset(config->decoder),
                                    .frequencies =
                                        config->frequencies ? lehr_input(g, config->frequencies) : LEHR_NO_VALUE};
    q = lehr_rope(g, q, &rope);
    k = lehr_rope(g, k, &rope);
    x = lehr_causal_attention(g, config->decoder, q, k, v, lehr_is_training(self) ? o->attention_dropout : 0);
    return CALL(g, self, "o_proj", lehr_merge_heads(g, x));
}

static lehr_value mlp_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value gate = lehr_silu(g, CALL(g, self, "gate_proj", x));
    return CALL(g, self, "down_proj", lehr_mul(g, gate, CALL(g, self, "up_proj", x)));
}

static lehr_value layer_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_add(g, x, CALL(g, self, "self_attn", CALL(g, self, "input_layernorm", x)));
    return lehr_add(g, x, CALL(g, self, "mlp", CALL(g, self, "post_attention_layernorm", x)));
}

static lehr_value body_forward(lehr_graph *g, lehr_module *self, lehr_value tokens) {
    return CALL(g, self, "norm", CALL(g, self, "layers", CALL(g, self, "embed_tokens", tokens)));
}

static lehr_module *linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias) {
    lehr_module *layer = lehr_nn_linear(context, inputs, outputs, bias);
    if (bias)
        lehr_tensor_fill(lehr_get_tensor(layer, "bias"), 0);
    return lehr_with_normal_weight(layer, INITIAL_DEVIATION);
}

static lehr_module *norm(lehr_context *context, const lehr_llama_options *o, int64_t size) {
    return lehr_nn_rms_norm(context, LEHR_INTS(size), &(lehr_norm_options){.eps = o->rms_norm_eps});
}

static lehr_module *attention(lehr_context *context, const llama_config *config) {
    const lehr_llama_options *o = &config->options;
    const int64_t queries = o->num_attention_heads * o->head_dim, keys = o->num_key_value_heads * o->head_dim;
    const bool has_biases = o->attention_bias || o->variant == LEHR_QWEN2;
    lehr_module *module = lehr_module_create(context, "LlamaAttention", attention_forward);
    lehr_module_set_config(module, config, sizeof *config);
    lehr_add_module(module, "q_proj", linear(context, o->hidden_size, queries, has_biases));
    lehr_add_module(module, "k_proj", linear(context, o->hidden_size, keys, has_biases));
    lehr_add_module(module, "v_proj", linear(context, o->hidden_size, keys, has_biases));
    lehr_add_module(module, "o_proj", linear(context, queries, o->hidden_size, o->attention_bias));
    if (o->variant == LEHR_QWEN3) {
        lehr_add_module(module, "q_norm", norm(context, o, o->head_dim));
        lehr_add_module(module, "k_norm", norm(context, o, o->head_dim));
    }
    return module;
}

static lehr_module *mlp(lehr_context *context, const lehr_llama_options *o) {
    lehr_module *module = lehr_module_create(context, "LlamaMLP", mlp_forward);
    lehr_add_module(module, "gate_proj", linear(context, o->hidden_size, o->intermediate_size, o->mlp_bias));
    lehr_add_module(module, "up_proj", linear(context, o->hidden_size, o->intermediate_size, o->mlp_bias));
    lehr_add_module(module, "down_proj", linear(context, o->intermediate_size, o->hidden_size, o->mlp_bias));
    return module;
}

static lehr_module *layer(lehr_context *context, const llama_config *config) {
    const lehr_llama_options *o = &config->options;
    lehr_module *module = lehr_module_create(context, "LlamaDecoderLayer", layer_forward);
    lehr_add_module(module, "self_attn", attention(context, config));
    lehr_add_module(module, "mlp", mlp(context, o));
    lehr_add_module(module, "input_layernorm", norm(context, o, o->hidden_size));
    lehr_add_module(module, "post_attention_layernorm", norm(context, o, o->hidden_size));
    return module;
}

/* Llama 3 slows the long waves, keeps the short ones, and blends the two in between. */
static double scaled_frequency(const lehr_rope_scaling *s, double frequency) {
    if (s->original_max_position_embeddings == 0)
        return frequency / s->factor;
    const double turns = (double)s->original_max_position_embeddings * frequency / (2 * M_PI);
    const double kept = fmin(fmax((turns - s->low_freq_factor) / (s->high_freq_factor - s->low_freq_factor), 0), 1);
    return frequency * (kept + (1 - kept) / s->factor);
}

static lehr_tensor *scaled_frequencies(lehr_context *context, const lehr_llama_options *o) {
    const int64_t pairs = o->head_dim / 2;
    lehr_tensor *frequencies = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(pairs));
    for (int64_t j = 0; frequencies && j < pairs; j++)
        lehr_tensor_set(frequencies, j,
                        scaled_frequency(&o->rope_scaling, pow(o->rope_theta, -(double)j / (double)pairs)));
    return frequencies;
}

static lehr_module *embedding(lehr_context *context, const lehr_llama_options *o) {
    const lehr_embedding_options padding = {.padding_idx = o->pad_token_id};
    lehr_module *module = lehr_nn_embedding(context, o->vocab_size, o->hidden_size, &padding);
    lehr_tensor *weight = lehr_get_tensor(lehr_with_normal_weight(module, INITIAL_DEVIATION), "weight");
    for (int64_t i = 0; weight && o->pad_token_id && i < o->hidden_size; i++)
        lehr_tensor_set(weight, (*o->pad_token_id + o->vocab_size) % o->vocab_size * o->hidden_size + i, 0);
    return module;
}

static lehr_module *body(lehr_context *context, const lehr_llama_options *o, const lehr_decoder *decoder) {
    const llama_config config = {*o, o->rope_scaling.factor != 1 ? scaled_frequencies(context, o) : NULL, decoder};
    lehr_module *module = lehr_module_create(context, "LlamaModel", body_forward);
    lehr_add_module(module, "embed_tokens", embedding(context, o));
    lehr_module *layers = lehr_add_module(module, "layers", lehr_nn_sequential(context, NULL, 0));
    for (int64_t i = 0; i < o->num_hidden_layers && !lehr_failed(context); i++)
        lehr_add_numbered(layers, i, layer(context, &config));
    lehr_add_module(module, "norm", norm(context, o, o->hidden_size));
    return module;
}

static void settle_scaling(lehr_context *context, lehr_rope_scaling *s) {
    if (s->factor == 0)
        s->factor = 1;
    const bool is_linear = !s->original_max_position_embeddings && s->low_freq_factor == 0 && s->high_freq_factor == 0;
    if (!(s->factor >= 1 && isfinite(s->factor)))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "llama: rope_scaling.factor is %g; use 1 or more", s->factor);
    else if (!is_linear && !(s->original_max_position_embeddings > 0 && s->low_freq_factor > 0 &&
                             s->high_freq_factor > s->low_freq_factor))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "llama: rope_scaling has original_max_position_embeddings %" PRId64
                  ", low_freq_factor %g and high_freq_factor %g; make all positive, and the last above the second",
                  s->original_max_position_embeddings, s->low_freq_factor, s->high_freq_factor);
}

bool lehr_settle_llama(lehr_context *context, lehr_llama_options *o) {
    SETTLE(context, name, o, vocab_size, 8192);
    SETTLE(context, name, o, hidden_size, 256);
    SETTLE(context, name, o, intermediate_size, 704);
    SETTLE(context, name, o, num_hidden_layers, 4);
    SETTLE(context, name, o, num_attention_heads, 4);
    SETTLE(context, name, o, num_key_value_heads, o->num_attention_heads);
    if (o->head_dim == 0)
        CHECK_DIVIDES(context, name, o, num_attention_heads, hidden_size);
    SETTLE(context, name, o, head_dim, o->hidden_size / o->num_attention_heads);
    if (o->head_dim % 2 != 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "llama: head_dim, by default hidden_size / num_attention_heads, is %" PRId64
                  "; make it even, as RoPE turns pairs",
                  o->head_dim);
    if (o->rms_norm_eps == 0)
        o->rms_norm_eps = 1e-5;
    if (o->rope_theta == 0)
        o->rope_theta = 10000;
    if (o->variant < LEHR_PLAIN_LLAMA || o->variant > LEHR_QWEN3)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "llama: the variant is %d; use a lehr_llama_variant", (int)o->variant);
    if ((o->variant != LEHR_PLAIN_LLAMA && o->mlp_bias) || (o->variant == LEHR_QWEN2 && o->attention_bias))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "llama: Qwen has no mlp_bias, and Qwen 2 no attention_bias; leave it out");
    settle_scaling(context, &o->rope_scaling);
    return CHECK_DIVIDES(context, name, o, num_key_value_heads, num_attention_heads);
}

lehr_module *lehr_llama(lehr_context *context, const lehr_llama_options *options) {
    lehr_llama_options o = options ? *options : (lehr_llama_options){0};
    if (!lehr_settle_llama(context, &o))
        return NULL;
    lehr_module *model = lehr_causal_lm(context, "LlamaForCausalLM", (lehr_decoder){name, .body = "model"});
    lehr_add_module(model, "model", body(context, &o, lehr_decoder_of(model)));
    lehr_add_module(model, "lm_head",
                    o.tie_word_embeddings ? lehr_tied_head(context, lehr_get_module(model, "model.embed_tokens"))
                                          : linear(context, o.hidden_size, o.vocab_size, false));
    return lehr_failed(context) ? NULL : model;
}
