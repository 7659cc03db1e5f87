#include "base/secrets.h"

#include <stdbool.h>
#include <string.h>

#define URL_ENDS " \t\r\n\""

static void remove_bytes(char *first, const char *end) { memmove(first, end, strlen(end) + 1); }

/* A password that was not percent-encoded may hold a slash, and then what seems to be the port is no number. */
static bool starts_with_user(const char *authority) {
    const size_t length = strcspn(authority, "/?#" URL_ENDS);
    const char *colon = *authority == '[' ? NULL : memchr(authority, ':', length);
    return memchr(authority, '@', length) ||
           (colon &&
            (colon + 1 == authority + length || colon + 1 + strspn(colon + 1, "0123456789") < authority + length));
}

void lehr_hide_secrets(char *text) {
    for (char *url = text; (url = strstr(url, "://"));) {
        url += strlen("://");
        const char *at_sign = memrchr(url, '@', strcspn(url, URL_ENDS));
        if (at_sign && starts_with_user(url))
            remove_bytes(url, at_sign + 1);
        const char *end = url + strcspn(url, URL_ENDS);
        char *query = memchr(url, '?', (size_t)(end - url));
        if (query)
            remove_bytes(query, strchr(":;,", end[-1]) ? end - 1 : end); /* the sentence keeps its punctuation */
    }
}
