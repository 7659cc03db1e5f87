#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/integers.h"

enum { HUGE_PAGE = 2 << 20, LARGE_BLOCK = 2 * HUGE_PAGE };

/* The system may promise more than it has, and would then kill the process in the middle of a step. */
static bool could_ever_fit(int64_t bytes) {
    struct sysinfo machine;
    return sysinfo(&machine) != 0 ||
           (uint64_t)bytes / machine.mem_unit < (uint64_t)machine.totalram + machine.totalswap;
}

/* A large block has a mapping of its own. In malloc's heap the advice to use huge pages would outlive it, and bring the
 * free space around later, small blocks into memory. */
static bool is_mapped(int64_t bytes) {
#ifdef LEHR_SANITIZE /* only malloc's blocks have red zones, and are held to the fuzzers' limit */
    (void)bytes;
    return false;
#else
    return bytes >= LARGE_BLOCK;
#endif
}

static char *map_huge_pages(int64_t bytes) {
    const size_t length = (size_t)lehr_round_up(bytes, sysconf(_SC_PAGESIZE));
    char *mapping = mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    const size_t before = -(uintptr_t)mapping % HUGE_PAGE;
    if (before)
        (void)munmap(mapping, before);
    (void)munmap(mapping + before + length, HUGE_PAGE - before);
    (void)madvise(mapping + before, length, MADV_HUGEPAGE); /* only advice: fewer page faults and TLB misses */
    return mapping + before;
}

static char *allocate(int64_t bytes) {
    if (bytes >= LARGE_BLOCK && !could_ever_fit(bytes))
        return NULL;
    if (is_mapped(bytes))
        return map_huge_pages(bytes);
    void *block;
    return posix_memalign(&block, LEHR_ALIGNMENT, bytes ? (size_t)bytes : 1) == 0 ? block : NULL;
}

bool lehr_memory_reserve(lehr_memory *memory, int64_t bytes, int64_t keep, lehr_error *error) {
    if (memory->bytes && bytes <= memory->capacity)
        return true;
    if (keep == 0)
        lehr_memory_release(memory);
    char *block = allocate(bytes);
    if (!block)
        return lehr_error_no_memory(error, (size_t)bytes);
    if (keep && memory->bytes)
        memcpy(block, memory->bytes, (size_t)keep);
    lehr_memory_release(memory);
    *memory = (lehr_memory){block, bytes};
    return true;
}

void lehr_memory_clear(lehr_memory *memory, int64_t bytes) {
    const int64_t pages = (uintptr_t)memory->bytes % HUGE_PAGE == 0 ? bytes / HUGE_PAGE * HUGE_PAGE : 0;
    const int64_t dropped = pages > 0 && madvise(memory->bytes, (size_t)pages, MADV_DONTNEED) == 0 ? pages : 0;
    memset(memory->bytes + dropped, 0, (size_t)(bytes - dropped));
}

void lehr_memory_release(lehr_memory *memory) {
    if (is_mapped(memory->capacity))
        (void)munmap(memory->bytes, (size_t)memory->capacity);
    else
        free(memory->bytes);
    *memory = (lehr_memory){0};
}
