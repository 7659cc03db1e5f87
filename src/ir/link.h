/* A rank's link to the others, and the two transfers that all of data parallelism is made of. */
#ifndef LEHR_IR_LINK_H
#define LEHR_IR_LINK_H

#include <stdatomic.h>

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

typedef enum { LEHR_WAITS_FOR_NOTHING, LEHR_WAITS_FOR_RANKS, LEHR_WAITS_FOR_DEVICE } lehr_wait;

/* What a rank is doing, for the thread that watches for stalls. */
typedef struct {
    atomic_uint advances; /* counts the programs that have started, and the transfers that have finished */
    _Atomic lehr_wait wait;
    _Atomic(const char *) excuse; /* work that may take any time, such as "compiling"; or NULL */
} lehr_pulse;

typedef struct {
    lehr_collectives table;
    bool overlaps;          /* otherwise each transfer finishes where it starts */
    bool is_broken;         /* for good: after a failed transfer the ranks no longer know where the others are */
    bool may_share_devices; /* ranks that lehr places itself must each have a GPU of their own */
    lehr_pulse pulse;
    int in_flight;
    lehr_trace *trace;
    int64_t next_span; /* at or before that of the oldest transfer in flight */
} lehr_link;

/* Transfers finish in the order that they start. None of these may be called within lehr_protect. */
bool lehr_start_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);
bool lehr_finish_transfer(lehr_link *link, lehr_error *error);
/* Both, while no other is in flight. */
bool lehr_make_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);

/* Breaks the link, and says so. Returns false. */
bool lehr_lose_contact(lehr_link *link, lehr_error *error);

/* Returns the excuse that the rank had, to be set again afterwards. The text must last. */
static inline const char *lehr_set_excuse(lehr_link *link, const char *excuse) {
    link->pulse.advances++;
    return atomic_exchange(&link->pulse.excuse, excuse);
}

/* `link` may be NULL. */
static inline void lehr_nudge_transfers(const lehr_link *link) {
    if (link && link->in_flight > 0 && link->table.progress)
        link->table.progress(link->table.user);
}

#endif
