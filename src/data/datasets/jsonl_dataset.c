/* Documents, each a string in one line of JSON. */
#include <inttypes.h>

#include "base/integers.h"
#include "data/datasets/passages.h"
#include "data/formats/jsonl.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

enum { MAX_LISTED_BYTES = 200 };

typedef struct {
    lehr_context *context;
    lehr_text_options options;
    lehr_store *tokens, *list;
} reader;

static int64_t count_tokens(const reader *r) { return (int64_t)(r->tokens->span.size / sizeof(int32_t)); }

static bool add_document(reader *r, lehr_span text) {
    lehr_tokenizer *tokenizer = r->options.tokenizer;
    const int64_t first = count_tokens(r);
    const int32_t end = tokenizer->end_token;
    const bool brings_end = tokenizer->after.count > 0 && tokenizer->after.at[tokenizer->after.count - 1] == end;
    bool ok = lehr_encode_into(tokenizer, text, r->tokens) &&
              (end == LEHR_NO_TOKEN || brings_end || lehr_store_append(r->tokens, &end, sizeof end));
    const int64_t last = count_tokens(r) - 1, longest = r->options.max_length;
    for (int64_t start = first; ok && !r->options.pack && start < last; start += longest)
        ok = lehr_store_append(r->list, &(lehr_passage){start, lehr_min(longest, last - start)}, sizeof(lehr_passage));
    return ok;
}

static bool refuse_field(const reader *r, json_t *record, int64_t line) {
    lehr_text keys = {.arena = &r->context->arena};
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (json_is_string(json_object_iter_value(at)) && keys.length < MAX_LISTED_BYTES)
            lehr_append(&keys, "%s%.80s", keys.length ? ", " : "", json_object_iter_key(at));
    return lehr_fail(r->context, LEHR_ERROR_FILE, "%s:%" PRId64 ": there is no string \"%s\"; add it%s%s",
                     r->tokens->name, line, r->options.field, keys.length ? ", or set field to one of: " : "",
                     lehr_string(&keys));
}

static bool read_record(void *user, json_t *record, int64_t line) {
    reader *r = user;
    const json_t *string = json_object_get(record, r->options.field);
    const lehr_span text = {json_string_value(string), json_string_length(string)};
    return text.bytes ? text.size == 0 || add_document(r, text) : refuse_field(r, record, line);
}

lehr_dataset *lehr_jsonl_dataset(lehr_context *context, const char *path, const lehr_text_options *options) {
    reader r = {.context = context};
    if (!lehr_complete_text_options(context, options, &r.options))
        return NULL;
    r.tokens = lehr_store_create(context, path);
    r.list = lehr_store_create(context, path);
    if (!r.tokens || !r.list || !lehr_read_jsonl(context, path, JSON_DECODE_INT_AS_REAL, read_record, &r) ||
        !lehr_store_finish(r.tokens) || !lehr_store_finish(r.list))
        return NULL;
    const lehr_passages passages = {r.tokens, r.tokens->span, sizeof(int32_t), r.options.pack ? NULL : r.list};
    return lehr_passage_dataset(&passages, &r.options);
}
