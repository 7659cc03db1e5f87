/* The regular expressions that split a text into words. */
#ifndef LEHR_DATA_TOKENIZER_PATTERN_H
#define LEHR_DATA_TOKENIZER_PATTERN_H

#include "data/support.h"

typedef enum {
    LEHR_PATTERN_LITERAL,
    LEHR_PATTERN_ONIGURUMA, /* the dialect that tokenizer.json is written in */
    LEHR_PATTERN_PCRE,      /* the one that lehr 0.1.0 read it in, which the runs of that release keep */
} lehr_pattern_syntax;

typedef struct lehr_pattern lehr_pattern;

/* It lasts as long as the context. `path` is for messages. NULL on failure. */
lehr_pattern *lehr_compile_pattern(lehr_context *context, const char *path, const char *source,
                                   lehr_pattern_syntax syntax);

/* Moves `match` to the next one in valid UTF-8, as the `tokenizers` library finds them. Start with a match whose bytes
 * are NULL. False if there are no more, or on failure. */
bool lehr_next_match(lehr_pattern *pattern, lehr_span text, lehr_span *match);

#endif
