/* Files of text, as editors and spreadsheets save them. */
#ifndef LEHR_DATA_TEXT_FILE_H
#define LEHR_DATA_TEXT_FILE_H

#include "data/store.h"

/* Maps the file, and sets `text` to what follows any byte order mark. It refuses by name what would be taken for text
 * and is not, such as UTF-16 and gzip. NULL on failure. */
lehr_store *lehr_open_text(lehr_context *context, const char *path, lehr_span *text);
/* Fails with the line of the first byte that is not UTF-8. */
bool lehr_require_utf8(lehr_context *context, const char *path, lehr_span text);

#endif
