/* The steps that rewrite a text before it is split. */
#ifndef LEHR_DATA_TOKENIZER_NORMALIZER_H
#define LEHR_DATA_TOKENIZER_NORMALIZER_H

#include "data/store.h"

typedef struct {
    enum { LEHR_NFC, LEHR_NFD, LEHR_NFKC, LEHR_NFKD, LEHR_PREPEND, LEHR_REPLACE } kind;
    const char *from; /* what is replaced; not empty */
    const char *text; /* what is prepended, or takes its place */
} lehr_normalizer;

/* Appends what the step makes of some valid UTF-8. */
bool lehr_append_normalized(const lehr_normalizer *step, lehr_span text, lehr_store *out);

#endif
