/* GPT-2, as Transformers has it. */
#include <math.h>

#include "models/decoder.h"
#include "nn/module.h"

static const char name[] = "gpt2";
#define INITIAL_DEVIATION 0.02

typedef struct {
    lehr_gpt2_options options;
    const lehr_decoder *decoder;
} gpt2_config;

static lehr_value conv1d_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_transpose(g, lehr_layer_weight(g, self), 0, 1);
    return lehr_linear(g, x, weight, lehr_parameter(g, self, "bias"));
}

static lehr_value attention_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const gpt2_config *config = lehr_module_config(self);
    const lehr_gpt2_options *o = &config->options;
    const lehr_value all = CALL(g, self, "c_attn", x);
    lehr_value qkv[3];
    for (int i = 0; i < 3; i++) {
        const lehr_value part = lehr_narrow(g, all, 2, lehr_fixed(i * o->n_embd), lehr_fixed(o->n_embd));
        qkv[i] = lehr_split_heads(g, part, o->n_head, o->n_embd / o->n_head);
    }
    x = lehr_causal_attention(g, config->decoder, qkv[0], qkv[1], qkv[2], lehr_is_training(self) ? o->attn_pdrop : 0);
    return CALL(g, self, "resid_dropout", CALL(g, self, "c_proj", lehr_merge_heads(g, x)));
}

static lehr_value mlp_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_gelu_tanh(g, CALL(g, self, "c_fc", x));
    return CALL(g, self, "dropout", CALL(g, self, "c_proj", x));
}

static lehr_value block_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_add(g, x, CALL(g, self, "attn", CALL(g, self, "ln_1", x)));
    return lehr_add(g, x, CALL(g, self, "mlp", CALL(g, self, "ln_2", x)));
}

static lehr_value body_forward(lehr_graph *g, lehr_module *self, lehr_value tokens) {
    const gpt2_config *config = lehr_module_config(self);
    const lehr_value count = lehr_size_value(g, lehr_size_of(g, tokens, 1));
    lehr_require(g, lehr_le(g, count, lehr_integer(g, config->options.n_positions)), count,
                 "a sequence has more tokens than GPT-2 has positions", "shorten it, or raise n_positions");
    const lehr_value words = CALL(g, self, "wte", tokens);
    const lehr_value x = lehr_add(g, words, CALL(g, self, "wpe", lehr_token_positions(g, config->decoder, tokens)));
    return CALL(g, self, "ln_f", CALL(g, self, "h", CALL(g, self, "drop", x)));
}

/* Despite its name, a linear layer: one whose weight is [inputs, outputs]. */
static lehr_module *conv1d(lehr_context *context, int64_t inputs, int64_t outputs, double deviation) {
    lehr_module *module = lehr_module_create(context, "Conv1D", conv1d_forward);
    lehr_add_parameter(module, "weight", lehr_tensor_create(context, LEHR_F32, LEHR_INTS(inputs, outputs)));
    lehr_add_parameter(module, "bias", lehr_tensor_create(context, LEHR_F32, LEHR_INTS(outputs)));
    return lehr_with_normal_weight(module, deviation);
}

/* Each block adds two of these to the stream, whose variance should not grow with the depth. */
static lehr_module *projection(lehr_context *context, const lehr_gpt2_options *o, int64_t inputs) {
    return conv1d(context, inputs, o->n_embd, INITIAL_DEVIATION / sqrt(2 * (double)o->n_layer));
}

static lehr_module *norm(lehr_context *context, const lehr_gpt2_options *o) {
    return lehr_nn_layer_norm(context, LEHR_INTS(o->n_embd), &(lehr_norm_options){.eps = o->layer_norm_epsilon});
}

static lehr_module *embedding(lehr_context *context, const lehr_gpt2_options *o, int64_t rows) {
    return lehr_with_normal_weight(lehr_nn_embedding(context, rows, o->n_embd, NULL), INITIAL_DEVIATION);
}

static lehr_module *attention(lehr_context *context, const gpt2_config *config) {
    const lehr_gpt2_options *o = &config->options;
    lehr_module *module = lehr_module_create(context, "GPT2Attention", attention_forward);
    lehr_module_set_config(module, config, sizeof *config);
    lehr_add_module(module, "c_attn", conv1d(context, o->n_embd, 3 * o->n_embd, INITIAL_DEVIATION));
    lehr_add_module(module, "c_proj", projection(context, o, o->n_embd));
    lehr_add_module(module, "resid_dropout", lehr_nn_dropout(context, o->resid_pdrop));
    return module;
}

static lehr_module *mlp(lehr_context *context, const lehr_gpt2_options *o) {
    lehr_module *module = lehr_module_create(context, "GPT2MLP", mlp_forward);
    lehr_add_module(module, "c_fc", conv1d(context, o->n_embd, o->n_inner, INITIAL_DEVIATION));
    lehr_add_module(module, "c_proj", projection(context, o, o->n_inner));
    lehr_add_module(module, "dropout", lehr_nn_dropout(context, o->resid_pdrop));
    return module;
}

static lehr_module *block(lehr_context *context, const gpt2_config *config) {
    const lehr_gpt2_options *o = &config->options;
    lehr_module *module = lehr_module_create(context, "GPT2Block", block_forward);
    lehr_add_module(module, "ln_1", norm(context, o));
    lehr_add_module(module, "attn", attention(context, config));
    lehr_add_module(module, "ln_2", norm(context, o));
    lehr_add_module(module, "mlp", mlp(context, o));
    return module;
}

static lehr_module *body(lehr_context *context, const gpt2_config *config) {
    const lehr_gpt2_options *o = &config->options;
    lehr_module *module = lehr_module_create(context, "GPT2Model", body_forward);
    lehr_module_set_config(module, config, sizeof *config);
    lehr_add_module(module, "wte", embedding(context, o, o->vocab_size));
    lehr_add_module(module, "wpe", embedding(context, o, o->n_positions));
    lehr_add_module(module, "drop", lehr_nn_dropout(context, o->embd_pdrop));
    lehr_module *blocks = lehr_add_module(module, "h", lehr_nn_sequential(context, NULL, 0));
    for (int64_t i = 0; i < o->n_layer && !lehr_failed(context); i++)
        lehr_add_numbered(blocks, i, block(context, config));
    lehr_add_module(module, "ln_f", norm(context, o));
    return module;
}

bool lehr_settle_gpt2(lehr_context *context, lehr_gpt2_options *o) {
    SETTLE(context, name, o, vocab_size, 50257);
    SETTLE(context, name, o, n_positions, 1024);
    SETTLE(context, name, o, n_embd, 768);
    SETTLE(context, name, o, n_layer, 12);
    SETTLE(context, name, o, n_head, 12);
    SETTLE(context, name, o, n_inner, 4 * o->n_embd);
    if (o->layer_norm_epsilon == 0)
        o->layer_norm_epsilon = 1e-5;
    return CHECK_DIVIDES(context, name, o, n_head, n_embd);
}

lehr_module *lehr_gpt2(lehr_context *context, const lehr_gpt2_options *options) {
    lehr_gpt2_options o = options ? *options : (lehr_gpt2_options){0};
    if (!lehr_settle_gpt2(context, &o))
        return NULL;
    lehr_module *model =
        lehr_causal_lm(context, "GPT2LMHeadModel", (lehr_decoder){name, "transformer", .positions = o.n_positions});
    lehr_add_module(model, "transformer", body(context, &(gpt2_config){o, lehr_decoder_of(model)}));
    lehr_add_module(model, "lm_head", lehr_tied_head(context, lehr_get_module(model, "transformer.wte")));
    return lehr_failed(context) ? NULL : model;
}
