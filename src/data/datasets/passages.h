/* A long token stream, cut into the samples of a language model. */
#ifndef LEHR_DATA_DATASETS_PASSAGES_H
#define LEHR_DATA_DATASETS_PASSAGES_H

#include "data/store.h"

/* Its inputs are `length` tokens from `start` on, and its targets are those one further. */
typedef struct {
    int64_t start, length;
} lehr_passage;

/* A token that is an input but not a target, such as one in a user's turn, is stored as its bitwise complement. */
static inline int32_t lehr_untrained_token(int32_t token) { return ~token; }

typedef struct {
    const lehr_store *store;
    lehr_span tokens;
    size_t token_bytes;     /* 1, or those of int32_t */
    const lehr_store *list; /* of lehr_passage; with NULL they are consecutive, and of the options' lengths */
} lehr_passages;

/* Checks the options, which may be NULL, and fills in their defaults. */
bool lehr_complete_text_options(lehr_context *context, const lehr_text_options *given, lehr_text_options *complete);
/* The options must be complete. */
lehr_dataset *lehr_passage_dataset(const lehr_passages *passages, const lehr_text_options *options);

#endif
