#include "data/text_file.h"

#include <string.h>

#include "base/utf8.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define WIDE "UTF-16; save it as UTF-8"

static const char *fault_of(lehr_span file) {
    static const struct {
        const char *mark, *fault;
    } marks[] = {
        {"\xff\xfe", WIDE},
        {"\xfe\xff", WIDE},
        {"\x1f\x8b", "compressed with gzip; unpack it first"},
        {"\xfd\x37zXZ", "compressed with xz; unpack it first"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"PK\x03\x04", "a zip archive or an office document; save the text as a plain file"},
        {"\xd0\xcf\x11\xe0", "an office document; save the text as a plain file"},
        {"%PDF-", "a PDF document; save the text as a plain file"},
        {"PAR1\x15", "a Parquet file; save it as JSONL or CSV"},
    };
    for (int i = 0; i < LEHR_LENGTH(marks); i++)
        if (lehr_span_starts_with(file, marks[i].mark))
            return marks[i].fault;
    const char *b = file.bytes; /* with no mark, every other byte of Latin letters is 0 */
    return file.size >= 4 && !b[0] == !b[2] && !b[1] == !b[3] && !b[0] != !b[1] ? WIDE : NULL;
}

lehr_store *lehr_open_text(lehr_context *context, const char *path, lehr_span *text) {
    lehr_store *file = lehr_store_open(context, path);
    if (!file)
        return NULL;
    const size_t mark = lehr_span_starts_with(file->span, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    *text = (lehr_span){file->span.bytes + mark, file->span.size - mark};
    const char *fault = fault_of(file->span);
    if (fault)
        lehr_fail(context, LEHR_ERROR_FILE, "%s is %s", file->name, fault);
    return fault ? NULL : file;
}

bool lehr_require_utf8(lehr_context *context, const char *path, lehr_span text) {
    const size_t valid = lehr_utf8_valid_bytes(text.bytes, text.size);
    if (valid == text.size)
        return true;
    size_t line = 1;
    for (size_t i = 0; i < valid; i++)
        line += text.bytes[i] == '\n';
    return lehr_fail(context, LEHR_ERROR_FILE, "%s:%zu: the byte 0x%02X is not UTF-8; save the file as UTF-8", path,
                     line, (uint8_t)text.bytes[valid]);
}
