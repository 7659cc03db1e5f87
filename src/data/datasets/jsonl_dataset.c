/* Documents, each a string in one line of JSON. */
#include <inttypes.h>
#include <string.h>

#include "base/integers.h"
#include "data/datasets/passages.h"
#include "data/formats/json_file.h"
#include "data/formats/text_file.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

enum { MAX_LINE_BYTES = 256 << 20, MAX_LISTED_BYTES = 200 };

typedef struct {
    lehr_context *context;
    lehr_text_options options;
    lehr_store *tokens, *list;
    int64_t line;
} reader;

static int64_t count_tokens(const reader *r) { return (int64_t)(r->tokens->span.size / sizeof(int32_t)); }

static bool add_document(reader *r, lehr_span text) {
    lehr_tokenizer *tokenizer = r->options.tokenizer;
    const int64_t first = count_tokens(r);
    const int32_t end = tokenizer->end_token;
    const bool brings_end = tokenizer->after.count > 0 && tokenizer->after.at[tokenizer->after.count - 1] == end;
    bool well = lehr_encode_into(tokenizer, text, r->tokens) &&
                (end == LEHR_NO_TOKEN || brings_end || lehr_store_append(r->tokens, &end, sizeof end));
    const int64_t last = count_tokens(r) - 1, longest = r->options.max_length;
    for (int64_t start = first; well && !r->options.pack && start < last; start += longest)
        well =
            lehr_store_append(r->list, &(lehr_passage){start, lehr_min(longest, last - start)}, sizeof(lehr_passage));
    return well;
}

static bool refuse_field(const reader *r, json_t *record) {
    lehr_text keys = {.arena = &r->context->arena};
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (json_is_string(json_object_iter_value(at)) && keys.length < MAX_LISTED_BYTES)
            lehr_append(&keys, "%s%.80s", keys.length ? ", " : "", json_object_iter_key(at));
    return lehr_fail(r->context, LEHR_ERROR_FILE, "%s:%" PRId64 ": there is no string \"%s\"; add it%s%s",
                     r->tokens->name, r->line, r->options.field, keys.length ? ", or set field to one of: " : "",
                     lehr_string(&keys));
}

/* Files that were joined each bring their byte order mark. */
static bool read_line(reader *r, lehr_span line) {
    line = lehr_span_after(line, LEHR_BYTE_ORDER_MARK);
    while (line.size > 0 && (*line.bytes == ' ' || *line.bytes == '\t' || *line.bytes == '\r'))
        line = (lehr_span){line.bytes + 1, line.size - 1};
    if (line.size == 0)
        return true;
    if (*line.bytes != '{' || line.size > MAX_LINE_BYTES)
        return lehr_fail(r->context, LEHR_ERROR_FILE, "%s:%" PRId64 ": %s; write one object {...} on each line",
                         r->tokens->name, r->line,
                         *line.bytes == '['   ? "this is a JSON array"
                         : *line.bytes != '{' ? "this is no JSON object"
                                              : "this line is longer than the limit of 256 MiB");
    json_error_t fault;
    json_t *record = lehr_parse_json(r->context, line, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
    if (!record)
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "%s:%" PRId64 ": cannot read this as JSON (%s); write one object {...} on each line",
                         r->tokens->name, r->line, fault.text);
    const json_t *string = json_object_get(record, r->options.field);
    const lehr_span text = {json_string_value(string), json_string_length(string)};
    const bool well = text.bytes ? text.size == 0 || add_document(r, text) : refuse_field(r, record);
    json_decref(record);
    return well;
}

static bool read_lines(reader *r, lehr_span text) {
    const char line_end = memchr(text.bytes, '\n', text.size) ? '\n' : '\r';
    for (const char *at = text.bytes, *end = at + text.size; at < end; r->line++) {
        const char *next = memchr(at, line_end, (size_t)(end - at));
        if (!read_line(r, lehr_span_between(at, next ? next : end)))
            return false;
        at = next ? next + 1 : end;
    }
    return lehr_store_finish(r->tokens) && lehr_store_finish(r->list);
}

lehr_dataset *lehr_jsonl_dataset(lehr_context *context, const char *path, const lehr_text_options *options) {
    reader r = {.context = context, .line = 1};
    lehr_span text;
    lehr_store *file =
        lehr_complete_text_options(context, options, &r.options) ? lehr_open_text(context, path, &text) : NULL;
    if (!file)
        return NULL;
    r.tokens = lehr_store_create(context, file->name);
    r.list = lehr_store_create(context, file->name);
    const bool well = r.tokens && r.list && read_lines(&r, text);
    lehr_store_clear(file);
    if (!well)
        return NULL;
    const lehr_passages passages = {r.tokens, r.tokens->span, sizeof(int32_t), r.options.pack ? NULL : r.list};
    return lehr_passage_dataset(&passages, &r.options);
}
