/* Choosing a token from its logits. */
#ifndef LEHR_MODELS_SAMPLING_H
#define LEHR_MODELS_SAMPLING_H

#include <lehr/generate.h>
#include <lehr/random.h>

#include "base/arena.h"

/* One of `count` > 0 tokens, as the options say. On failure it gives -1, and sets the arena's error. */
int64_t lehr_choose_token(const float *logits, int64_t count, const lehr_generation_options *options,
                          lehr_random *random, lehr_arena *scratch);

#endif
