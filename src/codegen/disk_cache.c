#include "codegen/disk_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

enum {
    KEY_DIGITS = 32,
    STALE_SECONDS = 60 * 60, /* a living writer holds its temporary file for milliseconds */
};

/* NULL if the environment names no place. As the XDG specification asks, a relative XDG_CACHE_HOME is ignored. */
static const char *root_folder(lehr_arena *arena) {
    const char *chosen = getenv("LEHR_CACHE_DIR"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (chosen && *chosen)
        return chosen;
    if (caches && *caches == '/')
        return lehr_format(arena, "%s/lehr", caches);
    return home && *home ? lehr_format(arena, "%s/.cache/lehr", home) : NULL;
}

static bool refuse(const char *folder, const char *fault, lehr_error *error) {
    return lehr_error_set(error, LEHR_ERROR_FILE, "%s %s", folder, fault);
}

static bool make_folder(const char *folder, struct stat *status, lehr_error *error) {
    return lehr_make_folders(folder, S_IRWXU, error) &&
           (stat(folder, status) == 0 || lehr_file_error(error, "open", folder, errno));
}

/* The user may have made this folder, with whatever the umask allowed the group, or may share one like /tmp. */
static bool make_root(const char *folder, lehr_error *error) {
    struct stat status;
    if (!make_folder(folder, &status, error))
        return false;
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return refuse(folder, "belongs to another user", error);
    if ((status.st_mode & S_IWOTH) && !(status.st_mode & S_ISVTX))
        return refuse(folder, "can be written by other users", error);
    return true;
}

/* The code in this folder gets run, so it must be the user's alone. */
static bool make_private(const char *folder, lehr_error *error) {
    struct stat status;
    if (!make_folder(folder, &status, error))
        return false;
    if (status.st_uid != geteuid())
        return refuse(folder, "belongs to another user", error);
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return refuse(folder, "can be written by other users", error);
    return true;
}

static XXH128_hash_t hash_pair(XXH128_hash_t first, const void *bytes, size_t size) {
    const XXH128_hash_t pair[] = {first, XXH3_128bits(bytes, size)};
    return XXH3_128bits(pair, sizeof pair);
}

static bool locate(lehr_cache_entry *entry, const char *compiler_identity, const char *source, const char *suffix,
                   lehr_arena *arena) {
    const char *root = root_folder(arena);
    if (!root)
        return lehr_error_set(arena->error, LEHR_ERROR_FILE, "HOME is not set");
    entry->key = hash_pair(XXH3_128bits(compiler_identity, strlen(compiler_identity)), source, strlen(source));
    entry->folder = lehr_format(arena, "%s/kernels", root);
    entry->path = lehr_format(arena, "%s/%016" PRIx64 "%016" PRIx64 "%s", entry->folder, entry->key.high64,
                              entry->key.low64, suffix);
    return arena->error->status == LEHR_OK && make_root(root, arena->error) &&
           make_private(entry->folder, arena->error);
}

bool lehr_cache_entry_locate(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                             lehr_arena *arena) {
    return locate(entry, compiler_identity, source, ".so", arena);
}

bool lehr_cache_entry_locate_binary(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                                    lehr_arena *arena) {
    return locate(entry, compiler_identity, source, ".bin", arena);
}

/* It covers the key, so that an entry under another's name counts as damaged. */
static XXH128_hash_t checksum_of(const lehr_cache_entry *entry, const char *object, size_t size) {
    return hash_pair(entry->key, object, size);
}

static bool ends_with_checksum(const lehr_cache_entry *entry, const char *bytes, size_t size) {
    XXH128_hash_t stored;
    if (size <= sizeof stored)
        return false;
    memcpy(&stored, bytes + size - sizeof stored, sizeof stored);
    return XXH128_isEqual(stored, checksum_of(entry, bytes, size - sizeof stored));
}

lehr_entry_state lehr_cache_entry_read(const lehr_cache_entry *entry, char **bytes, size_t *size, lehr_error *error) {
    *bytes = NULL;
    struct stat status;
    if (stat(entry->path, &status) != 0)
        return LEHR_ENTRY_ABSENT;
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid())
        return LEHR_ENTRY_DAMAGED;
    lehr_error unread = {0};
    char *all = lehr_read_file(entry->path, LEHR_CACHE_BYTES, size, &unread);
    if (unread.status == LEHR_ERROR_MEMORY)
        lehr_error_set(error, unread.status, "%s", unread.message);
    if (!all || !ends_with_checksum(entry, all, *size)) {
        free(all);
        return LEHR_ENTRY_DAMAGED;
    }
    (void)utimensat(AT_FDCWD, entry->path, NULL, 0); /* many disks are mounted so that reading leaves no trace */
    *bytes = all;
    *size -= sizeof(XXH128_hash_t);
    return LEHR_ENTRY_SOUND;
}

lehr_entry_state lehr_cache_entry_check(const lehr_cache_entry *entry, lehr_error *error) {
    char *bytes;
    size_t size;
    const lehr_entry_state state = lehr_cache_entry_read(entry, &bytes, &size, error);
    free(bytes);
    return state;
}

typedef struct {
    char name[KEY_DIGITS + sizeof ".bin"];
    time_t used;
    off_t bytes;
} listed_entry;

typedef LEHR_LIST(listed_entry) entry_list;

static bool names_an_entry(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           (strcmp(name + KEY_DIGITS, ".so") == 0 || strcmp(name + KEY_DIGITS, ".bin") == 0);
}

static int latest_first(const void *left, const void *right) {
    const listed_entry *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

static void remove_least_used(int folder, entry_list entries) {
    if (entries.count > 0)
        qsort(entries.at, (size_t)entries.count, sizeof *entries.at, latest_first);
    off_t bytes = 0;
    LEHR_EACH (entry, entries)
        if ((bytes += entry->bytes) > LEHR_CACHE_BYTES)
            (void)unlinkat(folder, entry->name, 0);
}

/* What fails here is left for the next time. */
static void tidy(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    lehr_arena arena = {.error = &(lehr_error){0}};
    entry_list entries = {0};
    const time_t now = time(NULL);
    struct stat status;
    for (const struct dirent *file; (file = readdir(listing));) {
        if (fstatat(dirfd(listing), file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (fnmatch("*.@(so|bin).*" LEHR_TEMPORARY_SUFFIX, file->d_name, FNM_EXTMATCH) == 0 &&
            now - status.st_mtime > STALE_SECONDS)
            (void)unlinkat(dirfd(listing), file->d_name, 0);
        if (names_an_entry(file->d_name) &&
            LEHR_PUSH(&arena, entries, {.used = status.st_mtime, .bytes = status.st_size}))
            memcpy(entries.at[entries.count - 1].name, file->d_name, strlen(file->d_name));
    }
    remove_least_used(dirfd(listing), entries);
    lehr_arena_release(&arena);
    (void)closedir(listing);
}

bool lehr_cache_entry_write(const lehr_cache_entry *entry, const char *object, size_t size, lehr_error *error) {
    tidy(entry->folder);
    lehr_new_file file;
    if (!lehr_new_file_open(&file, entry->path, error))
        return false;
    const XXH128_hash_t checksum = checksum_of(entry, object, size);
    lehr_new_file_write(&file, object, size);
    lehr_new_file_write(&file, &checksum, sizeof checksum);
    return lehr_new_file_commit(&file, error);
}

bool lehr_cache_entry_store(const lehr_cache_entry *entry, const char *object_path, lehr_error *error) {
    size_t size = 0;
    char *object = lehr_read_file(object_path, LEHR_CACHE_BYTES - sizeof(XXH128_hash_t), &size, error);
    const bool is_stored = object && lehr_cache_entry_write(entry, object, size, error);
    free(object);
    return is_stored;
}

void lehr_warn_of_cache(const lehr_cache_entry *entry, const lehr_error *trouble, const lehr_logger *logger) {
    static atomic_uint_least64_t last_warned;
    const char *folder = entry->folder ? entry->folder : "";
    const uint64_t cache = XXH3_64bits(folder, strlen(folder));
    if (atomic_exchange(&last_warned, cache) != cache)
        lehr_log_warning(logger,
                         "every run will compile afresh until LEHR_CACHE_DIR names a usable folder of your own: %s",
                         trouble->message);
}
