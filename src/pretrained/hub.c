/* The Hugging Face Hub, through the cache that its own libraries keep:
 *
 *   models--OWNER--NAME/refs/REVISION          the commit of a branch or a tag
 *                       snapshots/COMMIT/FILE
 *                       .no_exist/COMMIT/FILE  empty: the commit has no such file
 *
 * The Hub is asked only for what the cache does not know. So a resumed run gets the files that it began with. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include <lehr/fetch.h>

#include "base/files.h"
#include "base/text.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

enum { COMMIT_DIGITS = 40, MAX_LINE_BYTES = 4096, FOLDER_MODE = 0777 };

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
    return text && strspn(text, "0123456789abcdef") == COMMIT_DIGITS && !text[COMMIT_DIGITS];
}

static const char *with_slashes_as(lehr_arena *arena, const char *text, const char *replacement) {
    lehr_text result = {.arena = arena};
    for (; *text; text++)
        lehr_append(&result, "%.*s", *text == '/' ? (int)strlen(replacement) : 1, *text == '/' ? replacement : text);
    return lehr_string(&result);
}

/* The environment. */

/* NULL if it is not set, or empty. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *path_variable(lehr_arena *arena, const char *name) {
    const char *path = variable(name), *home = variable("HOME");
    return path && home && strncmp(path, "~/", 2) == 0 ? lehr_format(arena, "%s%s", home, path + 1) : path;
}

static const char *home_folder(lehr_arena *arena) {
    const char *home = path_variable(arena, "HF_HOME"), *caches = path_variable(arena, "XDG_CACHE_HOME");
    return home               ? home
           : caches           ? lehr_format(arena, "%s/huggingface", caches)
           : variable("HOME") ? lehr_format(arena, "%s/.cache/huggingface", variable("HOME"))
                              : NULL;
}

static const char *cache_folder(lehr_arena *arena) {
    const char *cache = path_variable(arena, variable("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE");
    return cache || !home_folder(arena) ? cache : lehr_format(arena, "%s/hub", home_folder(arena));
}

static bool is_offline(void) {
    static const char *const words[] = {"1", "true", "yes", "on"};
    const char *value = variable(variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
    for (int i = 0; value && i < LEHR_LENGTH(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

/* Without the spaces around it; NULL if there is none. */
static const char *first_word(lehr_arena *arena, const char *text) {
    static const char spaces[] = " \t\r\n";
    text = text ? text + strspn(text, spaces) : "";
    return *text ? lehr_format(arena, "%.*s", (int)strcspn(text, spaces), text) : NULL;
}

static const char *word_in_file(lehr_arena *arena, const char *path) {
    char *text = path ? lehr_read_file(path, MAX_LINE_BYTES, NULL, &(lehr_error){0}) : NULL;
    const char *word = first_word(arena, text);
    free(text);
    return word;
}

/* As `hf auth login` leaves it. */
static const char *find_token(lehr_arena *arena) {
    if (variable("HF_TOKEN"))
        return first_word(arena, variable("HF_TOKEN"));
    const char *path = path_variable(arena, "HF_TOKEN_PATH"), *home = home_folder(arena);
    return word_in_file(arena, path || !home ? path : lehr_format(arena, "%s/token", home));
}

/* A model. */

typedef struct {
    lehr_context *context;
    lehr_arena *arena;
    const char *name, *revision, *folder;
    const char *commit; /* NULL until it is known */
    json_t *listing;    /* the Hub's, once it was needed */
} repository;

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static const char *path_in(const repository *r, const char *part, const char *file) {
    return lehr_format(r->arena, "%s/%s/%s/%s", r->folder, part, r->commit, file);
}

static bool make_parent(const repository *r, const char *path) {
    const char *parent = lehr_parent_folder(r->arena, path);
    return !lehr_failed(r->context) && lehr_make_folders(parent, FOLDER_MODE, r->arena->error);
}

static bool write_note(const repository *r, const char *path, const char *text) {
    return make_parent(r, path) && lehr_write_file(path, text, strlen(text), r->arena->error);
}

static bool download(const repository *r, const char *address, const char *path, const char *sha256) {
    const char *endpoint = variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : DEFAULT_ENDPOINT;
    const char *url =
        lehr_format(r->arena, "%s%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", address);
    const lehr_status status =
        lehr_fetch(r->context, url, path, &(lehr_fetch_options){.sha256 = sha256, .token = find_token(r->arena)});
    if (status == LEHR_OK)
        return true;
    const char *message = lehr_format(r->arena, "%s", lehr_error_message(r->context)),
               *remedy = strstr(message, "; check the address");
    if (remedy)
        return lehr_fail(
            r->context, status,
            "%.*s; check the name %s, which is no folder here either, and the network; set HF_TOKEN for a gated "
            "model, or HF_HUB_OFFLINE=1 to make do with the cache",
            (int)(remedy - message), message, r->name);
    return lehr_fail(r->context, status, "%s", message);
}

/* It passes through a folder of its own, so that a mistyped name leaves nothing in the cache. */
static json_t *download_listing(const repository *r, const char *revision) {
    char folder[PATH_MAX];
    if (!lehr_make_temporary_folder(folder, "lehr-hub", r->arena->error))
        return NULL;
    const char *path = lehr_format(r->arena, "%s/%s", folder, with_slashes_as(r->arena, r->name, "--"));
    download(r, lehr_format(r->arena, "api/models/%s/revision/%s?blobs=true", r->name, revision), path, NULL);
    json_t *listing = lehr_read_json_object(r->context, path);
    lehr_remove_tree(folder, r->arena->error);
    return listing;
}

/* Learns the commit too. */
static bool fetch_listing(repository *r) {
    if (r->listing)
        return true;
    r->listing = download_listing(r, r->commit ? r->commit : with_slashes_as(r->arena, r->revision, "%2F"));
    const char *commit = json_string_value(json_object_get(r->listing, "sha"));
    if (!is_commit(commit) || !json_is_array(json_object_get(r->listing, "siblings"))) {
        lehr_fail(r->context, LEHR_ERROR_FILE,
                  "the Hub's answer about %s lists no commit or no files; check HF_ENDPOINT", r->name);
        return false;
    }
    r->commit = r->commit ? r->commit : lehr_arena_string(r->arena, commit);
    return r->commit && !lehr_failed(r->context);
}

static bool find_commit(repository *r) {
    const char *reference = lehr_format(r->arena, "%s/refs/%s", r->folder, r->revision);
    const char *known = is_commit(r->revision) ? r->revision : word_in_file(r->arena, reference);
    r->commit = is_commit(known) ? known : NULL;
    if (!r->commit && is_offline())
        return lehr_fail(
            r->context, LEHR_ERROR_FILE,
            "there is no %s here or in Hugging Face's cache, and HF_HUB_OFFLINE is set; check the name, or unset that",
            r->name);
    return r->commit || (fetch_listing(r) && write_note(r, reference, r->commit));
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

/* Whether the snapshot has the file afterwards. That the model has none is no error. */
static bool fetch_file(repository *r, const char *file) {
    const char *path = path_in(r, "snapshots", file), *note = path_in(r, ".no_exist", file);
    if (exists(path))
        return true;
    if (exists(note) || is_offline() || lehr_failed(r->context) || !fetch_listing(r))
        return false;
    const json_t *entry = listed(r, file);
    if (!entry) {
        write_note(r, note, "");
        return false;
    }
    const char *sha256 = json_string_value(json_object_get(json_object_get(entry, "lfs"), "sha256"));
    return download(r, lehr_format(r->arena, "%s/resolve/%s/%s", r->name, r->commit, file), path, sha256);
}

static void fetch_shards(repository *r) {
    lehr_names shards = {0};
    lehr_list_shards(r->context, path_in(r, "snapshots", LEHR_INDEX_FILE), &shards);
    LEHR_EACH (shard, shards)
        fetch_file(r, *shard);
}

static void fetch_all(repository *r) {
    fetch_file(r, LEHR_CONFIG_FILE);
    if (!fetch_file(r, LEHR_WEIGHTS_FILE) && fetch_file(r, LEHR_INDEX_FILE))
        fetch_shards(r);
    for (const char *const *file = lehr_companion_files; *file; file++)
        fetch_file(r, *file);
}

const char *lehr_fetch_from_hub(lehr_context *context, const char *source) {
    lehr_arena *arena = &context->arena;
    const char *at = strchr(source, '@'), *cache = cache_folder(arena);
    if (!cache) {
        lehr_fail(context, LEHR_ERROR_FILE, "there is no folder to fetch %s into; set HF_HOME or HOME", source);
        return NULL;
    }
    repository r = {.context = context, .arena = arena, .revision = at ? at + 1 : "main"};
    r.name = lehr_format(arena, "%.*s", (int)strcspn(source, "@"), source);
    r.folder = lehr_format(arena, "%s/models--%s", cache, with_slashes_as(arena, r.name, "--"));
    if (find_commit(&r))
        fetch_all(&r);
    json_decref(r.listing);
    return lehr_failed(context) ? NULL : lehr_format(arena, "%s/snapshots/%s", r.folder, r.commit);
}
