#include "data/formats/archive.h"

#include <locale.h>
#include <string.h>

#include <archive.h>
#include <archive_entry.h>

#include "base/integers.h"
#include "data/formats/gzip.h"
#include "runtime/context.h"

enum { CHUNK_BYTES = 1 << 16 };

/* libarchive would undo gzip too, but without checking its checksum. */
bool lehr_archive_open(lehr_archive *a, lehr_context *context, const char *path, size_t limit) {
    *a = (lehr_archive){.path = path, .limit = limit, .whole = lehr_gunzip(lehr_store_open(context, path), limit)};
    if (!a->whole)
        return false;
    a->reader = archive_read_new();
    if (!a->reader || archive_read_support_format_tar(a->reader) != ARCHIVE_OK ||
        archive_read_support_format_zip_seekable(a->reader) != ARCHIVE_OK)
        return lehr_error_no_memory(&context->error, CHUNK_BYTES);
    return archive_read_open_memory2(a->reader, a->whole->span.bytes, a->whole->span.size, CHUNK_BYTES) == ARCHIVE_OK ||
           lehr_refuse_packed(a->whole, "it is cut off, or no zip, tar or tar.gz");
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
            return code != ARCHIVE_EOF && lehr_refuse_packed(a->whole, archive_error_string(a->reader));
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
    bool ok = (size_t)a->member_size <= a->limit || lehr_refuse_unpacked_size(a->whole, a->limit);
    while (ok) {
        char chunk[CHUNK_BYTES];
        const la_ssize_t got = archive_read_data(a->reader, chunk, sizeof chunk);
        if (got == 0)
            break;
        const size_t size = (size_t)got;
        if (got < 0 || bytes->size + size > (size_t)a->member_size) {
            lehr_refuse_packed(a->whole, archive_error_string(a->reader));
            return NULL;
        }
        if (!copy && (size > whole.size - place - bytes->size || memcmp(bytes->bytes + bytes->size, chunk, size) != 0))
            ok = (copy = lehr_store_create(a->whole->context, a->path)) &&
                 lehr_store_append(copy, bytes->bytes, bytes->size);
        ok = ok && (!copy || lehr_store_append(copy, chunk, size));
        bytes->size += size;
    }
    if (!ok || (copy && !lehr_store_finish(copy)))
        return NULL;
    *bytes = copy ? copy->span : *bytes;
    return copy ? copy : a->whole;
}
