#include "machine/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* An allocation has pages of its own, and a gap after them. It has the alignment that the driver promises, no more. */
enum { PAGE = 65536, GAP = 1 << 20, ALIGNMENT = 256 };

struct sim_memory sim_memory;

static SIM_ARRAY(sim_allocation) allocations; /* by address */
static uint64_t cursor; /* Addresses are used again as late as can be, so that a stale pointer is caught. */

static uint8_t *reserve(int protection) {
    void *range = mmap(NULL, SIM_ADDRESS_SPACE + PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return NULL;
    madvise(range, SIM_ADDRESS_SPACE + PAGE, MADV_DONTDUMP);
    return range;
}

bool sim_memory_start(void) {
    if (!sim_memory.base) {
        sim_memory.data = reserve(PROT_READ | PROT_WRITE);
        sim_memory.shadow = reserve(PROT_READ | PROT_WRITE);
        if (sim_memory.data && sim_memory.shadow)
            cursor = sim_memory.base = (uintptr_t)reserve(PROT_NONE);
    }
    return sim_memory.base != 0;
}

static uint64_t span_of(uint64_t size) { return sim_round_up(ALIGNMENT + size, PAGE); }

/* How many allocations start at or before the address. */
static size_t rank_of(uint64_t address) {
    size_t low = 0, high = allocations.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (allocations.items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint64_t first_fit(uint64_t from, uint64_t span) {
    for (size_t i = 0; i < allocations.count; i++) {
        const uint64_t start = allocations.items[i].start - ALIGNMENT;
        if (from + span <= start)
            break;
        from = SIM_MAX(from, start + span_of(allocations.items[i].size) + GAP);
    }
    return from + span <= sim_memory.base + SIM_ADDRESS_SPACE ? from : 0;
}

uint64_t sim_memory_allocate(int device, uint64_t size) {
    const uint64_t span = span_of(size) + GAP;
    uint64_t start = first_fit(cursor, span);
    start = start ? start : first_fit(sim_memory.base, span);
    if (!start)
        return 0;
    cursor = start + span;
    const size_t rank = rank_of(start);
    SIM_APPEND(allocations) = (sim_allocation){0};
    sim_allocation *place = &allocations.items[rank];
    memmove(place + 1, place, (allocations.count - 1 - rank) * sizeof *place);
    *place = (sim_allocation){start + ALIGNMENT, size, device};
    sim_memory.used[device] += size;
    return place->start;
}

/* A new mapping gives the pages back with their page tables, and reads as zeros. */
static void clear(uint8_t *pages, uint64_t size) {
    if (mmap(pages, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        memset(pages, 0, size);
    madvise(pages, size, MADV_DONTDUMP);
}

bool sim_memory_free(uint64_t address) {
    const size_t rank = rank_of(address);
    if (rank == 0 || allocations.items[rank - 1].start != address)
        return false;
    sim_allocation *place = &allocations.items[rank - 1];
    clear(sim_data_at(address - ALIGNMENT), span_of(place->size));
    clear(sim_shadow_at(address - ALIGNMENT), span_of(place->size));
    sim_memory.used[place->device] -= place->size;
    memmove(place, place + 1, (allocations.count-- - rank) * sizeof *place);
    return true;
}

bool sim_is_allocated(uint64_t address, uint64_t size) {
    const size_t rank = rank_of(address);
    if (rank == 0)
        return false;
    const sim_allocation *a = &allocations.items[rank - 1];
    return size <= a->size && address - a->start <= a->size - size;
}

sim_place sim_describe_address(uint64_t address) {
    sim_place place;
    const size_t rank = rank_of(address);
    const sim_allocation *before = rank ? &allocations.items[rank - 1] : NULL;
    const sim_allocation *after = rank < allocations.count ? &allocations.items[rank] : NULL;
    if (before && address - before->start < before->size + GAP / 2)
        (void)snprintf(place.text, sizeof place.text, "offset %" PRIu64 " of an allocation of %" PRIu64 " bytes",
                       address - before->start, before->size);
    else if (after && after->start - address < GAP / 2)
        (void)snprintf(place.text, sizeof place.text, "offset -%" PRIu64 " of an allocation of %" PRIu64 " bytes",
                       after->start - address, after->size);
    else
        (void)snprintf(place.text, sizeof place.text, "address 0x%" PRIx64 ", which is %s", address,
                       sim_is_device_address(address) ? "freed or was never allocated" : "not in device memory");
    return place;
}
