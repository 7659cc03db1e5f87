/* The definition of lehr_tokenizer. A text is cut at its added tokens, the pieces are normalized and split into words,
 * and BPE encodes each word. */
#ifndef LEHR_DATA_TOKENIZER_TOKENIZER_H
#define LEHR_DATA_TOKENIZER_TOKENIZER_H

#include "base/map.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/pattern.h"

typedef struct {
    lehr_span text;
    int32_t id;
    bool lstrip, rstrip; /* it swallows the white space on that side */
    const char *content; /* as the file has it; `text` may be normalized */
} lehr_added_token;

typedef struct {
    LEHR_LIST(lehr_added_token) tokens; /* sorted by their bytes */
    bool is_first_byte[UINT8_MAX + 1];
} lehr_added_tokens;

/* One pre-tokenizer. */
typedef struct {
    lehr_pattern *pattern; /* NULL splits nothing */
    bool drops_matches, drops_rest;
    bool adds_space;        /* before a piece that starts with none */
    bool only_at_start;     /* of the whole text */
    const char *space_mark; /* Metaspace's, which takes the place of each space; else NULL */
} lehr_split;

enum { LEHR_MAX_NORMALIZERS = 4, LEHR_MAX_SPLITS = 16, LEHR_ADDED_ROUNDS = 2 };

struct lehr_tokenizer {
    lehr_context *context;
    const char *path; /* NULL if bytes are the tokens */
    int32_t vocab_size, end_token;
    lehr_span *texts;     /* by id */
    lehr_map text_places; /* from a text to its place among those */

    lehr_added_tokens added[LEHR_ADDED_ROUNDS]; /* those that are not `normalized` are sought first */
    LEHR_LIST(lehr_normalizer) normalizers;
    lehr_split splits[LEHR_MAX_SPLITS];
    int split_count;
    lehr_bpe bpe;
    bool takes_whole_words;           /* a word of the vocabulary is not merged */
    LEHR_LIST(int32_t) before, after; /* each text */

    bool is_at_start; /* of the text that is being encoded */
    /* the current piece: the normalizers alternate between two stores, and Metaspace writes the third */
    lehr_store *normalized[2], *marked;
    lehr_store *encoded;
    lehr_arena decoded;
};

/* lehr_read_tokenizer for a run that lehr 0.1.0 stored: it gives the tokens that the run was trained on. */
lehr_tokenizer *lehr_read_tokenizer_0_1(lehr_context *context, const char *path);
/* An empty one; NULL on failure. */
lehr_tokenizer *lehr_tokenizer_create(lehr_context *context);
/* LEHR_NO_TOKEN unless one token has that text. */
int32_t lehr_find_token(const lehr_tokenizer *tokenizer, lehr_span text);
bool lehr_is_added_token(const lehr_tokenizer *tokenizer, int32_t id);
/* Valid until the next call; empty on failure. */
lehr_span lehr_normalize_text(lehr_tokenizer *tokenizer, lehr_span text);
/* Whether the text ends with that token, and any text is cut after it before it is normalized and split. */
bool lehr_is_cut_after(const lehr_tokenizer *tokenizer, lehr_span text, int32_t id);
/* Appends a text's tokens as int32_t. Unless bytes are the tokens, the text must be valid UTF-8. */
bool lehr_encode_into(lehr_tokenizer *tokenizer, lehr_span text, lehr_store *tokens);
/* Likewise for the start of a text or a later part, without the tokens that the file puts around a text. */
bool lehr_encode_part(lehr_tokenizer *tokenizer, lehr_span text, bool is_at_start, lehr_store *tokens);

#endif
