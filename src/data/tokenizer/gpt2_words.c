#include "data/tokenizer/gpt2_words.h"

#include <utf8proc.h>

#include "base/utf8.h"

typedef enum { LETTER, NUMBER, SPACE, OTHER } character_class;

static character_class class_at(const char *at, const char *end, int *bytes) {
    uint32_t code;
    *bytes = lehr_utf8_decode(at, (size_t)(end - at), &code);
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO   ? LETTER
           : category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO ? NUMBER
           : lehr_is_white_space(code)                                            ? SPACE
                                                                                  : OTHER;
}

lehr_span lehr_first_gpt2_word(lehr_span text) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; *text.bytes == '\'' && i < LEHR_LENGTH(contractions); i++)
        if (lehr_span_starts_with(text, contractions[i]))
            return (lehr_span){text.bytes, strlen(contractions[i])};
    const char *at = text.bytes + (*text.bytes == ' ' && text.size > 1), *end = text.bytes + text.size, *last = at;
    int bytes;
    const character_class kind = class_at(at, end, &bytes);
    for (; at < end && class_at(at, end, &bytes) == kind; at += bytes)
        last = at;
    const bool leaves_a_space = kind == SPACE && at < end && last > text.bytes; /* for the next word */
    return lehr_span_between(text.bytes, leaves_a_space ? last : at);
}
