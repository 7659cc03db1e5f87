#include "data/formats/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/utf8.h"
#include "data/formats/gzip.h"
#include "runtime/context.h"

enum { CHUNK_BYTES = 1 << 14, INSPECTED_BYTES = 4096, BYTES_PER_CONTROL = 50 };

#define MAX_UNPACKED_BYTES ((size_t)64 << 30)

/* Text has next to no control characters but those of layout and colour. Of compressed bytes, one in ten is one. */
static bool is_binary(lehr_span text) {
    const size_t size = text.size < INSPECTED_BYTES ? text.size : INSPECTED_BYTES;
    size_t controls = 0;
    for (size_t i = 0; i < size; i++)
        controls += (uint8_t)text.bytes[i] < ' ' && (!text.bytes[i] || !strchr("\b\t\n\v\f\r\x1b", text.bytes[i]));
    return controls > 1 + size / BYTES_PER_CONTROL;
}

/* NULL if it is the text that its user means. */
static const char *fault_of(lehr_span text) {
    if (lehr_span_starts_with(text, LEHR_LFS_MARK))
        return LEHR_LFS_FAULT;
    if (lehr_span_starts_with(text, "{\\rtf1") || lehr_span_starts_with(text, "%PDF-"))
        return "rich text or a PDF document; save the text as a plain file";
    return is_binary(text) ? "no text, but binary, an office document, compressed other than with gzip, or UTF-16 "
                             "without a byte order mark; save it as UTF-8"
                           : NULL;
}

/* By the byte order mark; NULL unless it is one of the wide encodings. */
static const char *encoding_of(lehr_span file) {
    if (file.size >= 4 && (memcmp(file.bytes, "\xff\xfe\0\0", 4) == 0 || memcmp(file.bytes, "\0\0\xfe\xff", 4) == 0))
        return "UTF-32";
    return lehr_span_starts_with(file, "\xff\xfe") || lehr_span_starts_with(file, "\xfe\xff") ? "UTF-16" : NULL;
}

static bool convert_all(iconv_t converter, const char *encoding, lehr_span from, lehr_store *to) {
    char *unread = (char *)from.bytes;
    for (size_t left = from.size; left > 0;) {
        char chunk[CHUNK_BYTES], *end = chunk;
        size_t room = sizeof chunk;
        if (iconv(converter, &unread, &left, &end, &room) == (size_t)-1 && errno != E2BIG)
            return lehr_fail(to->context, LEHR_ERROR_FILE,
                             "%s starts as %s, but is cut off or damaged at byte %zu; save it again, as UTF-8",
                             to->name, encoding, from.size - left);
        if (!lehr_store_append(to, chunk, sizeof chunk - room))
            return false;
    }
    return lehr_store_finish(to);
}

static lehr_store *as_utf8(lehr_store *file, const char *encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        lehr_fail(file->context, LEHR_ERROR_FILE, "%s is %s, which iconv cannot convert here (%s); save it as UTF-8",
                  file->name, encoding, strerror(errno));
        return NULL;
    }
    lehr_store *converted = lehr_store_create(file->context, file->name);
    const bool ok = converted && convert_all(converter, encoding, file->span, converted);
    (void)iconv_close(converter);
    lehr_store_clear(file);
    return ok ? converted : NULL;
}

static lehr_store *decode(lehr_store *file, size_t limit, lehr_span *text) {
    file = lehr_gunzip(file, limit);
    const char *encoding = file ? encoding_of(file->span) : NULL;
    file = encoding ? as_utf8(file, encoding) : file;
    if (file)
        *text = lehr_span_after(file->span, LEHR_BYTE_ORDER_MARK);
    return file;
}

static lehr_store *require_text(lehr_store *file, const lehr_span *text) {
    const char *fault = file ? fault_of(*text) : NULL;
    if (fault)
        lehr_fail(file->context, LEHR_ERROR_FILE, "%s is %s", file->name, fault);
    return fault ? NULL : file;
}

lehr_store *lehr_open_any_bytes(lehr_context *context, const char *path, lehr_span *text) {
    return decode(lehr_store_open(context, path), MAX_UNPACKED_BYTES, text);
}

lehr_store *lehr_open_text(lehr_context *context, const char *path, lehr_span *text) {
    return require_text(lehr_open_any_bytes(context, path, text), text);
}

lehr_store *lehr_read_text(lehr_context *context, const char *path, size_t limit, lehr_span *text) {
    size_t size = 0;
    lehr_store *file = lehr_store_create(context, path);
    char *bytes = file ? lehr_read_file(path, limit, &size, &context->error) : NULL;
    const bool ok = bytes && lehr_store_append(file, bytes, size) && lehr_store_finish(file);
    free(bytes);
    return ok ? require_text(decode(file, limit, text), text) : NULL;
}

bool lehr_require_utf8(lehr_context *context, const char *path, lehr_span text) {
    const size_t valid = lehr_utf8_valid_bytes(text.bytes, text.size);
    return valid == text.size ||
           lehr_fail(context, LEHR_ERROR_FILE, "%s:%zu: the byte 0x%02X is not UTF-8; save the file as UTF-8", path,
                     1 + lehr_count_line_feeds((lehr_span){text.bytes, valid}), (uint8_t)text.bytes[valid]);
}

size_t lehr_count_line_feeds(lehr_span text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += text.bytes[i] == '\n';
    return count;
}
