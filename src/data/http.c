#include "data/http.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/environment.h"

enum { MAX_REDIRECTS = 20, PARTIAL_CONTENT = 206, TOO_MANY_REQUESTS = 429 };

/* Given as options, the user and password also serve a redirect that spells the same origin out. */
static bool set_credentials(CURL *curl, const char *url, const char *token) {
    CURLU *parts = curl_url();
    char *user = NULL, *password = NULL;
    if (parts && curl_url_set(parts, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK) {
        (void)curl_url_get(parts, CURLUPART_USER, &user, CURLU_URLDECODE);
        (void)curl_url_get(parts, CURLUPART_PASSWORD, &password, CURLU_URLDECODE);
    }
    bool ok = parts != NULL;
    if (user || password)
        ok = !curl_easy_setopt(curl, CURLOPT_USERNAME, user) && !curl_easy_setopt(curl, CURLOPT_PASSWORD, password);
    else if (ok && token && *token)
        ok = !curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) &&
             !curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    curl_free(user);
    curl_free(password);
    curl_url_cleanup(parts);
    return ok;
}

/* The first that is set takes the place of the system's authorities. */
static bool set_authorities(CURL *curl) {
    const char *file = lehr_variable("SSL_CERT_FILE"), *folder = file ? NULL : lehr_variable("SSL_CERT_DIR");
    return (!file && !folder) ||
           (!curl_easy_setopt(curl, CURLOPT_CAINFO, file) && !curl_easy_setopt(curl, CURLOPT_CAPATH, folder));
}

/* libcurl reads every other spelling itself. It shuns this one because a CGI program gets it from its client. */
static bool set_proxy(CURL *curl, const char *url) {
    const char *proxy = getenv("http_proxy") || getenv("REQUEST_METHOD") ? NULL : lehr_variable("HTTP_PROXY");
    return !proxy || strncasecmp(url, "https:", strlen("https:")) == 0 || !curl_easy_setopt(curl, CURLOPT_PROXY, proxy);
}

CURL *lehr_http_request(const char *url, const char *token, int stall_seconds, lehr_error *error) {
    CURL *curl = curl_easy_init();
    if (curl && !curl_easy_setopt(curl, CURLOPT_URL, url) &&
        !curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") &&
        !curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L) &&
        !curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS) &&
        !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
        !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)stall_seconds) &&
        !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)stall_seconds) &&
        !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
        !curl_easy_setopt(curl, CURLOPT_USERAGENT, "lehr/" LEHR_VERSION) && set_credentials(curl, url, token) &&
        set_authorities(curl) && set_proxy(curl, url))
        return curl;
    curl_easy_cleanup(curl);
    lehr_error_set(error, LEHR_ERROR_FILE, "libcurl cannot be set up for a download; free some memory, or update it");
    return NULL;
}

long lehr_http_status(CURL *curl) {
    long status = 0;
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* The number that follows `mark` in a header of the last answer, or -1. */
static int64_t number_in_header(CURL *curl, const char *name, const char *mark) {
    struct curl_header *header;
    const char *at = curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) ? NULL : strstr(header->value, mark);
    return at ? strtoll(at + strlen(mark), NULL, 10) : -1;
}

int64_t lehr_http_offset(CURL *curl) {
    return lehr_http_status(curl) == PARTIAL_CONTENT ? number_in_header(curl, "Content-Range", "bytes") : 0;
}

/* The Hub's own limit comes as RateLimit: "api";r=REQUESTS_LEFT;t=SECONDS. */
int64_t lehr_http_wait_seconds(CURL *curl) {
    const int64_t until_reset = number_in_header(curl, "RateLimit", "t=");
    if (lehr_http_status(curl) == TOO_MANY_REQUESTS && number_in_header(curl, "RateLimit", "r=") == 0 &&
        until_reset > 0)
        return until_reset;
    curl_off_t seconds = 0;
    (void)curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    return seconds > 0 ? seconds : 0;
}
