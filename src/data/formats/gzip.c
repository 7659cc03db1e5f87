#include "data/formats/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/integers.h"
#include "runtime/context.h"

enum { CHUNK_BYTES = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

#define GZIP_MARK "\x1f\x8b"

bool lehr_refuse_packed(const lehr_store *file, const char *cause) {
    return lehr_fail(file->context, LEHR_ERROR_FILE, "cannot unpack %s: %s; fetch or write it again", file->name,
                     cause ? cause : "it is damaged");
}

bool lehr_refuse_unpacked_size(const lehr_store *file, size_t limit) {
    return lehr_fail(file->context, LEHR_ERROR_FILE,
                     "%s unpacks to more than the limit of %zu bytes; check that it is the right file", file->name,
                     limit);
}

/* Files that were joined are one. */
static bool inflate_all(z_stream *stream, lehr_span packed, lehr_store *plain, size_t limit) {
    const uint8_t *end = (const uint8_t *)packed.bytes + packed.size;
    stream->next_in = (const uint8_t *)packed.bytes;
    for (;;) {
        uint8_t chunk[CHUNK_BYTES];
        stream->avail_in = (uInt)lehr_min(end - stream->next_in, CHUNK_BYTES);
        stream->next_out = chunk;
        stream->avail_out = sizeof chunk;
        const int code = inflate(stream, Z_NO_FLUSH);
        if (code != Z_OK && code != Z_STREAM_END)
            return lehr_refuse_packed(plain, code == Z_BUF_ERROR ? "it is cut off" : stream->msg);
        if (!lehr_store_append(plain, chunk, sizeof chunk - stream->avail_out))
            return false;
        if (plain->span.size > limit)
            return lehr_refuse_unpacked_size(plain, limit);
        const lehr_span rest = lehr_span_between((const char *)stream->next_in, (const char *)end);
        if (code == Z_STREAM_END && (!lehr_span_starts_with(rest, GZIP_MARK) || inflateReset(stream) != Z_OK))
            return lehr_store_finish(plain);
    }
}

lehr_store *lehr_gunzip(lehr_store *file, size_t limit) {
    if (!file || !lehr_span_starts_with(file->span, GZIP_MARK))
        return file;
    z_stream stream = {0};
    lehr_store *plain = lehr_store_create(file->context, file->name);
    const bool ok =
        plain &&
        (inflateInit2(&stream, GZIP_WINDOW) == Z_OK || lehr_error_no_memory(&file->context->error, CHUNK_BYTES)) &&
        inflate_all(&stream, file->span, plain, limit);
    (void)inflateEnd(&stream);
    lehr_store_clear(file);
    if (!ok)
        lehr_store_clear(plain);
    return ok ? plain : NULL;
}
