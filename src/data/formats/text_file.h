/* Files of text, as editors and spreadsheets save them. Every reader of a text format starts here. */
#ifndef LEHR_DATA_FORMATS_TEXT_FILE_H
#define LEHR_DATA_FORMATS_TEXT_FILE_H

#include "data/store.h"

#define LEHR_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Maps or gunzips the file, and sets `text` to what follows any byte order mark. UTF-16 and UTF-32 with such a mark are
 * converted to UTF-8. A binary file is rejected. Returns the store that holds the text, or NULL. */
lehr_store *lehr_open_text(lehr_context *context, const char *path, lehr_span *text);
/* Like lehr_open_text, but accepts any contents. */
lehr_store *lehr_open_any_bytes(lehr_context *context, const char *path, lehr_span *text);
/* Like lehr_open_text, but in memory, for a file or a pipe of at most `limit` bytes. */
lehr_store *lehr_read_text(lehr_context *context, const char *path, size_t limit, lehr_span *text);
/* Fails with the line of the first byte that is not UTF-8. */
bool lehr_require_utf8(lehr_context *context, const char *path, lehr_span text);
size_t lehr_count_line_feeds(lehr_span text);

#endif
