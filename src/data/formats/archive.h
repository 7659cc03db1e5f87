/* Reads the files in a zip, a tar or a gzipped tar. None is extracted under its own name, so none can escape a
 * folder. */
#ifndef LEHR_DATA_FORMATS_ARCHIVE_H
#define LEHR_DATA_FORMATS_ARCHIVE_H

#include "data/store.h"

typedef struct {
    const char *path;
    size_t limit;      /* on the unpacked bytes of a member, and of a whole tar */
    lehr_store *whole; /* with gzip undone */
    struct archive *reader;
    const char *member; /* its name, until the next one */
    int64_t member_size;
} lehr_archive;

/* Close it even after a failure. */
bool lehr_archive_open(lehr_archive *archive, lehr_context *context, const char *path, size_t limit);
void lehr_archive_close(lehr_archive *archive);

/* Moves on to the next plain file. False at the end, and on failure. */
bool lehr_archive_next(lehr_archive *archive);
/* Gives the store in which that file's bytes are, which is `whole` unless they were packed. NULL on failure. */
lehr_store *lehr_archive_read(lehr_archive *archive, lehr_span *bytes);

#endif
