/* The Hugging Face Hub, through the cache that its own libraries keep:
 *
 *   models--OWNER--NAME/refs/REVISION          the commit of a branch or a tag
 *                       snapshots/COMMIT/FILE
 *                       .no_exist/COMMIT/FILE  empty: the commit has no such file
 *
 * The Hub is asked only for what the cache does not know. */
#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "data/fetch.h"
#include "pretrained/hub_settings.h"
#include "pretrained/images.h"
#include "runtime/context.h"
#include "train/messages.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

enum { ATTEMPTS = 6, SECONDS_IF_CACHED = 10, FOLDER_MODE = 0777 }; /* the first two are huggingface_hub's */

/* Names. */

/* The end of one part of a name; NULL if there is none. */
static const char *skip_word(const char *text) {
    return text && (isalnum((unsigned char)*text) || *text == '_') ? text + strspn(text, NAME_CHARACTERS) : NULL;
}

bool lehr_is_hub_name(const char *source) {
    const char *end = skip_word(source);
    if (end && *end == '/')
        end = skip_word(end + 1);
    if (end && *end == '@')
        do
            end = skip_word(end + 1);
        while (end && *end == '/');
    return end && !*end;
}

const char *lehr_pinned_source(lehr_arena *arena, const char *source, const char *commit) {
    return commit ? lehr_format(arena, "%.*s@%s", (int)strcspn(source, "@"), source, commit) : source;
}

static bool is_commit(const char *text) {
    return text && strspn(text, "0123456789abcdef") == LEHR_COMMIT_DIGITS && !text[LEHR_COMMIT_DIGITS];
}

static const char *with_slashes_as(lehr_arena *arena, const char *text, const char *replacement) {
    lehr_text result = {.arena = arena};
    for (; *text; text++)
        lehr_append(&result, "%.*s", *text == '/' ? (int)strlen(replacement) : 1, *text == '/' ? replacement : text);
    return lehr_string(&result);
}

/* The cache. */

typedef struct {
    lehr_context *context;
    lehr_arena *arena;
    lehr_hub_settings settings;
    const char *name, *revision, *folder;
    const char *commit; /* NULL until it is known */
    bool is_usable;     /* the cache holds the commit's config and weights, so it can serve while the Hub is down */
    json_t *listing;    /* the Hub's, once it was needed */
} repository;

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static const char *path_in(const repository *r, const char *part, const char *file) {
    return lehr_format(r->arena, "%s/%s/%s/%s", r->folder, part, r->commit, file);
}

static bool is_cached(const repository *r, const char *file) { return exists(path_in(r, "snapshots", file)); }
static bool is_known_absent(const repository *r, const char *file) { return exists(path_in(r, ".no_exist", file)); }

/* A note only saves a request, so a cache that cannot be written is no error. */
static void write_note(const repository *r, const char *path, const char *text) {
    const char *parent = lehr_parent_folder(r->arena, path);
    lehr_error ignored = {0};
    if (!lehr_failed(r->context) && lehr_make_folders(parent, FOLDER_MODE, &ignored))
        lehr_write_file(path, text, strlen(text), &ignored);
}

/* Those of the cached index; none if there is no index. */
static lehr_names shards_of(const repository *r) {
    lehr_names shards = {0};
    if (is_cached(r, LEHR_INDEX_FILE))
        lehr_list_shards(r->context, path_in(r, "snapshots", LEHR_INDEX_FILE), &shards);
    return shards;
}

static bool has_weights(const repository *r) {
    if (is_cached(r, LEHR_WEIGHTS_FILE))
        return true;
    const lehr_names shards = shards_of(r);
    LEHR_EACH (shard, shards) {
        if (!is_cached(r, *shard))
            return false;
    }
    return shards.count > 0;
}

/* The Hub. */

static bool download(const repository *r, const char *address, const char *path, lehr_download_options options) {
    const lehr_hub_settings *s = &r->settings;
    options.fetch.token = s->token;
    options.hides_progress |= s->hides_progress;
    return lehr_download(r->context, lehr_url_within(r->arena, s->endpoint, address), path, &options);
}

static const char *advice_on_token(const lehr_hub_settings *s) {
    return s->withholds_token ? "a gated model needs a token, which HF_HUB_DISABLE_IMPLICIT_TOKEN holds back"
           : s->token         ? "a gated model needs a valid HF_TOKEN whose owner has accepted its terms"
                              : "set HF_TOKEN for a gated model";
}

/* It passes through a folder of its own, so that a mistyped name leaves nothing in the cache. */
static json_t *download_listing(const repository *r) {
    char folder[PATH_MAX];
    if (!lehr_make_temporary_folder(folder, "lehr-hub", r->arena->error))
        return NULL;
    const char *revision = r->commit ? r->commit : with_slashes_as(r->arena, r->revision, "%2F");
    const char *path = lehr_format(r->arena, "%s/listing", folder);
    const int seconds = r->settings.listing_seconds;
    const lehr_download_options options = {
        .fetch.attempts = r->is_usable ? 1 : ATTEMPTS,
        .stall_seconds = seconds == 0 && r->is_usable ? SECONDS_IF_CACHED : seconds,
        .hides_progress = true,
        .remedy = r->is_usable
                      ? "the cache serves instead"
                      : lehr_format(r->arena, "check the name %s, which is no folder here either, and the network; %s",
                                    r->name, advice_on_token(&r->settings)),
    };
    const bool is_fetched =
        download(r, lehr_format(r->arena, "api/models/%s/revision/%s?blobs=true", r->name, revision), path, options);
    json_t *listing = is_fetched ? json_load_file(path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL) : NULL;
    lehr_remove_tree(folder, r->arena->error);
    return listing;
}

/* Learns the commit too. If the Hub fails and the cache is usable, the rest goes on offline. */
static bool fetch_listing(repository *r) {
    if (r->listing || r->settings.is_offline || lehr_failed(r->context))
        return !r->settings.is_offline && !lehr_failed(r->context);
    r->listing = download_listing(r);
    const char *commit = json_string_value(json_object_get(r->listing, "sha"));
    if (!is_commit(commit) || (r->commit && strcmp(commit, r->commit) != 0) ||
        !json_is_array(json_object_get(r->listing, "siblings")))
        lehr_fail(r->context, LEHR_ERROR_FILE,
                  "the Hub's answer about %s is no list of the files of %s; check HF_ENDPOINT and any proxy", r->name,
                  r->commit ? r->commit : r->revision);
    else
        r->commit = lehr_format(r->arena, "%s", commit);
    if (r->is_usable && r->context->error.status == LEHR_ERROR_FILE) {
        (void)lehr_take_status(r->context);
        lehr_say(r->context, "%s", lehr_format(r->arena, "%s", lehr_error_message(r->context)));
        r->settings.is_offline = true;
    }
    return !r->settings.is_offline && !lehr_failed(r->context);
}

/* NULL if the commit has no such file. */
static const json_t *listed(const repository *r, const char *file) {
    const json_t *files = json_object_get(r->listing, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && strcmp(name, file) == 0)
            return json_array_get(files, i);
    }
    return NULL;
}

/* Of a file in Git LFS, the blob is only the pointer. */
static lehr_download_options options_for(const repository *r, const json_t *entry) {
    const json_t *large = json_object_get(entry, "lfs"), *size = json_object_get(entry, "size");
    const double bytes = json_number_value(size);
    return (lehr_download_options){
        .fetch = {.sha256 = json_string_value(json_object_get(large, "sha256")), .attempts = ATTEMPTS},
        .size = bytes > 0 && bytes < 0x1p53 ? (int64_t)bytes : 0,
        .git_id =
            json_is_number(size) && !json_is_object(large) ? json_string_value(json_object_get(entry, "blobId")) : NULL,
        .stall_seconds = r->settings.download_seconds,
        .remedy =
            lehr_format(r->arena, "check the network and any proxy, and try again; %s", advice_on_token(&r->settings)),
    };
}

/* Whether the snapshot has the file afterwards. That the model has none is no error. */
static bool fetch_file(repository *r, const char *file) {
    if (is_cached(r, file))
        return true;
    if (is_known_absent(r, file) || !fetch_listing(r))
        return false;
    const json_t *entry = listed(r, file);
    if (!entry) {
        write_note(r, path_in(r, ".no_exist", file), "");
        return false;
    }
    return download(r, lehr_format(r->arena, "%s/resolve/%s/%s", r->name, r->commit, file),
                    path_in(r, "snapshots", file), options_for(r, entry));
}

/* A model. */

static void fetch_all(repository *r) {
    fetch_file(r, LEHR_CONFIG_FILE);
    if (!has_weights(r) && !fetch_file(r, LEHR_WEIGHTS_FILE) && fetch_file(r, LEHR_INDEX_FILE)) {
        const lehr_names shards = shards_of(r);
        LEHR_EACH (shard, shards)
            fetch_file(r, *shard);
    }
    for (const char *const *file = lehr_companion_files; *file; file++)
        fetch_file(r, *file);
    fetch_file(r, LEHR_PROCESSOR_FILE);
}

/* A branch stays at the commit that the cache holds. If that is not whole, the branch is looked up again. */
static void fetch_revision(repository *r) {
    const char *reference = lehr_format(r->arena, "%s/refs/%s", r->folder, r->revision);
    const bool is_pinned = is_commit(r->revision);
    const char *known = is_pinned ? r->revision : lehr_word_in_file(r->arena, reference);
    r->commit = is_commit(known) ? known : NULL;
    r->is_usable =
        r->commit && (is_cached(r, LEHR_CONFIG_FILE) || is_known_absent(r, LEHR_CONFIG_FILE)) && has_weights(r);
    if (!r->is_usable && r->settings.is_offline)
        lehr_fail(
            r->context, LEHR_ERROR_FILE,
            "there is no %s here, Hugging Face's cache lacks its config or its weights, and HF_HUB_OFFLINE is set; "
            "check the name, or unset that",
            r->name);
    if (!r->is_usable && !is_pinned) {
        r->commit = NULL;
        if (fetch_listing(r) && r->commit)
            write_note(r, reference, r->commit);
    }
    if (!lehr_failed(r->context))
        fetch_all(r);
}

bool lehr_hub_may_have(lehr_context *context, const lehr_pretrained *pretrained, const char *name) {
    return pretrained->commit && !exists(lehr_format(&context->arena, "%s/../../.no_exist/%s/%s", pretrained->folder,
                                                     pretrained->commit, name));
}

const char *lehr_fetch_from_hub(lehr_context *context, const char *source) {
    lehr_arena *arena = &context->arena;
    const char *at = strchr(source, '@');
    repository r = {context, arena, lehr_read_hub_settings(arena), .revision = at ? at + 1 : "main"};
    if (!r.settings.cache) {
        lehr_fail(context, LEHR_ERROR_FILE, "there is no folder to fetch %s into; set HF_HOME or HOME", source);
        return NULL;
    }
    r.name = lehr_format(arena, "%.*s", (int)strcspn(source, "@"), source);
    r.folder = lehr_format(arena, "%s/models--%s", r.settings.cache, with_slashes_as(arena, r.name, "--"));
    fetch_revision(&r);
    json_decref(r.listing);
    return lehr_failed(context) ? NULL : lehr_format(arena, "%s/snapshots/%s", r.folder, r.commit);
}
