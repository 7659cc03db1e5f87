#include "support/ranks.h"

#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "ir/link.h"
#include "support/steps.h"

enum { MOST_IN_FLIGHT = 1024 };

typedef struct world world;

typedef struct {
    world *world;
    int number;
    lehr_transfer transfers[MOST_IN_FLIGHT]; /* a ring */
    int started, received;
    bool has_returned;
} rank;

struct world {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int count;
    rank ranks[MAX_RANKS];
    lehr_backend backend;
    rank_main *work;
    void *user;
    rank_results results;
    char fault[1024];
};

static void note_fault(world *w, const char *fault) {
    pthread_mutex_lock(&w->lock);
    if (!*w->fault)
        (void)snprintf(w->fault, sizeof w->fault, "%s", fault);
    pthread_mutex_unlock(&w->lock);
}

static void announce(world *w, int *counter) {
    pthread_mutex_lock(&w->lock);
    ++*counter;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

static bool start(rank *r, lehr_transfer transfer) {
    rank_results *results = &r->world->results;
    r->transfers[r->started % MOST_IN_FLIGHT] = transfer;
    announce(r->world, &r->started);
    if (r->number == 0)
        results->most_in_flight = (int)lehr_max(results->most_in_flight, r->started - r->received);
    return true;
}

static bool start_all_to_all(void *user, const void *whole, void *shards, int64_t bytes, int64_t shard_bytes) {
    return start(user, (lehr_transfer){LEHR_ALL_TO_ALL, (void *)whole, shards, bytes, shard_bytes, NULL});
}

static bool start_all_gather(void *user, void *whole, int64_t bytes, int64_t shard_bytes) {
    return start(user, (lehr_transfer){LEHR_ALL_GATHER, whole, NULL, bytes, shard_bytes, NULL});
}

/* Until every rank has started, or has received, more than `number` transfers. */
static bool wait_for_all(world *w, bool to_receive, int number) {
    bool ok = true;
    pthread_mutex_lock(&w->lock);
    for (const rank *r = w->ranks; ok && r < w->ranks + w->count; r++) {
        const int *counter = to_receive ? &r->received : &r->started;
        while (*counter <= number && !r->has_returned)
            pthread_cond_wait(&w->changed, &w->lock);
        ok = *counter > number;
    }
    pthread_mutex_unlock(&w->lock);
    return ok;
}

static void receive(const rank *to, const rank *from, int number) {
    const lehr_transfer *ours = &to->transfers[number % MOST_IN_FLIGHT];
    const lehr_transfer *theirs = &from->transfers[number % MOST_IN_FLIGHT];
    if (ours->kind != theirs->kind || ours->bytes != theirs->bytes || ours->shard_bytes != theirs->shard_bytes) {
        char fault[256];
        (void)snprintf(fault, sizeof fault,
                       "transfer %d has %lld bytes on rank %d and %lld on rank %d, or another kind", number,
                       (long long)ours->bytes, to->number, (long long)theirs->bytes, from->number);
        note_fault(to->world, fault);
        return;
    }
    const bool gathers = ours->kind == LEHR_ALL_GATHER;
    const lehr_range shard = lehr_shard_of(ours->bytes, ours->shard_bytes, gathers ? from->number : to->number);
    if (shard.count > 0)
        memmove(gathers ? (char *)ours->whole + shard.start : (char *)ours->shards + from->number * shard.count,
                (const char *)theirs->whole + shard.start, (size_t)shard.count);
}

static bool finish(void *user) {
    rank *r = user;
    world *w = r->world;
    const int number = r->received;
    if (!wait_for_all(w, false, number))
        return false;
    for (const rank *from = w->ranks; from < w->ranks + w->count; from++)
        if (from != r || r->transfers[number % MOST_IN_FLIGHT].kind == LEHR_ALL_TO_ALL)
            receive(r, from, number);
    announce(w, &r->received);
    return wait_for_all(w, true, number);
}

static void progress(void *user) {
    const rank *r = user;
    if (r->number == 0)
        r->world->results.nudges++;
}

static void refuse_warning(void *w, const char *message) {
    if (strstr(message, "warning"))
        note_fault(w, message);
}

static void *run_rank(void *argument) {
    rank *r = argument;
    world *w = r->world;
    omp_set_num_threads(1);
    lehr_context *context = lehr_context_create();
    use_backend(context, w->backend);
    lehr_set_log_writer(context, refuse_warning, w);
    const lehr_collectives table = {r->number, w->count, start_all_to_all, start_all_gather, finish, progress, NULL, r};
    lehr_status status = lehr_set_collectives(context, &table);
    if (status == LEHR_OK)
        status = w->work(context, w->user);
    w->results.status[r->number] = status;
    if (status != LEHR_OK)
        (void)snprintf(w->results.message[r->number], sizeof *w->results.message, "%s", lehr_error_message(context));
    pthread_mutex_lock(&w->lock);
    r->has_returned = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
    lehr_context_destroy(context);
    return NULL;
}

rank_results run_ranks(int count, lehr_backend backend, rank_main *work, void *user) {
    static world w;
    assert_in_range(count, 1, MAX_RANKS);
    w = (world){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, count, .backend = backend, work, user};
    pthread_t threads[MAX_RANKS];
    for (int i = 0; i < count; i++) {
        w.ranks[i].world = &w;
        w.ranks[i].number = i;
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_rank, &w.ranks[i]), 0);
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    if (*w.fault)
        fail_msg("%s", w.fault);
    w.results.transfers = w.ranks[0].started;
    return w.results;
}

rank_results run_ranks_well(int count, lehr_backend backend, rank_main *work, void *user) {
    const rank_results results = run_ranks(count, backend, work, user);
    for (int i = 0; i < count; i++)
        if (results.status[i] != LEHR_OK)
            fail_msg("rank %d of %d: %s", i, count, results.message[i]);
    return results;
}
