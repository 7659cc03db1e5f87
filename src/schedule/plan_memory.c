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
static int64_t footprint(int64_t bytes) {
    enum { LARGE = 1 << 14, STAGGER = 5 * LEHR_ALIGNMENT };
    return lehr_round_up(lehr_max(bytes, 1), LEHR_ALIGNMENT) + (bytes >= LARGE ? STAGGER : LEHR_RED_ZONE);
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

int64_t lehr_plan_memory(lehr_lifetime *lifetimes, int count, lehr_arena *scratch) {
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
            give_back(&h, (gap){(*ending)->offset, (*ending)->offset + footprint((*ending)->bytes)});
        next->offset = take(&h, footprint(next->bytes));
        peak = lehr_max(peak, next->offset + footprint(next->bytes));
    }
    return peak;
}
