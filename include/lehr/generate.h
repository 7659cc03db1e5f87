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
    /* With a temperature or a top_p, each token is drawn: from the top_k likeliest, and of those from the fewest whose
     * probabilities add up to top_p. Otherwise the likeliest is taken. */
    double temperature; /* default 1 */
    int64_t top_k;      /* default all */
    double top_p;       /* default 1 */
    uint64_t seed;      /* sequence i draws from seed + i */

    lehr_ints end_tokens; /* each ends a sequence, and is not appended to it */
    int64_t vocab_size;   /* no token from this one on is chosen; default the model's */
    int64_t window;       /* the model sees only so many of the last tokens; default as many as it has positions */
    /* Hears each new token, and returns false to end that sequence. May be NULL. */
    bool (*on_token)(void *user, int sequence, int64_t token);
    void *user;
} lehr_generation_options;

/* Appends new tokens to each of the `sequences`, which are i64 tensors of [T] with T > 0. `model` maps tokens of [N, T]
 * to logits of [N, T, vocab_size], and is put in evaluation mode. `options` may be NULL.
 *
 * lehr_gpt2 and lehr_llama keep a cache of keys and values, and run the sequences as one batch. Any other model, and
 * one whose window is full, reads all that it sees again for each token. No length needs a compile of its own. */
lehr_status lehr_generate(lehr_context *context, lehr_module *model, lehr_tensor *const *sequences, int count,
                          const lehr_generation_options *options);

#ifdef __cplusplus
}
#endif
#endif
