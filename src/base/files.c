#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"

enum { SHOWN_PATH_BYTES = 600, FIRST_READ_BYTES = 4096, NAME_ATTEMPTS = 1000, OPEN_FOLDERS = 16 };

static const char *remedy_for(int cause) {
    switch (cause) {
    case EACCES:
    case EPERM:
        return "change its permissions, or use another path";
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return "free some space, or use another disk";
    case EROFS:
        return "use a path that can be written";
    case EISDIR:
        return "name a file, not a folder";
    case ENOTDIR:
        return "a part of the path is a file, so use another path";
    case ENAMETOOLONG:
        return "use a shorter path";
    case EMFILE:
    case ENFILE:
        return "close some files, or raise the limit with ulimit -n";
    case ENOMEM:
        return "free some memory";
    case EIO:
        return "check the disk";
    default:
        return "check the path";
    }
}

bool lehr_file_error(lehr_error *error, const char *action, const char *path, int cause) {
    return lehr_error_set(error, cause == ENOMEM ? LEHR_ERROR_MEMORY : LEHR_ERROR_FILE, "cannot %s %.*s: %s; %s",
                          action, SHOWN_PATH_BYTES, *path ? path : "\"\"", strerror(cause), remedy_for(cause));
}

/* 0, or an errno. */
static int make_folder(const char *path, mode_t mode) {
    if (mkdir(path, mode) == 0)
        return 0;
    const int cause = errno;
    struct stat status;
    if (stat(path, &status) != 0)
        return cause;
    return S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
}

bool lehr_make_folders(const char *path, mode_t mode, lehr_error *error) {
    char prefix[PATH_MAX];
    int cause = snprintf(prefix, sizeof prefix, "%s", path) < PATH_MAX ? 0 : ENAMETOOLONG;
    for (char *slash = prefix; !cause && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        cause = make_folder(prefix, mode);
        *slash = '/';
    }
    if (!cause)
        cause = make_folder(path, mode);
    return !cause || lehr_file_error(error, "make the folder", path, cause);
}

bool lehr_make_temporary_folder(char path[PATH_MAX], const char *prefix, lehr_error *error) {
    const char *parent = lehr_temporary_parent("/tmp");
    (void)snprintf(path, PATH_MAX, "%s/%s-XXXXXX", parent, prefix);
    return mkdtemp(path) || lehr_error_set(error, LEHR_ERROR_FILE,
                                           "cannot make a folder in %.*s: %s; set TMPDIR to one that can be written",
                                           SHOWN_PATH_BYTES, parent, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

bool lehr_remove_tree(const char *path, lehr_error *error) {
    return nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 ||
           lehr_file_error(error, "remove", path, errno);
}

static bool refuse_size(const char *path, size_t limit, lehr_error *error) {
    return lehr_error_set(error, LEHR_ERROR_FILE,
                          "cannot read %.*s: it is larger than the limit of %zu bytes; check that it is the right file",
                          SHOWN_PATH_BYTES, path, limit);
}

/* Reads until the stream ends, as a pipe has no size and a file may grow. The caller frees *bytes, even on failure. */
static bool read_stream(FILE *stream, const char *path, size_t limit, char **bytes, size_t *size, lehr_error *error) {
    struct stat status;
    const size_t expected = fstat(fileno(stream), &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (expected > limit)
        return refuse_size(path, limit, error);
    for (size_t capacity = expected + FIRST_READ_BYTES;; capacity *= 2) {
        char *larger = realloc(*bytes, capacity);
        if (!larger)
            return lehr_error_no_memory(error, capacity);
        *bytes = larger;
        *size += fread(larger + *size, 1, capacity - *size, stream);
        if (ferror(stream))
            return lehr_file_error(error, "read", path, errno);
        if (*size > limit)
            return refuse_size(path, limit, error);
        if (*size < capacity) {
            larger[*size] = '\0';
            return true;
        }
    }
}

char *lehr_read_file(const char *path, size_t limit, size_t *size, lehr_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream) {
        lehr_file_error(error, "read", path, errno);
        return NULL;
    }
    char *bytes = NULL;
    size_t count = 0;
    const bool whole = read_stream(stream, path, limit, &bytes, &count, error);
    (void)fclose(stream);
    if (!whole) {
        free(bytes);
        return NULL;
    }
    if (size)
        *size = count;
    return bytes;
}

/* The temporary file stands beside the final one, as a rename cannot cross file systems. mkstemp would not do: it
 * ignores the umask. */
bool lehr_new_file_open(lehr_new_file *file, const char *path, lehr_error *error) {
    *file = (lehr_new_file){0};
    (void)snprintf(file->path, PATH_MAX, "%s", path);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        if (snprintf(file->temporary, PATH_MAX, "%s.%d-%d" LEHR_TEMPORARY_SUFFIX, path, getpid(), attempt) >= PATH_MAX)
            return lehr_file_error(error, "write", path, ENAMETOOLONG);
        file->stream = fopen(file->temporary, "wbxe");
        if (file->stream || errno != EEXIST)
            break;
    }
    return file->stream || lehr_file_error(error, "write", path, errno);
}

void lehr_new_file_write(lehr_new_file *file, const void *bytes, size_t size) {
    if (!file->write_errno && size && fwrite(bytes, 1, size, file->stream) != size)
        file->write_errno = errno;
}

bool lehr_new_file_commit(lehr_new_file *file, lehr_error *error) {
    int cause = file->write_errno ? file->write_errno : ferror(file->stream) ? EIO : 0;
    if (!cause && (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0))
        cause = errno;
    if (fclose(file->stream) != 0 && !cause)
        cause = errno;
    file->stream = NULL;
    if (!cause && rename(file->temporary, file->path) != 0)
        cause = errno;
    if (!cause)
        return true;
    (void)unlink(file->temporary);
    return lehr_file_error(error, "write", file->path, cause);
}

void lehr_new_file_discard(lehr_new_file *file) {
    (void)fclose(file->stream);
    file->stream = NULL;
    (void)unlink(file->temporary);
}

bool lehr_write_file(const char *path, const void *bytes, size_t size, lehr_error *error) {
    lehr_new_file file;
    if (!lehr_new_file_open(&file, path, error))
        return false;
    lehr_new_file_write(&file, bytes, size);
    return lehr_new_file_commit(&file, error);
}

/* Some file systems cannot sync a folder, and have no need to. */
bool lehr_sync_name(const char *path, lehr_error *error) {
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/');
    (void)snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int cause = descriptor >= 0 && fsync(descriptor) != 0 && errno != EINVAL ? errno : 0;
    if (descriptor >= 0)
        (void)close(descriptor);
    return !cause || lehr_file_error(error, "write", path, cause);
}

static bool has_name(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && lstat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* NFS gives an exclusive lock only on a file that is open for writing, and so never on a folder. The holder removes the
 * file before it lets go, so a lock on a file that has lost its name counts for nothing. */
lehr_lock_state lehr_take_lock(lehr_lock *lock, const char *path, bool waits) {
    lock->descriptor = -1;
    if (snprintf(lock->path, PATH_MAX, "%s", path) >= PATH_MAX)
        return LEHR_LOCK_UNAVAILABLE;
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        const int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
        if (descriptor < 0)
            return LEHR_LOCK_UNAVAILABLE;
        const int cause = flock(descriptor, LOCK_EX | (waits ? 0 : LOCK_NB)) == 0 ? 0 : errno;
        if (!cause && has_name(descriptor, path)) {
            lock->descriptor = descriptor;
            return LEHR_LOCK_HELD;
        }
        (void)close(descriptor);
        if (cause == EWOULDBLOCK)
            return LEHR_LOCK_BUSY;
        if (cause && cause != EINTR && cause != ESTALE) {
            (void)unlink(path);
            return LEHR_LOCK_UNAVAILABLE;
        }
    }
    return LEHR_LOCK_UNAVAILABLE;
}

void lehr_release_lock(lehr_lock *lock) {
    if (lock->descriptor < 0)
        return;
    (void)unlink(lock->path);
    (void)close(lock->descriptor);
    lock->descriptor = -1;
}
