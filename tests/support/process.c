#include "support/process.h"

#include <dirent.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "support/scratch.h"

int count_open_files(void) {
    enum { NOT_FILES = 3 }; /* ".", ".." and the listing itself */
    DIR *listing = opendir("/proc/self/fd");
    assert_non_null(listing);
    int count = 0;
    while (readdir(listing))
        count++;
    (void)closedir(listing);
    return count - NOT_FILES;
}

#ifdef LEHR_SANITIZE
size_t __sanitizer_get_current_allocated_bytes(void); /* NOLINT(bugprone-reserved-identifier): GCC lacks its header */

int64_t heap_bytes(void) { return (int64_t)__sanitizer_get_current_allocated_bytes(); }
#else
int64_t heap_bytes(void) {
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}
#endif

int64_t resident_bytes(void) {
    char *counts = lehr_read_file("/proc/self/statm", SIZE_MAX, NULL, &(lehr_error){0});
    assert_non_null(counts);
    const int64_t pages = strtoll(strchr(counts, ' '), NULL, 10);
    free(counts);
    return pages * sysconf(_SC_PAGESIZE);
}
