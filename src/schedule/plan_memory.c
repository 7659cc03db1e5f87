/* Plays the step through with a best-fit allocator. It runs again for each new set of sizes, so it must be quick. Where
 * that leaves much of a large arena unused, a slower way is tried too, which places the largest buffers first. */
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

typedef struct {
    int64_t arena, most_alive;
} usage;

static usage place_in_order(lehr_lifetime *lifetimes, int count, int64_t alignment, lehr_arena *scratch) {
    const int64_t beyond_any_machine = INT64_MAX / 4;
    const lehr_lifetime **ending = LEHR_NEW(scratch, const lehr_lifetime *, count);
    for (int i = 0; i < count; i++)
        ending[i] = &lifetimes[i];
    qsort(ending, (size_t)count, sizeof(lehr_lifetime *), by_end);

    heap h = {LEHR_NEW(scratch, gap, count + 1), 1};
    h.gaps[0].end = INT64_MAX;
    usage used = {0};
    int64_t alive = 0;
    for (lehr_lifetime *next = lifetimes; next < lifetimes + count; next++) {
        if (next->bytes > beyond_any_machine || used.arena > beyond_any_machine) {
            lehr_error_no_memory(scratch->error, (size_t)lehr_max(next->bytes, used.arena));
            return (usage){0};
        }
        for (; (*ending)->last < next->first; ending++) {
            const int64_t freed = footprint((*ending)->bytes, alignment);
            give_back(&h, (gap){(*ending)->offset, (*ending)->offset + freed});
            alive -= freed;
        }
        const int64_t bytes = footprint(next->bytes, alignment);
        next->offset = take(&h, bytes);
        alive += bytes;
        used = (usage){lehr_max(used.arena, next->offset + bytes), lehr_max(used.most_alive, alive)};
    }
    return used;
}

/* A buffer in the second way of placing. */
typedef struct {
    lehr_lifetime life; /* whose bytes are the footprint */
    int number;
} block;

static int largest_first(const void *first, const void *second) {
    const block *a = first, *b = second;
    return a->life.bytes != b->life.bytes ? (a->life.bytes < b->life.bytes ? 1 : -1) : a->number - b->number;
}

/* The placed blocks are in the order of their offsets. */
static int64_t lowest_free_offset(const block *placed, int count, const lehr_lifetime *life) {
    int64_t offset = 0;
    for (const block *b = placed; b < placed + count && b->life.offset < offset + life->bytes; b++)
        if (b->life.first <= life->last && life->first <= b->life.last)
            offset = lehr_max(offset, b->life.offset + b->life.bytes);
    return offset;
}

/* Changes the offsets only if that takes less than `bytes_to_beat`. Returns the arena's size either way. */
static int64_t place_largest_first(lehr_lifetime *lifetimes, int count, int64_t alignment, int64_t bytes_to_beat,
                                   lehr_arena *scratch) {
    block *blocks = LEHR_NEW(scratch, block, count);
    for (int i = 0; i < count; i++)
        blocks[i] = (block){{lifetimes[i].first, lifetimes[i].last, footprint(lifetimes[i].bytes, alignment)}, i};
    qsort(blocks, (size_t)count, sizeof *blocks, largest_first);
    int64_t bytes = 0;
    for (int placed = 0; placed < count; placed++) {
        block next = blocks[placed];
        next.life.offset = lowest_free_offset(blocks, placed, &next.life);
        bytes = lehr_max(bytes, next.life.offset + next.life.bytes);
        if (bytes >= bytes_to_beat)
            return bytes_to_beat;
        int at = placed;
        for (; at > 0 && blocks[at - 1].life.offset > next.life.offset; at--)
            blocks[at] = blocks[at - 1];
        blocks[at] = next;
    }
    for (int i = 0; i < count; i++)
        lifetimes[blocks[i].number].offset = blocks[i].life.offset;
    return bytes;
}

int64_t lehr_plan_memory(lehr_lifetime *lifetimes, int count, int64_t alignment, lehr_arena *scratch) {
    enum { NEGLIGIBLE_BYTES = 1 << 20, NEGLIGIBLE_SHARE = 64, BYTES_PER_COMPARISON = 64 };
    const usage used = place_in_order(lifetimes, count, alignment, scratch);
    const int64_t unused = used.arena - used.most_alive;
    /* The second way compares all pairs, which must take little time beside that of a step with this much memory. */
    const bool may_pay = unused > lehr_max(NEGLIGIBLE_BYTES, used.arena / NEGLIGIBLE_SHARE) &&
                         (int64_t)count * count <= used.arena / BYTES_PER_COMPARISON;
    return may_pay ? place_largest_first(lifetimes, count, alignment, used.arena, scratch) : used.arena;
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
