/* Text generation with a run's language model: the continuation of a text, or for a chat run its answer. */
#ifndef LEHR_RECIPE_ANSWERS_H
#define LEHR_RECIPE_ANSWERS_H

#include <jansson.h>
#include <lehr/generate.h>

#include "recipe/catalog.h"

/* The tokens of a text, or of a chat run's conversation of one question. `system` may be NULL. */
bool lehr_encode_question(const lehr_run_plan *plan, const char *system, const char *text, lehr_tensor *tokens);
/* lehr_generate, with the run's seed, window, vocabulary and end tokens for those that the options leave open. */
bool lehr_answer(const lehr_run_plan *plan, lehr_tensor *const *sequences, int count, lehr_generation_options options);

/* A JSON string, with '?' for invalid UTF-8, NUL and non-ASCII control characters. NULL if out of memory. */
json_t *lehr_json_of_bytes(lehr_context *context, const char *bytes, size_t size);
/* The tokens from `first` on, likewise. */
json_t *lehr_json_of_tokens(const lehr_run_plan *plan, const lehr_tensor *tokens, int64_t first);

/* Writes each object of a JSONL file with a `prediction` added, to `output` or, if that is NULL, to standard output. It
 * checks all lines before it answers any. `system` is for conversations that have no such message, and may be NULL. */
bool lehr_answer_file(const lehr_run_plan *plan, const char *path, const char *output, const char *system,
                      lehr_generation_options options);

#endif
