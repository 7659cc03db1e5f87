/* One file from a server. */
#include "data/fetch.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "base/files.h"
#include "base/secrets.h"
#include "data/http.h"
#include "data/support.h"
#include "runtime/context.h"

enum { ATTEMPTS = 4, STALL_SECONDS = 60, LINE_SECONDS = 10, FIRST_PAUSE_MS = 125, MAX_WAIT_SECONDS = 900 };
enum { NOT_FOUND = 404, RANGE_NOT_SATISFIABLE = 416 };

typedef struct {
    lehr_context *context;
    const char *url, *path;
    lehr_download_options options;
    const struct nettle_hash *hash; /* NULL if there is no checksum */
    const char *checksum;
    lehr_arena arena;
    CURL *curl;

    lehr_new_file file;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } digest;
    int64_t received;       /* what the file holds */
    bool has_answered;      /* in this attempt */
    const char *cause;      /* of its failure */
    bool redraws, is_drawn; /* the line of progress, on a terminal */
    time_t shown;
} transfer;

typedef enum { DONE, TRY_AGAIN, FAILED } outcome;

const char *lehr_url_within(lehr_arena *arena, const char *base, const char *relative) {
    const char *query = base + strcspn(base, "?");
    int length = (int)(query - base);
    while (length > 0 && base[length - 1] == '/')
        length--;
    const char *joint = !*query ? "" : strchr(relative, '?') ? "&" : "?";
    return lehr_format(arena, "%.*s/%s%s%s", length, base, relative, joint, query + (*query != '\0'));
}

/* Progress. */

static void show(transfer *t, const char *amount) {
    if (t->options.hides_progress)
        return;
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
    (void)snprintf(amount, sizeof amount, total > 0 ? ": %.1f of %.1f MB" : ": %.1f MB", (double)t->received / 1e6,
                   (double)(t->received - done + total) / 1e6);
    show(t, amount);
    return 0;
}

static void end_progress(transfer *t) {
    if (t->is_drawn)
        (void)fputs("\r\033[K", stderr);
    t->is_drawn = false;
}

/* One attempt. */

static void start_afresh(transfer *t) {
    if (t->received > 0 && (fseek(t->file.stream, 0, SEEK_SET) != 0 || ftruncate(fileno(t->file.stream), 0) != 0))
        t->file.write_errno = errno;
    t->received = 0;
    if (t->hash)
        t->hash->init(&t->digest);
    char header[32];
    const int length = snprintf(header, sizeof header, "blob %" PRId64, t->options.size);
    if (t->hash == &nettle_sha1)
        t->hash->update(&t->digest, (size_t)length + 1, (const uint8_t *)header);
}

static bool is_success(long status) { return status == 200 || status == 206; }

/* A server that ignores the range sends the whole file. */
static bool accepts_answer(transfer *t) {
    if (!is_success(lehr_http_status(t->curl)))
        return false;
    const int64_t offset = lehr_http_offset(t->curl);
    if (offset != t->received)
        start_afresh(t);
    if (offset != t->received)
        t->cause = "the server sent another part of it than was asked for";
    return offset == t->received;
}

static size_t receive(char *bytes, size_t size, size_t count, void *user) {
    transfer *t = user;
    if (!t->has_answered && !accepts_answer(t))
        return 0;
    t->has_answered = true;
    lehr_new_file_write(&t->file, bytes, size * count);
    if (t->hash)
        t->hash->update(&t->digest, size * count, (const uint8_t *)bytes);
    t->received += (int64_t)(size * count);
    if (t->options.size > 0 && t->received > t->options.size) {
        t->cause = lehr_format(&t->arena, "it has more than its %" PRId64 " bytes", t->options.size);
        start_afresh(t);
    }
    return t->file.write_errno || t->cause ? 0 : size * count;
}

static bool has_its_checksum(transfer *t) {
    if (!t->hash)
        return true;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[2 * sizeof digest + 1];
    t->hash->digest(&t->digest, t->hash->digest_size, digest);
    for (size_t i = 0; i < t->hash->digest_size; i++)
        (void)snprintf(hex + 2 * i, sizeof hex - 2 * i, "%02x", digest[i]);
    if (strcasecmp(hex, t->checksum) == 0)
        return true;
    t->cause = lehr_format(&t->arena, "its %s is %s, not %.64s", t->hash == &nettle_sha1 ? "id in Git" : "SHA-256", hex,
                           t->checksum);
    start_afresh(t);
    return false;
}

static outcome judge_status(transfer *t, long status) {
    t->cause = lehr_format(&t->arena, "the server answered %ld", status);
    if (status == RANGE_NOT_SATISFIABLE)
        start_afresh(t);
    return status == 408 || status == RANGE_NOT_SATISFIABLE || status == 429 || status >= 500 ? TRY_AGAIN : FAILED;
}

/* libcurl's longer texts are not used, as they quote proxies with their passwords, and signed redirects. */
static outcome judge_code(transfer *t, CURLcode code) {
    const bool is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (code == CURLE_OK || code == CURLE_PARTIAL_FILE)
        t->cause = lehr_format(&t->arena, "it broke off after %" PRId64 " bytes", t->received);
    else if (!t->cause)
        t->cause = lehr_format(&t->arena, "%s%s", curl_easy_strerror(code),
                               is_untrusted ? " (SSL_CERT_FILE names the authorities to trust)" : "");
    const bool is_lasting = is_untrusted || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
                            code == CURLE_TOO_MANY_REDIRECTS;
    return is_lasting ? FAILED : TRY_AGAIN;
}

/* Only a checksum shows that two parts are of one file, so without one each attempt starts afresh. */
static outcome attempt(transfer *t) {
    if (!t->hash || t->received == 0)
        start_afresh(t);
    t->has_answered = false;
    t->cause = NULL;
    const char *range = t->received > 0 ? lehr_format(&t->arena, "%" PRId64 "-", t->received) : NULL;
    CURLcode code = curl_easy_setopt(t->curl, CURLOPT_RANGE, range);
    code = code ? code : curl_easy_perform(t->curl);
    end_progress(t);
    const long status = lehr_http_status(t->curl);
    if (t->file.write_errno) /* the commit reports it */
        return DONE;
    if (status != 0 && !is_success(status) && (code == CURLE_OK || code == CURLE_WRITE_ERROR || status >= 400))
        return judge_status(t, status);
    if (code != CURLE_OK || t->received < t->options.size)
        return judge_code(t, code);
    return has_its_checksum(t) ? DONE : TRY_AGAIN;
}

/* Several attempts. */

static const char *shown_url(transfer *t) {
    char *url = (char *)lehr_format(&t->arena, "%s%s", strstr(t->url, "://") ? "" : "http://", t->url);
    if (*url)
        lehr_hide_secrets(url);
    return url;
}

/* False if the server asks for too long a wait. */
static bool pause_after(transfer *t, int failures) {
    const int64_t asked = lehr_http_wait_seconds(t->curl);
    if (asked > MAX_WAIT_SECONDS) {
        t->cause = lehr_format(&t->arena, "%s, and asks to wait %" PRId64 " s", t->cause, asked);
        return false;
    }
    lehr_warn(t->context, "fetching %s failed: %s; trying again%s", shown_url(t), t->cause,
              asked > 0 ? lehr_format(&t->arena, " in %" PRId64 " s, as it asks", asked) : "");
    int64_t pause_ms = FIRST_PAUSE_MS;
    for (int i = 1; i < failures && pause_ms < 1000L * LINE_SECONDS; i++)
        pause_ms *= 3;
    struct timespec left = {asked + pause_ms / 1000, pause_ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    return true;
}

/* An attempt that gets further than all before it starts the count of failures again. */
static outcome persist(transfer *t) {
    const int attempts = t->options.fetch.attempts > 0 ? t->options.fetch.attempts : ATTEMPTS;
    int64_t furthest = 0;
    for (int failures = 1;; failures++) {
        const outcome result = attempt(t);
        if (t->hash && t->received > furthest) {
            furthest = t->received;
            failures = 1;
        }
        if (result != TRY_AGAIN || failures >= attempts || lehr_failed(t->context) || !pause_after(t, failures))
            return result;
    }
}

static bool set_up(transfer *t) {
    const lehr_download_options *o = &t->options;
    t->checksum = o->fetch.sha256 ? o->fetch.sha256 : o->git_id;
    t->hash = o->fetch.sha256 ? &nettle_sha256 : o->git_id ? &nettle_sha1 : NULL;
    t->redraws = !t->context->logger.writer && isatty(STDERR_FILENO);
    CURL *curl = t->curl = lehr_http_request(
        t->url, o->fetch.token, o->stall_seconds > 0 ? o->stall_seconds : STALL_SECONDS, &t->context->error);
    return curl && !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, t) &&
           !curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, show_progress) &&
           !curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t) && !curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

static void download(transfer *t) {
    if (!set_up(t) || !lehr_new_file_open(&t->file, t->path, &t->context->error))
        return;
    show(t, "");
    if (persist(t) == DONE) {
        lehr_new_file_commit(&t->file, &t->context->error);
        return;
    }
    lehr_new_file_discard(&t->file);
    if (!t->options.fetch.optional || lehr_http_status(t->curl) != NOT_FOUND)
        lehr_fail(
            t->context, LEHR_ERROR_FILE, "cannot fetch %s: %s; %s", shown_url(t), t->cause,
            t->options.remedy
                ? t->options.remedy
                : lehr_format(&t->arena, "check the address and the network, or put the file at %s yourself", t->path));
}

/* Among processes. */

/* Those of a process that was killed, as a living one would hold the lock. */
static void remove_partial_files(const char *folder_path, const char *name) {
    DIR *folder = opendir(folder_path);
    if (!folder)
        return;
    const size_t length = strlen(name);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, name, length) != 0 || entry->d_name[length] != '.')
            continue;
        const char *number = entry->d_name + length + 1;
        if (strcmp(number + strspn(number, "0123456789-"), LEHR_TEMPORARY_SUFFIX) == 0)
            (void)unlinkat(dirfd(folder), entry->d_name, 0);
    }
    (void)closedir(folder);
}

/* Where there are no locks each process fetches the file, which is still safe. */
static void download_once(transfer *t) {
    const char *name = lehr_file_name(t->path),
               *folder = lehr_format(&t->arena, "%.*s.", (int)(name - t->path), t->path);
    const char *lock_path = lehr_format(&t->arena, "%s.lehr-lock", t->path);
    if (lehr_failed(t->context) || !lehr_make_folders(folder, ACCESSPERMS, &t->context->error))
        return;
    lehr_lock lock;
    if (lehr_take_lock(&lock, lock_path, true) == LEHR_LOCK_HELD)
        remove_partial_files(folder, name);
    if (!lehr_is_file(t->path))
        download(t);
    lehr_release_lock(&lock);
}

bool lehr_download(lehr_context *context, const char *url, const char *path, const lehr_download_options *options) {
    if (!lehr_failed(context) && !lehr_is_file(path)) {
        transfer t = {context, url, path, *options, .arena.error = &context->error};
        download_once(&t);
        curl_easy_cleanup(t.curl);
        lehr_arena_release(&t.arena);
    }
    return !lehr_failed(context);
}

lehr_status lehr_fetch(lehr_context *context, const char *url, const char *path, const lehr_fetch_options *options) {
    if (!url || !path)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "fetch: the address or the path is NULL; pass both");
    else
        lehr_download(context, url, path,
                      &(lehr_download_options){.fetch = options ? *options : (lehr_fetch_options){0}});
    return lehr_take_status(context);
}
