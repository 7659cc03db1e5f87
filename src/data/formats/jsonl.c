#include "data/formats/jsonl.h"

#include <inttypes.h>
#include <string.h>

#include "data/formats/text_file.h"

enum { MAX_LINE_BYTES = 256 << 20 };

typedef struct {
    lehr_context *context;
    const char *path;
    size_t flags;
    lehr_jsonl_visitor *visit;
    void *user;
    int64_t line;
} reader;

/* Files that were joined each bring their byte order mark. */
static bool read_line(const reader *r, lehr_span line) {
    line = lehr_span_after(line, LEHR_BYTE_ORDER_MARK);
    while (line.size > 0 && (*line.bytes == ' ' || *line.bytes == '\t' || *line.bytes == '\r'))
        line = (lehr_span){line.bytes + 1, line.size - 1};
    if (line.size == 0)
        return true;
    if (*line.bytes != '{' || line.size > MAX_LINE_BYTES)
        return lehr_fail(r->context, LEHR_ERROR_FILE, "%s:%" PRId64 ": %s; write one object {...} on each line",
                         r->path, r->line,
                         *line.bytes == '['   ? "this is a JSON array"
                         : *line.bytes != '{' ? "this is no JSON object"
                                              : "this line is longer than the limit of 256 MiB");
    json_error_t fault;
    json_t *object = lehr_parse_json(r->context, line, r->flags | JSON_ALLOW_NUL, &fault);
    if (!object)
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "%s:%" PRId64 ": cannot read this as JSON (%s); write one object {...} on each line", r->path,
                         r->line, fault.text);
    const bool ok = r->visit(r->user, object, r->line);
    json_decref(object);
    return ok;
}

static bool read_lines(reader *r, lehr_span text) {
    const char line_end = memchr(text.bytes, '\n', text.size) ? '\n' : '\r';
    for (const char *at = text.bytes, *end = at + text.size; at < end; r->line++) {
        const char *next = memchr(at, line_end, (size_t)(end - at));
        if (!read_line(r, lehr_span_between(at, next ? next : end)))
            return false;
        at = next ? next + 1 : end;
    }
    return true;
}

bool lehr_read_jsonl(lehr_context *context, const char *path, size_t flags, lehr_jsonl_visitor *visit, void *user) {
    lehr_span text;
    lehr_store *file = lehr_open_text(context, path, &text);
    const bool ok = file && read_lines(&(reader){context, file->name, flags, visit, user, .line = 1}, text);
    lehr_store_clear(file);
    return ok;
}

bool lehr_locate_error_at_line(lehr_context *context, const char *path, int64_t line) {
    const lehr_status status = lehr_take_status(context);
    return lehr_fail(context, status, "%s:%" PRId64 ": %s", path, line, lehr_error_message(context));
}
