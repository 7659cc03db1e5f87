/* The KV cache of a decoder, and the steps that extend it.
 *
 * Each token of a batch has a slot. Shorter sequences are padded on the left, so that all end in the same slot. A step
 * reads the cache in place, and returns the new tokens' rows, which are then appended. So a token never causes a copy
 * of the cache, on the host or on a device. */
#ifndef LEHR_MODELS_KV_CACHE_H
#define LEHR_MODELS_KV_CACHE_H

#include "base/arena.h"
#include "models/decoder.h"

/* One step for a prompt, and one for a single token, whose products are matrix-vector products. */
enum { LEHR_PROMPT_STEP, LEHR_TOKEN_STEP, LEHR_CACHE_STEPS };

struct lehr_kv_cache {
    lehr_context *context;
    lehr_module *model;
    lehr_arena arena, scratch;
    int64_t batch;
    int64_t length;                  /* how many slots are filled */
    LEHR_LIST(lehr_tensor *) layers; /* each [slots, batch, 2 * kv_heads, head_size]: the keys, and then the values */
    lehr_step *steps[LEHR_CACHE_STEPS];
    int64_t vocab_size; /* known once a step is recorded */

    /* Of the step that is being recorded. */
    int next_layer;
    lehr_value first_slot; /* of the new tokens */
    lehr_value starts;     /* [N]: the slot of each sequence's first token */
    lehr_value positions;  /* [N, T] */
};

/* For a model that has a lehr_decoder. */
lehr_kv_cache lehr_kv_cache_start(lehr_module *model, int64_t batch);
void lehr_kv_cache_release(lehr_kv_cache *cache);

/* Reads `tokens`, which are [batch, count], into the next slots. Gives the logits [batch, vocab_size] that follow them,
 * which are valid until the next call; NULL on failure. */
const float *lehr_kv_cache_read(lehr_kv_cache *cache, const int64_t *tokens, int64_t count, const int64_t *starts);

/* lehr_causal_attention, for the layer whose turn it is. */
lehr_value lehr_attend_with_cache(lehr_graph *g, lehr_kv_cache *cache, lehr_value q, lehr_value k, lehr_value v);

#endif
