/* scatter_add with no atomics. Items are sorted by the place that they go to, and one thread adds the terms of each
 * place in their original order, so the bits are those of a serial loop. An item is one element, or a whole row.
 *
 * The sort is a merge sort in which each entry finds its new position by a binary search in the other run. */
#pragma once

#include "prelude.cuh"

constexpr int SCATTER_THREADS = 256, FIRST_RUN = 1024;

struct __align__(16) entry {
    long long place; /* -1 for an item whose index is out of range */
    long long item;
};

/* Merges each two neighbouring runs of `run` sorted entries, as far as entry i is concerned. */
INLINE void merge_entry(const entry *from, entry *to, index i, index run, index count) {
    const index own = divide(i, run), other = least((own ^ 1) * run, count);
    const entry e = from[i];
    const long long bound = e.place + (own & 1); /* of equal places, those of the earlier run come first */
    index low = other, high = least(other + run, count);
    while (low < high) {
        const index middle = low + (high - low) / 2;
        if (from[middle].place < bound)
            low = middle + 1;
        else
            high = middle;
    }
    to[i - (own & 1) * run + (low - other)] = e;
}

/* Each block makes one run of FIRST_RUN sorted entries. */
template <class PlaceOf> INLINE void sort_first_runs(entry *sorted, index items, PlaceOf place_of) {
    __shared__ entry entries[2][FIRST_RUN];
    const index first = (index)blockIdx.x * FIRST_RUN, count = least(FIRST_RUN, items - first);
    ROLLED
    for (index i = threadIdx.x; i < count; i += SCATTER_THREADS)
        entries[0][i] = {place_of(first + i, 0), first + i};
    __syncthreads();
    int side = 0;
    ROLLED
    for (index run = 1; run < count; run *= 2, side ^= 1) {
        ROLLED
        for (index i = threadIdx.x; i < count; i += SCATTER_THREADS)
            merge_entry(entries[side], entries[side ^ 1], i, run, count);
        __syncthreads();
    }
    ROLLED
    for (index i = threadIdx.x; i < count; i += SCATTER_THREADS)
        sorted[first + i] = entries[side][i];
}

INLINE index thread_number() { return (index)blockIdx.x * SCATTER_THREADS + threadIdx.x; }

INLINE void merge_runs(const entry *from, entry *to, index items, index run) {
    if (thread_number() < items)
        merge_entry(from, to, thread_number(), run, items);
}

/* There is a thread for each of the `width` elements of each item. Both functions take an item and an element. */
template <class TargetOf, class TermOf>
INLINE void add_runs(const entry *sorted, index items, index width, TargetOf target_of, TermOf term_of) {
    index i = thread_number();
    const index column = take_digit(i, width);
    if (i >= items)
        return;
    const long long place = sorted[i].place;
    if (place < 0 || (i > 0 && sorted[i - 1].place == place))
        return;
    auto *const target = target_of(sorted[i].item, column);
    auto total = *target;
    ROLLED
    for (; i < items && sorted[i].place == place; i++)
        total = fn_add(total, term_of(sorted[i].item, column));
    *target = total;
}
