/* A text file as one run of tokens. Its bytes are used where they lie, and other tokens are made once, at the start. */
#include <string.h>

#include "base/integers.h"
#include "data/datasets/passages.h"
#include "data/formats/text_file.h"
#include "data/release_0_1.h"
#include "data/tokenizer/tokenizer.h"

enum { INSPECTED_BYTES = 1 << 20 };

/* Puts a finished store in the place of the passages' own. */
static bool replace(lehr_passages *p, lehr_store *old, lehr_store *fresh, size_t token_bytes) {
    if (!lehr_store_finish(fresh))
        return false;
    lehr_store_clear(old);
    *p = (lehr_passages){fresh, fresh->span, token_bytes, NULL};
    return true;
}

/* CRLF, or a CR alone in a file that has no LF. */
static bool has_other_line_ends(lehr_span text) {
    const size_t size = (size_t)lehr_min((int64_t)text.size, INSPECTED_BYTES);
    return memmem(text.bytes, size, "\r\n", 2) || (memchr(text.bytes, '\r', size) && !memchr(text.bytes, '\n', size));
}

/* As Python reads a text file, so that a model learns the same from one that was saved on Windows. */
static lehr_store *with_line_feeds(lehr_passages *p, lehr_store *file) {
    if (!has_other_line_ends(p->tokens))
        return file;
    lehr_store *plain = lehr_store_create(file->context, file->name);
    const char *at = p->tokens.bytes, *end = at + p->tokens.size;
    for (const char *next; plain && (next = memchr(at, '\r', (size_t)(end - at))); at = next + 1) {
        const bool is_alone = next + 1 == end || next[1] != '\n';
        if (!lehr_store_append(plain, at, (size_t)(next - at)) || (is_alone && !lehr_store_append(plain, "\n", 1)))
            return NULL;
    }
    return plain && lehr_store_append(plain, at, (size_t)(end - at)) && replace(p, file, plain, 1) ? plain : NULL;
}

static bool tokenize(lehr_passages *p, lehr_store *text, lehr_tokenizer *tokenizer) {
    lehr_store *tokens = lehr_store_create(text->context, text->name);
    return tokens && lehr_require_utf8(text->context, text->name, p->tokens) &&
           lehr_encode_into(tokenizer, p->tokens, tokens) && replace(p, text, tokens, sizeof(int32_t));
}

typedef lehr_store *opener(lehr_context *context, const char *path, lehr_span *text);

static lehr_dataset *read_text(lehr_context *context, const char *path, const lehr_text_options *options,
                               opener *open_file) {
    lehr_text_options complete;
    lehr_passages p = {.token_bytes = 1};
    lehr_store *text =
        lehr_complete_text_options(context, options, &complete) ? open_file(context, path, &p.tokens) : NULL;
    p.store = text;
    if (!text || !(text = with_line_feeds(&p, text)))
        return NULL;
    const bool takes_bytes = !complete.tokenizer->path;
    return takes_bytes || tokenize(&p, text, complete.tokenizer) ? lehr_passage_dataset(&p, &complete) : NULL;
}

lehr_dataset *lehr_text_dataset(lehr_context *context, const char *path, const lehr_text_options *options) {
    return read_text(context, path, options, lehr_open_text);
}

lehr_dataset *lehr_text_dataset_0_1(lehr_context *context, const char *path, const lehr_text_options *options) {
    return read_text(context, path, options, lehr_open_any_bytes);
}
