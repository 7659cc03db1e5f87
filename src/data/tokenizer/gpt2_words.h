/* GPT-2's pattern, which most tokenizers use, matched by hand. That is faster than Oniguruma, which also keeps a
 * backtracking point for each character of a long word. */
#ifndef LEHR_DATA_TOKENIZER_GPT2_WORDS_H
#define LEHR_DATA_TOKENIZER_GPT2_WORDS_H

#include "data/support.h"

#define LEHR_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* The pattern's match at the start of some valid UTF-8, which is not empty. */
lehr_span lehr_first_gpt2_word(lehr_span text);

/* Unicode's property White_Space. */
static inline bool lehr_is_white_space(uint32_t c) {
    return (c >= '\t' && c <= '\r') || c == ' ' || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

#endif
