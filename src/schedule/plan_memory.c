/* Plays the step through with a best-fit allocator. It runs again for each new set of sizes, so it must be quick. */
#include "schedule/plan_memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/sanitizer.h"

typedef struct {
    int64_t start, end;
} gap;

/* The gaps are in order, none touches another, and the last has no end. */
typedef struct {
    gap *gaps;
    int count;
} heap;

/* Arrays that a kernel streams together would fight over the same cache sets if their sizes were powers of two, so
 * large ones get some lines more. */
static int64_t footprint(int64_t bytes, int64_t alignment) {
    enum { LARGE = 1 << 14, STAGGER = 5 * LEHR_ALIGNMENT };
    return lehr_round_up(lehr_max(bytes, 1) + (bytes >= LARGE ? STAGGER : LEHR_RED_ZONE), alignment);
}

static void remove_gap(heap *h, int i) {
    memmove(&h->gaps[i], &h->gaps[i + 1], (size_t)(--h->count - i) * sizeof(gap));
}

static int64_t take(heap *h, int64_t bytes) {
    int best = h->count - 1;
    for (int i = 0; i < h->count; i++) {
        const int64_t room = h->gaps[i].end - h->gaps[i].start;
        if (room >= bytes && room < h->gaps[best].end - h->gaps[best].start)
            best = i;
    }
    const int64_t start = h->gaps[best].start;
    h->gaps[best].start += bytes;
    if (h->gaps[best].start == h->gaps[best].end)
        remove_gap(h, best);
    return start;
}

static void give_back(heap *h, gap freed) {
    int i = 0;
    while (h->gaps[i].start < freed.start)
        i++;
    if (h->gaps[i].start == freed.end) {
        h->gaps[i].start = freed.start;
    } else {
        memmove(&h->gaps[i + 1], &h->gaps[i], (size_t)(h->count++ - i) * sizeof(gap));
        h->gaps[i] = freed;
    }
    if (i > 0 && h->gaps[i - 1].end == freed.start) {
        h->gaps[i - 1].end = h->gaps[i].end;
        remove_gap(h, i);
    }
}

static int by_end(const void *a, const void *b) {
    return (*(const lehr_lifetime *const *)a)->last - (*(const lehr_lifetime *const *)b)->last;
}

int64_t lehr_plan_memory(lehr_lifetime *lifetimes, int count, int64_t alignment, lehr_arena *scratch) {
    const int64_t beyond_any_machine = INT64_MAX / 4;
    const lehr_lifetime **ending = LEHR_NEW(scratch, const lehr_lifetime *, count);
    for (int i = 0; i < count; i++)
        ending[i] = &lifetimes[i];
    qsort(ending, (size_t)count, sizeof(lehr_lifetime *), by_end);

    heap h = {LEHR_NEW(scratch, gap, count + 1), 1};
    h.gaps[0].end = INT64_MAX;
    int64_t peak = 0;
    for (lehr_lifetime *next = lifetimes; next < lifetimes + count; next++) {
        if (next->bytes > beyond_any_machine || peak > beyond_any_machine)
            return lehr_error_no_memory(scratch->error, (size_t)lehr_max(next->bytes, peak));
        for (; (*ending)->last < next->first; ending++)
            give_back(&h, (gap){(*ending)->offset, (*ending)->offset + footprint((*ending)->bytes, alignment)});
        next->offset = take(&h, footprint(next->bytes, alignment));
        peak = lehr_max(peak, next->offset + footprint(next->bytes, alignment));
    }
    return peak;
}

lehr_memory_needs lehr_start_needs(int keys, lehr_arena *scratch) {
    return (lehr_memory_needs){scratch, .lifetime_of = LEHR_NEW(scratch, int, keys)};
}

void lehr_need_block(lehr_memory_needs *m, int key, int first, int last, int64_t bytes, int64_t *offset) {
    if (!m->lifetime_of[key]) {
        LEHR_PUSH(m->scratch, m->lifetimes, {.first = first, .bytes = bytes});
        LEHR_PUSH(m->scratch, m->offsets, offset);
        m->lifetime_of[key] = m->lifetimes.count;
    }
    lehr_lifetime *lifetime = &m->lifetimes.at[m->lifetime_of[key] - 1];
    lifetime->last = (int)lehr_max(lifetime->last, last);
}

int64_t lehr_place_blocks(lehr_memory_needs *m, int64_t alignment) {
    const int64_t bytes = lehr_plan_memory(m->lifetimes.at, m->lifetimes.count, alignment, m->scratch);
    for (int i = 0; i < m->lifetimes.count; i++)
        *m->offsets.at[i] = m->lifetimes.at[i].offset;
    return bytes;
}
