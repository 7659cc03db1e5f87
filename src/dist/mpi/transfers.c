/* The table of collectives. A transfer is one send and one receive for each other rank: MPI's own collectives count
 * offsets in an int, and this way every byte is sent once, directly to its destination.
 *
 * Even an empty shard is sent as a message, so that an exiting rank can see who is waiting for it. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/integers.h"
#include "dist/mpi/world.h"

#define SECONDS_BETWEEN_POLLS 500e-6

enum { MAX_MESSAGE_BYTES = 1 << 30 };

typedef struct transfer {
    struct transfer *next;
    int done, count;
    MPI_Request requests[];
} transfer;

/* A table's transfers, oldest first. */
typedef struct {
    int tag;
    transfer *first, *last;
    double next_poll;
} channel;

typedef struct {
    char *at;
    int64_t bytes;
} span;

/* Determines what is sent to each peer, and where the data from it goes. */
typedef struct {
    span whole;
    char *shards; /* NULL in an all-gather */
    int64_t shard_bytes;
} pattern;

static lehr_world *const world = &lehr_mpi_world;

static span part_of(span whole, int64_t part_bytes, int64_t index) {
    const int64_t start = lehr_min(index * part_bytes, whole.bytes);
    return (span){start ? whole.at + start : whole.at, lehr_min(part_bytes, whole.bytes - start)};
}

static span outgoing(const pattern *p, int peer) {
    return part_of(p->whole, p->shard_bytes, p->shards ? peer : world->rank);
}

static span incoming(const pattern *p, int peer) {
    if (!p->shards)
        return part_of(p->whole, p->shard_bytes, peer);
    const int64_t bytes = part_of(p->whole, p->shard_bytes, world->rank).bytes;
    return (span){p->shards + peer * bytes, bytes};
}

static int64_t message_count(int64_t bytes) { return lehr_max(1, lehr_ceil_div(bytes, MAX_MESSAGE_BYTES)); }

static bool post(transfer *t, int tag, int peer, span data, bool sends) {
    for (int64_t i = 0; i < message_count(data.bytes); i++) {
        const span piece = part_of(data, MAX_MESSAGE_BYTES, i);
        MPI_Request *request = &t->requests[t->count++];
        if ((sends ? MPI_Isend(piece.at, (int)piece.bytes, MPI_BYTE, peer, tag, world->comm, request)
                   : MPI_Irecv(piece.at, (int)piece.bytes, MPI_BYTE, peer, tag, world->comm, request)) != MPI_SUCCESS)
            return false;
    }
    return true;
}

/* Each rank starts with its own neighbour, so that no link gets everyone's first message. It posts the send before the
 * receive: otherwise, over TCP, the handshake of the send would queue behind the peer's data, and the two directions
 * would take turns. */
static bool post_all(transfer *t, int tag, const pattern *p) {
    const int ranks = world->rank_count;
    bool ok = true;
    for (int distance = 1; ok && distance < ranks; distance++) {
        const int from = (world->rank + ranks - distance) % ranks, to = (world->rank + distance) % ranks;
        ok = post(t, tag, to, outgoing(p, to), true) && post(t, tag, from, incoming(p, from), false);
    }
    return ok;
}

static bool start(channel *c, const pattern *p) {
    const int64_t requests = 2 * message_count(lehr_min(p->shard_bytes, p->whole.bytes)) * world->rank_count;
    transfer *t = calloc(1, sizeof *t + (size_t)requests * sizeof(MPI_Request));
    if (!t)
        return false;
    *(c->first ? &c->last->next : &c->first) = t;
    c->last = t;
    pthread_mutex_lock(&world->lock);
    const bool ok = !world->broken && post_all(t, c->tag, p);
    world->broken = !ok;
    pthread_mutex_unlock(&world->lock);
    return ok;
}

static bool start_all_to_all(void *user, const void *whole, void *shards, int64_t bytes, int64_t shard_bytes) {
    char nowhere; /* a rank whose shard is empty may have no room for it */
    const pattern p = {{(char *)whole, bytes}, shards ? shards : &nowhere, shard_bytes};
    if (!start(user, &p))
        return false;
    const span own = outgoing(&p, world->rank);
    if (own.bytes > 0)
        memcpy(incoming(&p, world->rank).at, own.at, (size_t)own.bytes);
    return true;
}

static bool start_all_gather(void *user, void *whole, int64_t bytes, int64_t shard_bytes) {
    return start(user, &(pattern){{whole, bytes}, NULL, shard_bytes});
}

/* Testing an unfinished request also progresses all the others. False if MPI has failed. */
static bool test(transfer *t) {
    pthread_mutex_lock(&world->lock);
    for (int is_done = true; is_done && !world->broken && t->done < t->count; t->done += is_done != 0)
        world->broken = MPI_Test(&t->requests[t->done], &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    const bool ok = !world->broken;
    pthread_mutex_unlock(&world->lock);
    return ok;
}

static void drop_first(channel *c) {
    transfer *t = c->first;
    c->first = t->next;
    free(t);
}

/* MPI_Wait would spin, on a core that the awaited rank may need. */
static bool finish(void *user) {
    channel *c = user;
    transfer *t = c->first;
    if (!t)
        return false;
    bool ok;
    for (const double since = lehr_seconds(); (ok = test(t)) && t->done < t->count;)
        lehr_idle(since);
    drop_first(c);
    return ok;
}

/* A failure shows in `finish`. */
static void progress(void *user) {
    channel *c = user;
    if (!c->first || lehr_seconds() < c->next_poll)
        return;
    for (transfer *t = c->first; t && (t->done == t->count || (test(t) && t->done == t->count));)
        t = t->next;
    c->next_poll = lehr_seconds() + SECONDS_BETWEEN_POLLS;
}

/* It calls no MPI, which the program may have finalized by now. */
static void close_channel(void *user) {
    channel *c = user;
    pthread_mutex_lock(&world->lock);
    for (; c->first; drop_first(c))
        world->broken |= c->first->done < c->first->count;
    pthread_mutex_unlock(&world->lock);
    free(c);
}

bool lehr_mpi_open(lehr_collectives *table) {
    static int last_tag;
    channel *c = calloc(1, sizeof *c);
    if (!c)
        return false;
    pthread_mutex_lock(&world->lock);
    c->tag = last_tag = last_tag % LEHR_HIGHEST_TAG + 1;
    pthread_mutex_unlock(&world->lock);
    *table = (lehr_collectives){.rank = world->rank,
                                .rank_count = world->rank_count,
                                .start_all_to_all = start_all_to_all,
                                .start_all_gather = start_all_gather,
                                .finish = finish,
                                .progress = progress,
                                .close = close_channel,
                                .user = c};
    return true;
}
