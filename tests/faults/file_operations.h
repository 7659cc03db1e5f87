/* The calls that open, write and move files, for a sweep. */
#ifndef LEHR_TESTS_FAULTS_FILE_OPERATIONS_H
#define LEHR_TESTS_FAULTS_FILE_OPERATIONS_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults/sweep.h"

static bool fails_with(int cause, void *caller) {
    if (!fails(FILE_OPERATION, caller, false))
        return false;
    errno = cause;
    return true;
}

/* The C library's own writes cannot be replaced, so they are made to fail in earnest. */
static void fill_disk(FILE *stream) {
    const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
    assert_true(full >= 0 && dup2(full, fileno(stream)) >= 0 && close(full) == 0);
}

static bool stream_fails(FILE *stream, void *caller) {
    return stream && fileno(stream) > STDERR_FILENO && __fwritable(stream) && fails_with(ENOSPC, caller);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* The first half still fits. */
size_t fwrite(const void *items, size_t size, size_t count, FILE *stream) {
    if (!stream_fails(stream, CALLER))
        return REAL(fwrite)(items, size, count, stream);
    const size_t half = REAL(fwrite)(items, size, count / 2, stream);
    (void)REAL(fflush)(stream);
    fill_disk(stream);
    return half + REAL(fwrite)((const char *)items + half * size, size, count - half, stream);
}

int fflush(FILE *stream) {
    if (stream_fails(stream, CALLER))
        fill_disk(stream);
    return REAL(fflush)(stream);
}

/* A network's file system may report a lost write only now. */
int fclose(FILE *stream) {
    if (!stream_fails(stream, CALLER))
        return REAL(fclose)(stream);
    (void)REAL(fclose)(stream);
    errno = EIO;
    return EOF;
}

/* No test cuts the power, so none need wait for the disk. */
int fsync(int file) {
    (void)file;
    return fails_with(EIO, CALLER) ? -1 : 0;
}

FILE *fopen(const char *path, const char *mode) { return fails_with(EMFILE, CALLER) ? NULL : REAL(fopen)(path, mode); }
DIR *opendir(const char *path) { return fails_with(EMFILE, CALLER) ? NULL : REAL(opendir)(path); }
int mkdir(const char *path, mode_t mode) { return fails_with(ENOSPC, CALLER) ? -1 : REAL(mkdir)(path, mode); }
char *mkdtemp(char *pattern) { return fails_with(ENOSPC, CALLER) ? NULL : REAL(mkdtemp)(pattern); }
int rename(const char *from, const char *to) { return fails_with(ENOSPC, CALLER) ? -1 : REAL(rename)(from, to); }
int symlink(const char *to, const char *link) { return fails_with(ENOSPC, CALLER) ? -1 : REAL(symlink)(to, link); }
int truncate(const char *path, off_t size) { return fails_with(EIO, CALLER) ? -1 : REAL(truncate)(path, size); }
int ftruncate(int file, off_t size) { return fails_with(EIO, CALLER) ? -1 : REAL(ftruncate)(file, size); }

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    return fails_with(EAGAIN, CALLER) ? EAGAIN
                                      : REAL(posix_spawn)(child, path, actions, attributes, arguments, environment);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#endif
