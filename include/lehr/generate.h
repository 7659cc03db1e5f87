/* Generating text with a language model. Part of liblehr_train. docs/language-models.md has more. */
#ifndef LEHR_GENERATE_H
#define LEHR_GENERATE_H

#include "nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A field left at zero takes its default. */
typedef struct {
    int64_t max_new_tokens; /* default 64 */
    /* If temperature or top_p is set, each token is sampled: from the top_k likeliest, and among those from the
     * smallest set whose probabilities add up to top_p. Otherwise decoding is greedy. */
    double temperature; /* default 1 */
    int64_t top_k;      /* default all */
    double top_p;       /* default 1 */
    uint64_t seed;      /* sequence i draws from seed + i */

    lehr_ints end_tokens; /* each ends a sequence, and is not appended to it */
    int64_t vocab_size;   /* only tokens below this are chosen; default the model's vocabulary size */
    int64_t window;       /* the model sees only this many of the latest tokens; default its number of positions */
    /* Called with each new token. Return false to end that sequence. May be NULL. */
    bool (*on_token)(void *user, int sequence, int64_t token);
    void *user;
} lehr_generation_options;

/* Appends new tokens to each of the `sequences`, which are i64 tensors of [T] with T > 0. `model` maps tokens of [N, T]
 * to logits of [N, T, vocab_size], and is put in evaluation mode. `options` may be NULL.
 *
 * lehr_gpt2 and lehr_llama use a KV cache, and run the sequences as one batch. Any other model, and one whose window is
 * full, processes its whole window again for each token. A new length never causes a recompile. */
lehr_status lehr_generate(lehr_context *context, lehr_module *model, lehr_tensor *const *sequences, int count,
                          const lehr_generation_options *options);

#ifdef __cplusplus
}
#endif
#endif
