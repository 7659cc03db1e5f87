/* Files that may be compressed with gzip. */
#ifndef LEHR_DATA_FORMATS_GZIP_H
#define LEHR_DATA_FORMATS_GZIP_H

#include "data/store.h"

/* The store itself if it holds no gzip data. Otherwise it is cleared, and a new one has what it unpacks to, which may
 * be `limit` bytes. NULL on failure, and for NULL. */
lehr_store *lehr_gunzip(lehr_store *file, size_t limit);
/* These say that a packed file is damaged, or too large. Always false. `cause` may be NULL. */
bool lehr_refuse_packed(const lehr_store *file, const char *cause);
bool lehr_refuse_unpacked_size(const lehr_store *file, size_t limit);

#endif
