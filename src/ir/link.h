/* A rank's connection to the others, and the two kinds of transfer that all collectives are built from. */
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

/* A rank's range when `count` items are split into shards of `shard` items. */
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

/* What a rank is doing, for the watchdog thread that detects stalls. */
typedef struct {
    atomic_uint advances; /* counts the programs that have started, and the transfers that have finished */
    _Atomic lehr_wait wait;
    _Atomic(const char *)
        slow_work; /* work that may take any time without being a stall, such as "compiling"; or NULL */
} lehr_activity;

typedef struct {
    lehr_collectives table;
    bool overlaps;          /* otherwise each transfer finishes where it starts */
    bool is_broken;         /* permanent: after a failed transfer the ranks are out of step */
    bool may_share_devices; /* false if lehr assigns the devices: each rank then needs a GPU of its own */
    lehr_activity activity;
    int in_flight;
    lehr_trace *trace;
    int64_t next_span; /* in the trace: at or before the span of the oldest transfer in flight */
} lehr_link;

/* Transfers finish in the order that they start. None of these may be called within lehr_protect. */
bool lehr_start_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);
bool lehr_finish_transfer(lehr_link *link, lehr_error *error);
/* Starts and finishes a transfer. No other may be in flight. */
bool lehr_make_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error);

/* Marks the link as broken, and sets the error. Returns false. */
bool lehr_lose_contact(lehr_link *link, lehr_error *error);

/* Tells the watchdog that slow work has begun. Returns the previous text, to be restored afterwards. The text is not
 * copied. */
static inline const char *lehr_set_slow_work(lehr_link *link, const char *slow_work) {
    link->activity.advances++;
    return atomic_exchange(&link->activity.slow_work, slow_work);
}

/* Lets the transport make progress on transfers in flight. `link` may be NULL. */
static inline void lehr_nudge_transfers(const lehr_link *link) {
    if (link && link->in_flight > 0 && link->table.progress)
        link->table.progress(link->table.user);
}

#endif
