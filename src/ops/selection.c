#include "ops/selection.h"

typedef lehr_sort_item item;

enum { SHORT_SORT = 16, SHORT_SELECTION = 3, HEAP_PAYS_FROM = 64 /* items for each that is wanted */ };

static bool precedes(const item *a, const item *b) {
    return a->key < b->key || (a->key == b->key && a->tiebreak < b->tiebreak);
}

static void swap(item *a, item *b) {
    const item kept = *a;
    *a = *b;
    *b = kept;
}

static void insertion_sort(item *items, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const item next = items[i];
        int64_t hole = i;
        for (; hole > 0 && precedes(&next, &items[hole - 1]); hole--)
            items[hole] = items[hole - 1];
        items[hole] = next;
    }
}

/* Heaps, with the greatest item first */

/* The hole at `top` sinks to a leaf, and `value` then rises from there. */
static void refill(item *heap, int64_t count, int64_t top, item value) {
    int64_t hole = top;
    for (int64_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && !precedes(&heap[child + 1], &heap[child]);
        heap[hole] = heap[child];
    }
    for (; hole > top && precedes(&heap[(hole - 1) / 2], &value); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = value;
}

static void exchange_top(item *heap, int64_t count, item *other) {
    const item value = *other;
    *other = *heap;
    refill(heap, count, 0, value);
}

static void keep_least_in_heap(item *items, int64_t count, int64_t wanted) {
    for (int64_t parent = wanted / 2 - 1; parent >= 0; parent--)
        refill(items, wanted, parent, items[parent]);
    for (int64_t i = wanted; i < count; i++)
        if (precedes(&items[i], items))
            exchange_top(items, wanted, &items[i]);
}

static void heap_sort(item *items, int64_t count, int64_t wanted) {
    keep_least_in_heap(items, count, wanted);
    for (int64_t last = wanted - 1; last > 0; last--)
        exchange_top(items, last, &items[last]);
}

/* Partitioning */

static item *median_of(item *a, item *b, item *c) {
    if (precedes(a, b))
        return precedes(b, c) ? b : precedes(a, c) ? c : a;
    return precedes(a, c) ? a : precedes(b, c) ? c : b;
}

/* Gives the length of the first part, in which no item follows one of the second. */
static int64_t partition(item *items, int64_t count) {
    swap(items, median_of(&items[1], &items[count / 2], &items[count - 1]));
    for (int64_t low = 1, high = count - 1;; low++, high--) {
        while (precedes(&items[low], items))
            low++;
        while (precedes(items, &items[high]))
            high--;
        if (low >= high)
            return low;
        swap(&items[low], &items[high]);
    }
}

/* After so many partitions the pivots have been bad, and a heap takes over. */
static int depth_limit(int64_t count) { return 2 * (63 - __builtin_clzll((uint64_t)count | 1)); }

static void introsort(item *items, int64_t count, int depth) {
    while (count > SHORT_SORT && depth > 0) {
        const int64_t cut = partition(items, count);
        introsort(items + cut, count - cut, --depth);
        count = cut;
    }
    if (count > SHORT_SORT)
        heap_sort(items, count, count);
    else
        insertion_sort(items, count);
}

void lehr_sort_items(item *items, int64_t count) { introsort(items, count, depth_limit(count)); }

/* Puts at `place` the item that a sort would, behind all that precede it. */
static void introselect(item *items, int64_t count, int64_t place) {
    for (int depth = depth_limit(count); count > SHORT_SELECTION && depth > 0; depth--) {
        const int64_t cut = partition(items, count), skipped = cut <= place ? cut : 0;
        count = cut <= place ? count - cut : cut;
        items += skipped;
        place -= skipped;
    }
    if (count <= SHORT_SELECTION) {
        insertion_sort(items, count);
        return;
    }
    keep_least_in_heap(items, count, place + 1);
    swap(items, &items[place]);
}

void lehr_select_items(item *items, int64_t count, int64_t wanted, bool sorts_them) {
    if (wanted <= count / HEAP_PAYS_FROM) {
        heap_sort(items, count, wanted);
        return;
    }
    introselect(items, count, wanted - 1);
    if (sorts_them)
        lehr_sort_items(items, wanted - 1);
}
