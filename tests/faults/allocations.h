/* The allocators, for a sweep: the C library's, whoever calls them, and the arenas', as if each call needed a block. */
#ifndef LEHR_TESTS_FAULTS_ALLOCATIONS_H
#define LEHR_TESTS_FAULTS_ALLOCATIONS_H

#include <errno.h>
#include <string.h>

#include "faults/sweep.h"

/* These end the process when they get no memory, or may, and their callers can do nothing about it. Jansson 2.14 drops
 * a byte that it has no room for, and then reads past the end of the string. */
static bool cannot_cope(void *caller) {
    static const char *const libraries[] = {"/libgomp", "/libomp", "/libopenblas", "/ld-linux", "/libjansson"};
    Dl_info found;
    for (int i = 0; i < LEHR_LENGTH(libraries) && dladdr(caller, &found); i++)
        if (strstr(found.dli_fname, libraries[i]))
            return true;
    return false;
}

static bool heap_fails(void *caller) {
    if (!fails(ALLOCATION, caller, false) || cannot_cope(caller))
        return false;
    errno = ENOMEM;
    return true;
}

/* The loader allocates before it can look up a name, and before AddressSanitizer is ready to check anything. */
#ifdef LEHR_SANITIZE
#define HEAP(name) __interceptor_##name
#else
#define HEAP(name) __libc_##name
#endif
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
void *HEAP(malloc)(size_t size);
void *HEAP(calloc)(size_t count, size_t size);
void *HEAP(realloc)(void *old, size_t size);
void *HEAP(memalign)(size_t alignment, size_t size);

/* LeakSanitizer passes over the loader's memory only if the loader is its direct caller. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:ld-linux"; }

UNCHECKED void *malloc(size_t size) { return active_sweep && heap_fails(CALLER) ? NULL : HEAP(malloc)(size); }

UNCHECKED void *calloc(size_t count, size_t size) {
    return active_sweep && heap_fails(CALLER) ? NULL : HEAP(calloc)(count, size);
}

UNCHECKED void *realloc(void *old, size_t size) {
    return active_sweep && heap_fails(CALLER) ? NULL : HEAP(realloc)(old, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    return heap_fails(CALLER) || !(*block = HEAP(memalign)(alignment, size)) ? ENOMEM : 0;
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */

static bool arena_fails(lehr_arena *arena, void *caller) {
    return fails(ALLOCATION, caller, arena->error->escape != NULL) && !lehr_error_no_memory(arena->error, 1);
}

static struct {
    __typeof__(lehr_arena_alloc) *alloc;
    __typeof__(lehr_arena_copy) *copy;
    __typeof__(lehr_arena_string) *string;
    __typeof__(lehr_list_push) *push;
} real_arena;

__attribute__((constructor)) static void find_real_arena(void) {
    real_arena = (__typeof__(real_arena)){REAL(lehr_arena_alloc), REAL(lehr_arena_copy), REAL(lehr_arena_string),
                                          REAL(lehr_list_push)};
}

void *lehr_arena_alloc(lehr_arena *arena, size_t count, size_t size) {
    return arena_fails(arena, CALLER) ? NULL : real_arena.alloc(arena, count, size);
}

void *lehr_arena_copy(lehr_arena *arena, const void *source, size_t bytes) {
    return arena_fails(arena, CALLER) ? NULL : real_arena.copy(arena, source, bytes);
}

char *lehr_arena_string(lehr_arena *arena, const char *string) {
    return arena_fails(arena, CALLER) ? NULL : real_arena.string(arena, string);
}

bool lehr_list_push(lehr_arena *arena, void *items, int *count, int *capacity, const void *item, size_t size) {
    return !(*count == *capacity && arena_fails(arena, CALLER)) &&
           real_arena.push(arena, items, count, capacity, item, size);
}

#endif
