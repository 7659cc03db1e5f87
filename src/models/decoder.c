/* The helpers that record leave the source line at the model's own. */
#define LEHR_NO_SOURCE_LINES
#include "models/decoder.h"

#include "models/kv_cache.h"
#include "nn/module.h"

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value tokens) {
    const lehr_decoder *decoder = lehr_module_config(self);
    lehr_value x = CALL(g, self, decoder->body, lehr_expect_rank(g, decoder->name, tokens, 2, "tokens of [N,T]"));
    if (decoder->cache)
        x = lehr_last_token(g, x);
    return CALL(g, self, "lm_head", x);
}

lehr_module *lehr_causal_lm(lehr_context *context, const char *kind, lehr_decoder decoder) {
    return lehr_layer_create(context, kind, forward, &decoder, sizeof decoder);
}

lehr_decoder *lehr_decoder_of(const lehr_module *model) {
    return model && model->forward == forward ? (lehr_decoder *)model->config : NULL;
}

lehr_value lehr_token_positions(lehr_graph *g, const lehr_decoder *decoder, lehr_value tokens) {
    return decoder->cache ? decoder->cache->positions : lehr_arange(g, lehr_size_of(g, tokens, 1), LEHR_I64);
}

/* RoPE depends only on how far apart two tokens are, so the padding before a sequence does not matter. */
lehr_value lehr_rope_offset(const lehr_decoder *decoder) {
    return decoder->cache ? decoder->cache->first_slot : LEHR_NO_VALUE;
}

lehr_value lehr_causal_attention(lehr_graph *g, const lehr_decoder *decoder, lehr_value q, lehr_value k, lehr_value v,
                                 double dropout) {
    if (decoder->cache)
        return lehr_attend_with_cache(g, decoder->cache, q, k, v);
    return lehr_attention(g, q, k, v, &(lehr_attention_options){.is_causal = true, .dropout = dropout});
}
