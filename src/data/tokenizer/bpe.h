/* Byte-pair encoding: a word starts as its bytes or characters, and neighbours merge, the pair of the lowest rank
 * first. */
#ifndef LEHR_DATA_TOKENIZER_BPE_H
#define LEHR_DATA_TOKENIZER_BPE_H

#include "data/store.h"

enum { LEHR_NO_TOKEN = -1 };

typedef struct {
    int32_t token_of_byte[UINT8_MAX + 1]; /* a byte that has none is left out */
    int32_t *token_of_character;          /* by code point, or NULL; one that has none falls back to its bytes */
    struct lehr_merge *merges;            /* a hash table */
    size_t merge_mask;
    int32_t merge_count;
    struct lehr_known_word *known_words;
    lehr_arena scratch;
} lehr_bpe;

/* Makes room for so many merges. */
bool lehr_bpe_start(lehr_bpe *bpe, lehr_arena *arena, size_t merges);
/* Its rank is above all earlier ones. */
void lehr_bpe_add_merge(lehr_bpe *bpe, int32_t left, int32_t right, int32_t merged);
/* Appends the word's tokens as int32_t. */
bool lehr_bpe_encode(lehr_bpe *bpe, lehr_span word, lehr_store *tokens);

#endif
