/* What the files that read tokenizer.json share. An unsupported component that would change the ids is rejected, never
 * skipped. */
#ifndef LEHR_DATA_TOKENIZER_READER_H
#define LEHR_DATA_TOKENIZER_READER_H

#include <string.h>

#include "data/formats/json_file.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

enum { LETTERS = 0x144 };

typedef struct {
    lehr_tokenizer *t;
    lehr_arena *arena; /* the context's */
    lehr_arena scratch;
    lehr_pattern_syntax syntax;
    const json_t *vocab;
    int byte_of_letter[LETTERS];
    bool is_byte_level;     /* otherwise a word starts as its characters, as in SentencePiece */
    const char *space_mark; /* what the decoder turns back into a space; NULL if nothing */
    bool joins_words;       /* a token has that mark after another character */
} reader;

static inline const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

static inline bool flag_at(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }
static inline bool is_absent(const json_t *part) { return !part || json_is_null(part); }
static inline bool has_type(const json_t *part, const char *type) { return strcmp(string_at(part, "type"), type) == 0; }

static inline bool unsupported(const reader *r, const char *part, const char *kind) {
    lehr_fail(r->t->context, LEHR_ERROR_FILE,
              "%s has the %s %.100s, which lehr does not support; use a BPE tokenizer of bytes or with "
              "byte_fallback, such as GPT-2's, Llama's or Qwen's",
              r->t->path, part, kind);
    return false;
}

static inline bool damaged(const reader *r, const char *fault) {
    lehr_fail(r->t->context, LEHR_ERROR_FILE, "%s is not a valid tokenizer.json: %.400s; fetch or write it again",
              r->t->path, fault);
    return false;
}

static inline bool read_each(reader *r, const json_t *list, bool (*read_one)(reader *, const json_t *)) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read_one(r, json_array_get(list, i));
    return ok;
}

/* The normalizer, the pre-tokenizer and the decoder. */
bool lehr_read_text_steps(reader *r, const json_t *root);
/* Adds a last pre-tokenizer that starts a word at each run of that character. */
bool lehr_split_before_marks(reader *r, const char *mark);

#endif
