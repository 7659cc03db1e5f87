/* What GPT-2 and Llama share: a body and a head, and causal attention that can use a cache of keys and values. */
#ifndef LEHR_MODELS_DECODER_H
#define LEHR_MODELS_DECODER_H

#include "models/parts.h"

typedef struct lehr_kv_cache lehr_kv_cache;

/* The modules of one model hold the same one. */
typedef struct {
    const char *name;     /* for messages */
    const char *body;     /* the name of the module before the head */
    int64_t positions;    /* the longest sequence; 0 for any */
    lehr_kv_cache *cache; /* set only while a step of generation is recorded */
} lehr_decoder;

/* A model that calls its body and then its "lm_head", which the caller adds. With a cache, it gives the logits of the
 * last token alone. */
lehr_module *lehr_causal_lm(lehr_context *context, const char *kind, lehr_decoder decoder);
/* NULL for a model of any other kind. */
lehr_decoder *lehr_decoder_of(const lehr_module *model);

/* Of each token, in a shape that broadcasts to the tokens'. */
lehr_value lehr_token_positions(lehr_graph *g, const lehr_decoder *decoder, lehr_value tokens);
/* The offset for lehr_rope. */
lehr_value lehr_rope_offset(const lehr_decoder *decoder);
/* q is [N, heads, T, D], and k and v are [N, kv_heads, T, D]. */
lehr_value lehr_causal_attention(lehr_graph *g, const lehr_decoder *decoder, lehr_value q, lehr_value k, lehr_value v,
                                 double dropout);

#endif
