/* Asks for the operands of later work while a tile multiplies, so that the wait for memory costs nothing. */
#ifndef LEHR_BACKEND_CPU_SIMD_PREFETCH_H
#define LEHR_BACKEND_CPU_SIMD_PREFETCH_H

#include "base/integers.h"

enum { LEHR_LINE_BYTES = 64, LEHR_MOST_PREFETCHES = 8 };

typedef struct {
    const void *start;
    int64_t rows, row_bytes, stride_bytes;
} lehr_memory_rows;

typedef struct {
    lehr_memory_rows wanted[LEHR_MOST_PREFETCHES];
    int next, count;
    int64_t lines, lines_per_tile; /* the first is about how many are wanted */
} lehr_prefetcher;

static inline void lehr_start_prefetching(lehr_prefetcher *p, int64_t lines_per_tile) {
    p->lines = p->next = p->count = 0;
    p->lines_per_tile = lines_per_tile;
}

static inline void lehr_want_rows(lehr_prefetcher *p, lehr_memory_rows rows) {
    if (rows.rows <= 0 || rows.row_bytes <= 0 || p->count == LEHR_MOST_PREFETCHES)
        return;
    p->wanted[p->count++] = rows;
    p->lines += rows.rows * lehr_ceil_div(rows.row_bytes, LEHR_LINE_BYTES);
}

/* A tile's share, in whole rows. */
static inline void lehr_prefetch_some(lehr_prefetcher *p) {
    for (int64_t lines = p->lines_per_tile; lines > 0 && p->next < p->count;) {
        lehr_memory_rows r = p->wanted[p->next];
        const char *row = r.start;
        for (; lines > 0 && r.rows > 0; r.rows--, row += r.stride_bytes)
            for (const char *at = row - (uintptr_t)row % LEHR_LINE_BYTES; at < row + r.row_bytes;
                 at += LEHR_LINE_BYTES, lines--)
                __builtin_prefetch(at);
        p->wanted[p->next].start = row;
        p->wanted[p->next].rows = r.rows;
        p->next += r.rows == 0;
    }
}

#endif
