#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { HUGE_PAGE = 2 << 20 };

/* The system may promise more than it has, and would then kill the process in the middle of a step. */
static bool could_ever_fit(int64_t bytes) {
    struct sysinfo machine;
    return bytes < HUGE_PAGE || sysinfo(&machine) != 0 ||
           (uint64_t)bytes / machine.mem_unit < (uint64_t)machine.totalram + machine.totalswap;
}

bool lehr_memory_reserve(lehr_memory *memory, int64_t bytes, int64_t keep, lehr_error *error) {
    if (memory->bytes && bytes <= memory->capacity)
        return true;
    if (keep == 0)
        lehr_memory_release(memory);
    const bool huge = bytes >= 2L * HUGE_PAGE;
    void *block = NULL;
    if (!could_ever_fit(bytes) || posix_memalign(&block, huge ? HUGE_PAGE : LEHR_ALIGNMENT, bytes ? (size_t)bytes : 1))
        return lehr_error_no_memory(error, (size_t)bytes);
    if (huge) /* only advice: fewer page faults and TLB misses */
        (void)madvise(block, (size_t)bytes, MADV_HUGEPAGE);
    if (keep && memory->bytes)
        memcpy(block, memory->bytes, (size_t)keep);
    free(memory->bytes);
    *memory = (lehr_memory){block, bytes};
    return true;
}

void lehr_memory_clear(lehr_memory *memory, int64_t bytes) {
    const int64_t pages = (uintptr_t)memory->bytes % HUGE_PAGE == 0 ? bytes / HUGE_PAGE * HUGE_PAGE : 0;
    const int64_t dropped = pages > 0 && madvise(memory->bytes, (size_t)pages, MADV_DONTNEED) == 0 ? pages : 0;
    memset(memory->bytes + dropped, 0, (size_t)(bytes - dropped));
}

void lehr_memory_release(lehr_memory *memory) {
    free(memory->bytes);
    *memory = (lehr_memory){0};
}
