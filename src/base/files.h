/* Folders and whole files. Each failure is LEHR_ERROR_FILE or LEHR_ERROR_MEMORY, with a message that names the path.
 * Never call these within lehr_protect. */
#ifndef LEHR_BASE_FILES_H
#define LEHR_BASE_FILES_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

/* Makes the folder and any missing parents, with `mode` masked by the umask. An existing folder is left as it is. */
bool lehr_make_folders(const char *path, mode_t mode, lehr_error *error);

/* Makes a new, private folder in TMPDIR, whose name starts with `prefix`. */
bool lehr_make_temporary_folder(char path[PATH_MAX], const char *prefix, lehr_error *error);

/* Removes a file, or a folder with all that is in it. It follows no link. */
bool lehr_remove_tree(const char *path, lehr_error *error);

/* The bytes of a file or pipe, with a NUL after them, for the caller to free. `size` may be NULL.
 * NULL on failure, as when there are more than `limit` bytes. */
char *lehr_read_file(const char *path, size_t limit, size_t *size, lehr_error *error);

/* The suffix of a file that is still being written, or whose writer was killed. */
#define LEHR_TEMPORARY_SUFFIX ".tmp"

/* An atomically written file. It has a temporary name until it is complete and synced to disk. Until then, and after
 * any failure, an older file of that name is untouched. */
typedef struct {
    FILE *stream;
    int write_errno;
    char path[PATH_MAX], temporary[PATH_MAX];
} lehr_new_file;

/* After it succeeds, call either lehr_new_file_commit or lehr_new_file_discard. */
bool lehr_new_file_open(lehr_new_file *file, const char *path, lehr_error *error);
/* A failure is reported by lehr_new_file_commit. */
void lehr_new_file_write(lehr_new_file *file, const void *bytes, size_t size);
bool lehr_new_file_commit(lehr_new_file *file, lehr_error *error);
void lehr_new_file_discard(lehr_new_file *file);

/* Opens, writes and commits a new file. */
bool lehr_write_file(const char *path, const void *bytes, size_t size, lehr_error *error);

/* Syncs the folder that holds `path`, so that the file's name survives a crash. */
bool lehr_sync_name(const char *path, lehr_error *error);

/* An exclusive lock among processes, on any hosts that share the file system. It is released if its process dies. */
typedef struct {
    int descriptor; /* -1 unless it is held */
    char path[PATH_MAX];
} lehr_lock;

typedef enum {
    LEHR_LOCK_HELD,
    LEHR_LOCK_BUSY,       /* another process holds it, and the caller does not wait */
    LEHR_LOCK_UNAVAILABLE /* the file cannot be made, or its file system has no locks */
} lehr_lock_state;

/* Makes an empty file at `path`, and locks it. Call lehr_release_lock whatever the outcome. */
lehr_lock_state lehr_take_lock(lehr_lock *lock, const char *path, bool waits);
/* Removes the file too. */
void lehr_release_lock(lehr_lock *lock);

/* Reports "cannot ACTION PATH: CAUSE; REMEDY" for an errno. Always false. */
bool lehr_file_error(lehr_error *error, const char *action, const char *path, int cause);

#endif
