/* JSON Lines: an object on each line. */
#ifndef LEHR_DATA_FORMATS_JSONL_H
#define LEHR_DATA_FORMATS_JSONL_H

#include "data/formats/json_file.h"

/* The object is valid during the call. Returns false, with an error pending, to end the reading. */
typedef bool lehr_jsonl_visitor(void *user, json_t *object, int64_t line);

/* Visits the object of each line that is not empty. `flags` are Jansson's, for decoding. */
bool lehr_read_jsonl(lehr_context *context, const char *path, size_t flags, lehr_jsonl_visitor *visit, void *user);
/* Puts "PATH:LINE: " before the pending error. Always false. */
bool lehr_locate_error_at_line(lehr_context *context, const char *path, int64_t line);

#endif
