/* Small files of JSON. */
#ifndef LEHR_DATA_JSON_FILE_H
#define LEHR_DATA_JSON_FILE_H

#include <jansson.h>
#include <lehr/context.h>

/* The JSON object in a file, for the caller to release; NULL on failure. */
json_t *lehr_read_json_object(lehr_context *context, const char *path);

#endif
