/* One file from a server. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <curl/curl.h>
#include <lehr/fetch.h>
#include <nettle/sha2.h>

#include "base/files.h"
#include "data/support.h"
#include "runtime/context.h"

enum { ATTEMPTS = 4, MAX_REDIRECTS = 10, STALL_SECONDS = 60, LINE_SECONDS = 10, FIRST_PAUSE_MS = 125, NOT_FOUND = 404 };

typedef struct {
    lehr_context *context;
    const char *url, *path;
    lehr_fetch_options options;
    lehr_arena arena;
    CURL *curl;

    lehr_new_file file;
    struct sha256_ctx digest;
    char cause[CURL_ERROR_SIZE];
    bool redraws, is_drawn; /* the line of progress, on a terminal */
    time_t shown;
} transfer;

typedef enum { DONE, TRY_AGAIN, FAILED } outcome;

/* Progress. */

static void show(transfer *t, const char *amount) {
    char line[LEHR_MESSAGE_BYTES];
    (void)snprintf(line, sizeof line, "fetching %.50s%s", lehr_file_name(t->path), amount);
    lehr_make_printable(line);
    if (t->context->logger.writer)
        t->context->logger.writer(t->context->logger.user, line);
    else
        (void)fprintf(stderr, t->redraws ? "\r%s\033[K" : "%s\n", line);
    t->is_drawn = t->redraws;
    t->shown = time(NULL);
}

static int show_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload, curl_off_t uploaded) {
    (void)upload, (void)uploaded;
    transfer *t = user;
    if (time(NULL) - t->shown < (t->redraws ? 1 : LINE_SECONDS))
        return 0;
    char amount[64];
    (void)snprintf(amount, sizeof amount, total > 0 ? ": %.1f of %.1f MB" : ": %.1f MB", (double)done / 1e6,
                   (double)total / 1e6);
    show(t, amount);
    return 0;
}

static void end_progress(transfer *t) {
    if (t->is_drawn)
        (void)fputs("\r\033[K", stderr);
    t->is_drawn = false;
}

/* One attempt. */

static size_t receive(char *bytes, size_t size, size_t count, void *user) {
    transfer *t = user;
    lehr_new_file_write(&t->file, bytes, size * count);
    sha256_update(&t->digest, size * count, (const uint8_t *)bytes);
    return t->file.write_errno ? 0 : size * count;
}

static bool set_up(transfer *t) {
    CURL *curl = t->curl = curl_easy_init();
    if (!curl)
        return lehr_error_no_memory(&t->context->error, 1);
    const char *token = t->options.token && *t->options.token ? t->options.token : NULL;
    const bool failed =
        curl_easy_setopt(curl, CURLOPT_URL, t->url) || curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") ||
        curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L) ||
        curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS) ||
        curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L) || curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS) ||
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS) ||
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) ||
        curl_easy_setopt(curl, CURLOPT_USERAGENT, "lehr/" LEHR_VERSION) ||
        curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, t->cause) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive) || curl_easy_setopt(curl, CURLOPT_WRITEDATA, t) ||
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, show_progress) ||
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t) || curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L) ||
        (token && (curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) ||
                   curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token)));
    return !failed || lehr_fail(t->context, LEHR_ERROR_FILE, "libcurl cannot be set up to fetch %s; update it", t->url);
}

static bool has_its_checksum(transfer *t) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[2 * sizeof digest + 1];
    sha256_digest(&t->digest, sizeof digest, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        (void)snprintf(hex + 2 * i, sizeof hex - 2 * i, "%02x", digest[i]);
    if (!t->options.sha256 || strcasecmp(hex, t->options.sha256) == 0)
        return true;
    (void)snprintf(t->cause, sizeof t->cause, "its SHA-256 is %s, not %.64s", hex, t->options.sha256);
    return false;
}

static outcome judge_failure(transfer *t, CURLcode code) {
    long status = 0;
    (void)curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_HTTP_RETURNED_ERROR) {
        (void)snprintf(t->cause, sizeof t->cause, "the server answered %ld", status);
        if (status == NOT_FOUND && t->options.optional)
            return DONE;
        return status == 408 || status == 429 || status >= 500 ? TRY_AGAIN : FAILED;
    }
    if (code != CURLE_OK && !*t->cause)
        (void)snprintf(t->cause, sizeof t->cause, "%s", curl_easy_strerror(code));
    const bool is_lasting = code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
                            code == CURLE_TOO_MANY_REDIRECTS || code == CURLE_PEER_FAILED_VERIFICATION;
    return is_lasting ? FAILED : TRY_AGAIN;
}

static outcome attempt(transfer *t) {
    if (!lehr_new_file_open(&t->file, t->path, &t->context->error))
        return FAILED;
    sha256_init(&t->digest);
    const CURLcode code = curl_easy_perform(t->curl);
    end_progress(t);
    if (t->file.write_errno || (code == CURLE_OK && has_its_checksum(t)))
        return lehr_new_file_commit(&t->file, &t->context->error) ? DONE : FAILED;
    lehr_new_file_discard(&t->file);
    return judge_failure(t, code);
}

static void download(transfer *t) {
    t->redraws = !t->context->logger.writer && isatty(STDERR_FILENO);
    show(t, "");
    outcome result = attempt(t);
    const int attempts = t->options.attempts > 0 ? t->options.attempts : ATTEMPTS;
    for (int made = 1, pause_ms = FIRST_PAUSE_MS; result == TRY_AGAIN && made < attempts; made++) {
        lehr_warn(t->context, "fetching %s failed: %s; trying again", t->url, t->cause);
        (void)nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000L}, NULL);
        pause_ms *= pause_ms < 1000 * LINE_SECONDS ? 3 : 1;
        result = attempt(t);
    }
    if (result != DONE)
        lehr_fail(t->context, LEHR_ERROR_FILE,
                  "cannot fetch %s: %s; check the address and the network, or put the file at %s yourself", t->url,
                  t->cause, t->path);
}

/* Among processes. */

/* Those of a process that was killed, as a living one would hold the lock. */
static void remove_partial_files(transfer *t, DIR *folder) {
    const char *name = lehr_file_name(t->path);
    const size_t length = strlen(name);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, name, length) != 0 || entry->d_name[length] != '.')
            continue;
        const char *number = entry->d_name + length + 1;
        if (strcmp(number + strspn(number, "0123456789-"), LEHR_TEMPORARY_SUFFIX) == 0)
            (void)unlinkat(dirfd(folder), entry->d_name, 0);
    }
}

/* The lock is on the folder, so it leaves no file behind. Where there are no such locks each process fetches the file,
 * which is still safe. */
static void download_once(transfer *t) {
    const char *folder_path = lehr_format(&t->arena, "%.*s.", (int)(lehr_file_name(t->path) - t->path), t->path);
    if (!lehr_make_folders(folder_path, ACCESSPERMS, &t->context->error))
        return;
    DIR *folder = opendir(folder_path);
    int result = -1;
    while (folder && (result = flock(dirfd(folder), LOCK_EX)) != 0 && errno == EINTR)
        continue;
    if (folder && result == 0)
        remove_partial_files(t, folder);
    if (!lehr_is_file(t->path) && set_up(t))
        download(t);
    if (folder)
        (void)closedir(folder);
}

lehr_status lehr_fetch(lehr_context *context, const char *url, const char *path, const lehr_fetch_options *options) {
    if (!url || !path) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "fetch: the address or the path is NULL; pass both");
    } else if (!lehr_failed(context) && !lehr_is_file(path)) {
        transfer t = {context, url, path, options ? *options : (lehr_fetch_options){0}, .arena.error = &context->error};
        download_once(&t);
        curl_easy_cleanup(t.curl);
        lehr_arena_release(&t.arena);
    }
    return lehr_take_status(context);
}
