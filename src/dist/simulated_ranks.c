#include "dist/simulated_ranks.h"

#include <string.h>

#include <lehr/dist.h>

#include "base/integers.h"

static bool start_all_to_all(void *context, const void *whole, void *shards, int64_t bytes, int64_t shard_bytes) {
    const int64_t own = lehr_min(bytes, shard_bytes);
    for (int rank = 0; own > 0 && rank < lehr_rank_count(context); rank++)
        memcpy((char *)shards + rank * own, whole, (size_t)own);
    return true;
}

static bool start_all_gather(void *context, void *whole, int64_t bytes, int64_t shard_bytes) {
    (void)context;
    for (int64_t at = shard_bytes; at < bytes; at += shard_bytes)
        memcpy((char *)whole + at, whole, (size_t)lehr_min(shard_bytes, bytes - at));
    return true;
}

static bool finish(void *context) {
    (void)context;
    return true;
}

void lehr_simulate_ranks(lehr_context *context, int rank_count) {
    const lehr_collectives mirror = {.rank_count = rank_count,
                                     .start_all_to_all = start_all_to_all,
                                     .start_all_gather = start_all_gather,
                                     .finish = finish,
                                     .user = context};
    const lehr_status status = lehr_set_collectives(context, &mirror);
    if (status != LEHR_OK)
        lehr_fail(context, status, "%s", lehr_error_message(context));
}
