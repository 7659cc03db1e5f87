/* A rank that has waited long pings the others, and their watchdogs reply with what they are doing. So a rank that is
 * itself waiting is not blamed, and one that is compiling or reading is told apart from one that is stopped. */
#include "dist/launcher/watchdog.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/threads.h"
#include "runtime/context.h"

#define TICK_SECONDS 0.1
/* The most that one tick counts for, so that time in which the whole job was suspended is not a stall. */
#define LONGEST_TICK_SECONDS 0.5
/* A stall is reported after this many times the longest stretch of work so far, but not before the minimum below. */
#define PATIENCE_IN_STRETCHES 10
#define SHORTEST_PATIENCE_SECONDS 20.0
/* For a rank that has declared slow work, and for ranks that all wait, as they do throughout a step on GPUs. */
#define LONG_PATIENCE_SECONDS 600.0
#define PINGS_PER_PATIENCE 4

typedef struct {
    char name[HOST_NAME_MAX + 1];
} host;

typedef struct {
    lehr_ping ping;
    double heard_at;
} peer;

struct lehr_watchdog {
    lehr_mpi_world world;
    lehr_watchdog_options options;
    lehr_activity *activity;
    host *hosts; /* by rank, like the peers */
    peer *peers;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_stopping;

    /* Times are on the watchdog's own clock. */
    double now, advanced_at, asked_at;
    unsigned advances;
    double stretch, longest_stretch; /* of the rank's own work between two advances */
    double reported_after;           /* how long the stall had lasted when it was last reported */
};

static double idle_seconds(const lehr_watchdog *w) { return w->now - w->advanced_at; }

static void read_activity(lehr_watchdog *w, double seconds) {
    const unsigned advances = w->activity->advances;
    w->now += seconds;
    if (advances == w->advances) {
        w->stretch += w->activity->wait != LEHR_WAITS_FOR_RANKS && !w->activity->slow_work ? seconds : 0;
        return;
    }
    w->advances = advances;
    w->advanced_at = w->now;
    w->longest_stretch = fmax(w->longest_stretch, w->stretch);
    w->stretch = w->reported_after = 0;
}

/* Pings */

static void send_ping(const lehr_watchdog *w, int rank, bool asks) {
    const char *slow_work = w->activity->slow_work;
    lehr_ping ping = {idle_seconds(w), asks, .waits = w->activity->wait != LEHR_WAITS_FOR_NOTHING};
    (void)snprintf(ping.slow_work, sizeof ping.slow_work, "%s", slow_work ? slow_work : "");
    w->world.mpi->send_ping(rank, &ping);
}

static void answer_pings(lehr_watchdog *w) {
    lehr_ping ping;
    for (int rank; w->world.mpi->receive_ping(&rank, &ping);) {
        w->peers[rank] = (peer){ping, w->now};
        if (ping.asks)
            send_ping(w, rank, false);
    }
}

static void ping_all(lehr_watchdog *w) {
    w->asked_at = w->now;
    for (int rank = 0; rank < w->world.rank_count; rank++)
        if (rank != w->world.rank)
            send_ping(w, rank, true);
}

/* Diagnosis */

/* In order of how likely the rank is to be the cause. */
typedef enum { WAITS, ADVANCES, IS_BUSY, IS_STUCK, IS_SILENT } finding;

static finding finding_on(const lehr_watchdog *w, int rank, double patience) {
    const peer *p = &w->peers[rank];
    if (rank == w->world.rank)
        return WAITS;
    if (w->now - fmax(p->heard_at, w->advanced_at) >= patience)
        return IS_SILENT;
    if (p->heard_at < w->advanced_at || p->ping.idle_seconds < patience)
        return ADVANCES;
    return p->ping.waits ? WAITS : *p->ping.slow_work ? IS_BUSY : IS_STUCK;
}

typedef struct {
    finding finding;
    int rank, count; /* the first rank of which it holds, and how many there are */
    bool is_ours_to_report;
} diagnosis;

/* The lowest rank that waits reports the stall. */
static diagnosis diagnose(const lehr_watchdog *w, double patience) {
    diagnosis v = {.is_ours_to_report = idle_seconds(w) >= patience};
    for (int rank = 0; rank < w->world.rank_count; rank++) {
        const finding f = finding_on(w, rank, patience);
        if (f > v.finding)
            v = (diagnosis){f, rank, 0, v.is_ours_to_report};
        v.count += f == v.finding;
        if (rank < w->world.rank && f != IS_SILENT && w->peers[rank].ping.waits)
            v.is_ours_to_report = false;
    }
    v.is_ours_to_report &= v.finding != ADVANCES;
    return v;
}

static void report_stall(const lehr_watchdog *w, diagnosis v, void (*print)(const char *message), const char *advice) {
    char others[64] = "", message[LEHR_MESSAGE_BYTES];
    if (v.count > 1)
        (void)snprintf(others, sizeof others, ", and for %d more like it", v.count - 1);
    const char *state = v.finding == IS_SILENT  ? "not answering, so it is stopped or cut off"
                        : v.finding == IS_STUCK ? "still in one step or callback"
                                                : w->peers[v.rank].ping.slow_work;
    if (v.finding == WAITS)
        (void)snprintf(message, sizeof message, "all ranks have waited %.0f s for their devices or for each other; %s",
                       idle_seconds(w), advice);
    else
        (void)snprintf(message, sizeof message, "the job has waited %.0f s for rank %d on %s, which is %s%s; %s",
                       idle_seconds(w), v.rank, w->hosts[v.rank].name, state, others, advice);
    print(message);
}

static void look_for_stall(lehr_watchdog *w) {
    const double timeout = w->options.timeout > 0 ? w->options.timeout : INFINITY;
    const double patience = fmax(SHORTEST_PATIENCE_SECONDS, PATIENCE_IN_STRETCHES * w->longest_stretch);
    if (w->now - fmax(w->asked_at, w->advanced_at) >= fmin(patience, timeout) / PINGS_PER_PATIENCE)
        ping_all(w);

    diagnosis v = diagnose(w, timeout);
    if (v.is_ours_to_report && v.finding != IS_BUSY)
        report_stall(w, v, w->options.fail, "check that rank, or raise stall_timeout");

    v = diagnose(w, patience);
    const bool is_suspect = v.finding >= IS_STUCK;
    if (!v.is_ours_to_report || idle_seconds(w) < fmax(is_suspect ? 0 : LONG_PATIENCE_SECONDS, 4 * w->reported_after))
        return;
    w->reported_after = idle_seconds(w);
    report_stall(w, v, w->options.warn,
                 v.finding == IS_BUSY ? "it goes on waiting"
                 : isinf(timeout)     ? "set stall_timeout to end a job that stalls"
                                      : "it ends at stall_timeout");
}

/* The thread */

/* False once the watchdog is to stop. */
static bool sleep_one_tick(lehr_watchdog *w) {
    const double until = lehr_seconds() + TICK_SECONDS;
    const struct timespec deadline = {(time_t)until, (long)(fmod(until, 1) * 1e9)};
    pthread_mutex_lock(&w->lock);
    if (!w->is_stopping)
        (void)pthread_cond_clockwait(&w->wake, &w->lock, CLOCK_MONOTONIC, &deadline);
    const bool goes_on = !w->is_stopping;
    pthread_mutex_unlock(&w->lock);
    return goes_on;
}

static void *watch(void *watchdog) {
    lehr_watchdog *w = watchdog;
    for (double before = lehr_seconds(); sleep_one_tick(w);) {
        const double after = lehr_seconds();
        read_activity(w, fmin(after - before, LONGEST_TICK_SECONDS));
        before = after;
        answer_pings(w);
        if (w->activity->wait != LEHR_WAITS_FOR_NOTHING)
            look_for_stall(w);
    }
    return NULL;
}

static bool gather_hosts(lehr_context *context, host *hosts) {
    host own = {0};
    (void)gethostname(own.name, sizeof own.name - 1);
    const lehr_status status = lehr_gather_bytes(context, &own, hosts, sizeof own);
    return status == LEHR_OK || lehr_fail(context, status, "%s", lehr_error_message(context));
}

lehr_watchdog *lehr_start_watchdog(lehr_context *context, const lehr_mpi_world *world,
                                   const lehr_watchdog_options *options) {
    lehr_watchdog *w = LEHR_NEW(&context->arena, lehr_watchdog, 1);
    host *hosts = LEHR_NEW(&context->arena, host, world->rank_count);
    peer *peers = LEHR_NEW(&context->arena, peer, world->rank_count);
    if (lehr_failed(context) || !gather_hosts(context, hosts))
        return NULL;
    *w = (lehr_watchdog){*world,
                         *options,
                         &context->link.activity,
                         hosts,
                         peers,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .wake = PTHREAD_COND_INITIALIZER};
    const int failure = lehr_start_thread(&w->thread, watch, w);
    if (failure)
        lehr_fail(context, LEHR_ERROR_MEMORY, "cannot start a thread: %s; use fewer ranks", strerror(failure));
    return failure ? NULL : w;
}

void lehr_stop_watchdog(lehr_watchdog *w) {
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    w->is_stopping = true;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    (void)pthread_join(w->thread, NULL);
}
