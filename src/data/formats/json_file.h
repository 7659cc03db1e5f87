/* JSON, within limits. */
#ifndef LEHR_DATA_FORMATS_JSON_FILE_H
#define LEHR_DATA_FORMATS_JSON_FILE_H

#include <jansson.h>

#include "data/support.h"

/* json_loadb, with a limit on the number of values. If it gives NULL, either memory was short and that error is
 * pending, or `fault` says what is wrong with the text. */
json_t *lehr_parse_json(lehr_context *context, lehr_span text, size_t flags, json_error_t *fault);
/* The JSON object in a file, for the caller to release; NULL on failure. */
json_t *lehr_read_json_object(lehr_context *context, const char *path);
/* Likewise, but as Python reads it: the last of a repeated key counts, and no whole number is too large, such as the
 * 10^30 that Transformers writes for "no limit". All numbers are reals. */
json_t *lehr_read_python_json(lehr_context *context, const char *path);

/* Appends the item and returns the list, taking ownership of both; NULL if either is NULL, or if out of memory. */
json_t *lehr_json_appended(json_t *list, json_t *item);
/* Serialises `root` with Jansson's `flags` and a final line feed, into the context's arena. It releases `root`, which
 * may be NULL. NULL on failure. */
const char *lehr_dump_json(lehr_context *context, json_t *root, size_t flags);

/* A string, or for a name that is not UTF-8 the list of its bytes; null for NULL. */
json_t *lehr_name_json(const char *name);
/* Reads that back. NULL for any other value, and on failure. */
const char *lehr_json_name(lehr_arena *arena, const json_t *value);

#endif
