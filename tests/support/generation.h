/* Tiny language models, and a check of what they generate. */
#ifndef LEHR_TESTS_GENERATION_H
#define LEHR_TESTS_GENERATION_H

#include "support/steps.h"

enum { TINY_VOCABULARY = 29 };

/* Their weights are large, so that each token depends on all before it. */
lehr_module *tiny_gpt2(lehr_context *context, int64_t positions);
lehr_module *tiny_llama(lehr_context *context, lehr_llama_variant variant);

lehr_tensor *random_prompt(lehr_context *context, int64_t length, uint64_t seed);
/* Generates from prompts of those lengths in one batch, and expects each new token to be the likeliest after a plain
 * pass of the eager backend over the last `window` tokens before it. The options' window may be 0. */
void expect_likeliest_tokens(lehr_context *context, lehr_module *model, lehr_ints lengths,
                             lehr_generation_options options, int64_t window);

#endif
