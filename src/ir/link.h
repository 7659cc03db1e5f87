/* A rank's link to the others, and the two transfers that all of data parallelism is made of. */
#ifndef LEHR_IR_LINK_H
#define LEHR_IR_LINK_H

#include <lehr/dist.h>

#include "base/error.h"
#include "base/integers.h"
#include "base/trace.h"

typedef struct {
    int64_t start, count;
} lehr_range;

/* A rank's part of `count` things that are dealt out in shards of `shard`. */
static inline lehr_range lehr_shard_of(int64_t count, int64_t shard, int rank) {
    const int64_t start = lehr_min(rank * shard, count);
    return (lehr_range){start, lehr_min(shard, count - start)};
}

/* lehr_collectives says what each does. */
typedef enum { LEHR_ALL_TO_ALL, LEHR_ALL_GATHER } lehr_transfer_kind;

typedef struct {
    lehr_transfer_kind kind;
    void *whole, *shards;
    int64_t bytes, shard_bytes;
    const char *name; /* for the trace */
} lehr_transfer;

typedef struct {
    lehr_collectives table;
    bool overlaps;  /* otherwise each transfer finishes where it starts */
    bool is_broken; /* for good: after a failed transfer the ranks no longer know where the others are */
    int in_flight;
    lehr_trace *trace;
    int64_t next_span; /* at or before that of the oldest transfer in flight */
} lehr_link;

/* Transfers finish in the order that they start. None of these may be called within lehr_protect. */
bool lehr_start_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);
bool lehr_finish_transfer(lehr_link *link, lehr_error *error);
/* Both, while no other is in flight. */
bool lehr_make_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);

/* `link` may be NULL. */
static inline void lehr_nudge_transfers(const lehr_link *link) {
    if (link && link->in_flight > 0 && link->table.progress)
        link->table.progress(link->table.user);
}

#endif
