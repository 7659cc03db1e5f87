/* One HTTP request, set up from the environment as Python's httpx would be. */
#ifndef LEHR_DATA_HTTP_H
#define LEHR_DATA_HTTP_H

#include <curl/curl.h>

#include "base/error.h"

/* A GET that follows redirects, and sends the URL's password, or else the token, to the URL's own origin alone. The
 * token may be NULL. The caller cleans the handle up. NULL on failure. */
CURL *lehr_http_request(const char *url, const char *token, int stall_seconds, lehr_error *error);

/* Of the last answer; 0 if there was none. */
long lehr_http_status(CURL *curl);
/* Where its body starts within the file; -1 if a partial answer does not say. */
int64_t lehr_http_offset(CURL *curl);
/* How long it asks the client to wait; 0 if it does not. */
int64_t lehr_http_wait_seconds(CURL *curl);

#endif
