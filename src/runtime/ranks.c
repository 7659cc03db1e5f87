#include "runtime/ranks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

int lehr_rank(const lehr_context *context) { return context ? context->link.table.rank : 0; }
int lehr_rank_count(const lehr_context *context) { return context ? context->link.table.rank_count : 1; }

static const char *fault_of(const lehr_context *context, const lehr_collectives *c) {
    if (!c || !c->start_all_to_all || !c->start_all_gather || !c->finish)
        return "the table lacks a function; set start_all_to_all, start_all_gather and finish";
    if (c->rank < 0 || c->rank >= c->rank_count)
        return "the rank is out of range; use 0 <= rank < rank_count";
    if (context->link.table.finish)
        return "the context has its ranks already; give it them once";
    return context->has_optimizer ? "the context has an optimizer already; give it its ranks first" : NULL;
}

static bool make_room_for_errors(lehr_context *context, int ranks) {
    context->rank_statuses = LEHR_NEW(&context->arena, lehr_status, ranks);
    context->rank_messages = lehr_arena_alloc(&context->arena, (size_t)ranks, LEHR_MESSAGE_BYTES);
    return !lehr_failed(context);
}

lehr_status lehr_set_collectives(lehr_context *context, const lehr_collectives *collectives) {
    if (lehr_failed(context))
        return lehr_take_status(context);
    const char *fault = fault_of(context, collectives), *overlap = getenv("LEHR_OVERLAP");
    if (fault)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_collectives: %s", fault);
    else if (make_room_for_errors(context, collectives->rank_count))
        context->link = (lehr_link){*collectives, .overlaps = !overlap || strcmp(overlap, "0") != 0,
                                    .may_share_devices = true, .trace = &context->trace};
    return lehr_take_status(context);
}

bool lehr_gather_shards(lehr_context *context, void *whole, int64_t bytes, int64_t shard_bytes) {
    const lehr_transfer transfer = {LEHR_ALL_GATHER, whole, .bytes = bytes, .shard_bytes = shard_bytes};
    return lehr_rank_count(context) == 1 || bytes == 0 ||
           lehr_make_transfer(&context->link, &transfer, &context->error);
}

static bool check_bytes(lehr_context *context, const char *call, const void *data, int64_t bytes) {
    if (bytes < 0 || bytes > INT64_MAX / lehr_rank_count(context) || (bytes > 0 && !data))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: it was given %" PRId64 " bytes%s; pass memory and its size", call,
                  bytes, data ? "" : " at NULL");
    return !lehr_failed(context) && bytes > 0;
}

lehr_status lehr_gather_bytes(lehr_context *context, const void *mine, void *all, int64_t bytes) {
    if (check_bytes(context, "gather_bytes", mine, bytes) && check_bytes(context, "gather_bytes", all, bytes)) {
        memmove((char *)all + lehr_rank(context) * bytes, mine, (size_t)bytes);
        lehr_gather_shards(context, all, lehr_rank_count(context) * bytes, bytes);
    }
    return lehr_take_status(context);
}

/* An all-gather in which the root has the last shard. For root 0 that is the only shard, so `data` can be the whole. */
static bool broadcast(lehr_context *context, int root, void *data, int64_t bytes) {
    if (root == 0)
        return lehr_gather_shards(context, data, bytes, bytes);
    char *whole = calloc((size_t)root + 1, (size_t)bytes);
    if (!whole)
        return lehr_error_no_memory(&context->error, (size_t)((root + 1) * bytes));
    memcpy(whole + root * bytes, data, (size_t)bytes);
    const bool ok = lehr_gather_shards(context, whole, (root + 1) * bytes, bytes);
    if (ok)
        memcpy(data, whole + root * bytes, (size_t)bytes);
    free(whole);
    return ok;
}

lehr_status lehr_broadcast_bytes(lehr_context *context, int root, void *data, int64_t bytes) {
    if (root < 0 || root >= lehr_rank_count(context))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "broadcast_bytes: the root is %d; use a rank from 0 to %d", root,
                  lehr_rank_count(context) - 1);
    if (check_bytes(context, "broadcast_bytes", data, bytes))
        broadcast(context, root, data, bytes);
    return lehr_take_status(context);
}

bool lehr_agree_on_error(lehr_context *context) {
    const int ranks = lehr_rank_count(context);
    if (ranks == 1)
        return !lehr_failed(context);
    lehr_status *statuses = context->rank_statuses;
    statuses[lehr_rank(context)] = context->error.status;
    if (!lehr_gather_shards(context, statuses, ranks * (int64_t)sizeof *statuses, sizeof *statuses))
        return false;
    int first = 0;
    while (first < ranks && statuses[first] == LEHR_OK)
        first++;
    if (first == ranks)
        return true;
    const int64_t bytes = LEHR_MESSAGE_BYTES;
    char *message = memcpy(context->rank_messages + first * bytes, context->error.message, (size_t)bytes);
    if (!lehr_gather_shards(context, context->rank_messages, (first + 1) * bytes, bytes))
        return false;
    (void)lehr_take_status(context);
    return lehr_fail(context, statuses[first], "rank %d: %s", first, message);
}

bool lehr_connect_devices(lehr_context *context) {
    const int ranks = lehr_rank_count(context);
    const lehr_device_ops *ops = context->device->ops;
    lehr_backend *backends = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_backend, ranks);
    if (!backends || ranks == 1)
        return !lehr_failed(context);
    backends[lehr_rank(context)] = ops->backend;
    if (!lehr_gather_shards(context, backends, ranks * (int64_t)sizeof *backends, sizeof *backends))
        return false;
    const lehr_device_ops *first = lehr_backend_ops(backends[0]);
    for (int rank = 1; rank < ranks; rank++)
        if (lehr_backend_ops(backends[rank])->connect != first->connect)
            return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                             "the device is %s on rank 0, but %s on rank %d; give all ranks one kind of device",
                             first->name, lehr_backend_ops(backends[rank])->name, rank);
    return !ops->connect || ops->connect(context->device, &context->link);
}

lehr_status lehr_share_status(lehr_context *context) {
    if (context)
        lehr_agree_on_error(context);
    return lehr_take_status(context);
}
