#include "data/formats/archive.h"

#include <locale.h>
#include <string.h>

#include <archive.h>
#include <archive_entry.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/integers.h"
#include "runtime/context.h"

enum { CHUNK_BYTES = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

#define GZIP_MARK "\x1f\x8b"

static bool refuse(const lehr_archive *a, const char *cause) {
    return lehr_fail(a->whole->context, LEHR_ERROR_FILE, "cannot unpack %s: %s; fetch or write it again", a->path,
                     cause ? cause : "it is damaged");
}

static bool refuse_size(const lehr_archive *a) {
    return lehr_fail(a->whole->context, LEHR_ERROR_FILE,
                     "%s unpacks to more than the limit of %zu bytes; check that it is the right file", a->path,
                     a->limit);
}

static bool inflate_all(lehr_archive *a, z_stream *stream, lehr_span packed) {
    const uint8_t *end = (const uint8_t *)packed.bytes + packed.size;
    stream->next_in = (const uint8_t *)packed.bytes;
    for (;;) {
        uint8_t chunk[CHUNK_BYTES];
        stream->avail_in = (uInt)lehr_min(end - stream->next_in, CHUNK_BYTES);
        stream->next_out = chunk;
        stream->avail_out = sizeof chunk;
        const int code = inflate(stream, Z_NO_FLUSH);
        if (code != Z_OK && code != Z_STREAM_END)
            return refuse(a, code == Z_BUF_ERROR ? "it is cut off" : stream->msg);
        if (!lehr_store_append(a->whole, chunk, sizeof chunk - stream->avail_out))
            return false;
        if (a->whole->span.size > a->limit)
            return refuse_size(a);
        const lehr_span rest = lehr_span_between((const char *)stream->next_in, (const char *)end);
        if (code == Z_STREAM_END && (!lehr_span_starts_with(rest, GZIP_MARK) || inflateReset(stream) != Z_OK))
            return lehr_store_finish(a->whole);
    }
}

/* libarchive would do this too, but without checking gzip's checksum. */
static bool gunzip(lehr_archive *a) {
    lehr_store *packed = a->whole;
    z_stream stream = {0};
    a->whole = lehr_store_create(packed->context, a->path);
    bool well = a->whole && (inflateInit2(&stream, GZIP_WINDOW) == Z_OK ||
                             lehr_error_no_memory(&packed->context->error, CHUNK_BYTES));
    well = well && inflate_all(a, &stream, packed->span);
    (void)inflateEnd(&stream);
    lehr_store_clear(packed);
    return well;
}

bool lehr_archive_open(lehr_archive *a, lehr_context *context, const char *path, size_t limit) {
    *a = (lehr_archive){.path = path, .limit = limit, .whole = lehr_store_open(context, path)};
    if (!a->whole || (lehr_span_starts_with(a->whole->span, GZIP_MARK) && !gunzip(a)))
        return false;
    a->reader = archive_read_new();
    if (!a->reader || archive_read_support_format_tar(a->reader) != ARCHIVE_OK ||
        archive_read_support_format_zip_seekable(a->reader) != ARCHIVE_OK)
        return lehr_error_no_memory(&context->error, CHUNK_BYTES);
    return archive_read_open_memory2(a->reader, a->whole->span.bytes, a->whole->span.size, CHUNK_BYTES) == ARCHIVE_OK ||
           refuse(a, "it is cut off, or no zip, tar or tar.gz");
}

void lehr_archive_close(lehr_archive *a) { (void)archive_read_free(a->reader); }

/* libarchive turns names into the locale's encoding, and "C" has no letters beyond ASCII. */
static int read_header(lehr_archive *a, struct archive_entry **entry) {
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), previous = uselocale(utf8);
    const int code = archive_read_next_header(a->reader, entry);
    a->member = code == ARCHIVE_OK || code == ARCHIVE_WARN ? archive_entry_pathname(*entry) : NULL;
    (void)uselocale(previous);
    if (utf8)
        freelocale(utf8);
    return code;
}

bool lehr_archive_next(lehr_archive *a) {
    while (!lehr_failed(a->whole->context)) {
        struct archive_entry *entry;
        const int code = read_header(a, &entry);
        if (code != ARCHIVE_OK && code != ARCHIVE_WARN)
            return code != ARCHIVE_EOF && refuse(a, archive_error_string(a->reader));
        a->member_size = archive_entry_size(entry);
        if (a->member && archive_entry_filetype(entry) == AE_IFREG)
            return true;
    }
    return false;
}

/* What is not packed is already in the archive, at the place that the reader has come to. So the bytes are copied only
 * once they differ from those; they are read in any case, for zip's checksum. */
lehr_store *lehr_archive_read(lehr_archive *a, lehr_span *bytes) {
    const lehr_span whole = a->whole->span;
    const size_t place = (size_t)lehr_bound(archive_filter_bytes(a->reader, 0), 0, (int64_t)whole.size);
    lehr_store *copy = NULL;
    *bytes = (lehr_span){whole.bytes + place, 0};
    bool well = (size_t)a->member_size <= a->limit || refuse_size(a);
    while (well) {
        char chunk[CHUNK_BYTES];
        const la_ssize_t got = archive_read_data(a->reader, chunk, sizeof chunk);
        if (got == 0)
            break;
        const size_t size = (size_t)got;
        if (got < 0 || bytes->size + size > (size_t)a->member_size) {
            refuse(a, archive_error_string(a->reader));
            return NULL;
        }
        if (!copy && (size > whole.size - place - bytes->size || memcmp(bytes->bytes + bytes->size, chunk, size) != 0))
            well = (copy = lehr_store_create(a->whole->context, a->path)) &&
                   lehr_store_append(copy, bytes->bytes, bytes->size);
        well = well && (!copy || lehr_store_append(copy, chunk, size));
        bytes->size += size;
    }
    if (!well || (copy && !lehr_store_finish(copy)))
        return NULL;
    *bytes = copy ? copy->span : *bytes;
    return copy ? copy : a->whole;
}
