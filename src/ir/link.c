#include "ir/link.h"

#include <omp.h>
#include <string.h>

bool lehr_lose_contact(lehr_link *link, lehr_error *error) {
    link->is_broken = true;
    link->in_flight = 0;
    lehr_error_set(error, LEHR_ERROR_RANKS,
                   "rank %d has lost contact with the others, and may hold half of an update; see whether one of them "
                   "failed, and resume from a checkpoint",
                   link->table.rank);
    return false;
}

static void open_span(lehr_link *link, const char *name) {
    const double now = lehr_is_tracing(link->trace) ? omp_get_wtime() : 0;
    lehr_trace_span *span = lehr_add_span(link->trace, name ? name : "between steps", now, now);
    if (span)
        span->is_transfer = true;
}

static void close_span(lehr_link *link) {
    const lehr_trace *trace = link->trace;
    while (lehr_is_tracing(trace) && link->next_span < lehr_min(trace->count, LEHR_MAX_SPANS)) {
        lehr_trace_span *span = &trace->spans[link->next_span++];
        if (span->is_transfer) {
            span->end = omp_get_wtime() - trace->origin;
            return;
        }
    }
}

static bool finish_oldest(lehr_link *link, lehr_error *error) {
    link->activity.wait = LEHR_WAITS_FOR_RANKS;
    const bool has_finished = !link->is_broken && link->table.finish(link->table.user);
    link->activity.advances++;
    link->activity.wait = LEHR_WAITS_FOR_NOTHING;
    if (!has_finished)
        return lehr_lose_contact(link, error);
    link->in_flight--;
    close_span(link);
    return true;
}

bool lehr_start_transfer(lehr_link *link, const lehr_transfer *t, lehr_error *error) {
    const lehr_collectives *c = &link->table;
    if (c->rank_count == 1) { /* which may have no transport */
        if (t->kind == LEHR_ALL_TO_ALL && t->bytes > 0)
            memcpy(t->shards, t->whole, (size_t)t->bytes);
        return true;
    }
    open_span(link, t->name);
    if (link->is_broken ||
        !(t->kind == LEHR_ALL_TO_ALL ? c->start_all_to_all(c->user, t->whole, t->shards, t->bytes, t->shard_bytes)
                                     : c->start_all_gather(c->user, t->whole, t->bytes, t->shard_bytes)))
        return lehr_lose_contact(link, error);
    link->in_flight++;
    return link->overlaps || finish_oldest(link, error);
}

bool lehr_finish_transfer(lehr_link *link, lehr_error *error) {
    return link->table.rank_count == 1 || !link->overlaps || finish_oldest(link, error);
}

bool lehr_make_transfer(lehr_link *link, const lehr_transfer *transfer, lehr_error *error) {
    return lehr_start_transfer(link, transfer, error) && lehr_finish_transfer(link, error);
}
