#include "backend/cpu/team.h"

#include <omp.h>
#include <sched.h>
#include <time.h>

#include "base/integers.h"
#include "base/threads.h"

/* Most waits are for the last task of a round, and short. A long one must leave the core to whoever needs it. */
static void wait_a_little(int64_t tries) {
    enum { SPINS = 256, YIELDS = 4096, NAP_NANOSECONDS = 50000 };
    if (tries >= SPINS + YIELDS)
        (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    else if (tries >= SPINS)
        (void)sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static int count_shares(int threads) { return (int)lehr_min(threads, LEHR_MOST_SHARES); }

static void take_tasks(const lehr_team_work *work, int round, int thread, int threads, atomic_int *open) {
    lehr_task_counts *counts = &work->counts[round];
    const int64_t tasks = work->tasks(work->user, round);
    const int shares = (int)lehr_min(count_shares(threads), tasks), own = thread * shares / threads;
    int64_t mine = 0;
    for (int i = 0; i < shares; i++) {
        const int share = (own + i) % shares;
        const int64_t first = tasks * share / shares, end = tasks * (share + 1) / shares;
        _Atomic int64_t *taken = &counts->share[share].taken;
        for (int64_t task; (task = first + atomic_fetch_add_explicit(taken, 1, memory_order_relaxed)) < end; mine++)
            work->run(work->user, round, task, thread);
    }
    if (mine > 0 && atomic_fetch_add(&counts->done, mine) + mine == tasks) {
        work->turn(work->user, round + 1);
        atomic_store(open, round + 1);
    }
}

static void join_in(const lehr_team_work *work, int thread, int threads, atomic_int *open) {
    const lehr_float_mode callers = lehr_float_mode_enter();
    for (int round; (round = atomic_load(open)) < work->rounds;) {
        take_tasks(work, round, thread, threads, open);
        for (int64_t tries = 0; atomic_load(open) == round; tries++)
            wait_a_little(tries);
    }
    lehr_float_mode_leave(&callers);
}

void lehr_run_team(const lehr_team_work *work, int threads) {
    atomic_int open = 0;
    for (int round = 0; round < work->rounds; round++) {
        atomic_init(&work->counts[round].done, 0);
        for (int share = 0; share < count_shares(threads); share++)
            atomic_init(&work->counts[round].share[share].taken, 0);
    }
    work->turn(work->user, 0);
    if (threads == 1) {
        join_in(work, 0, 1, &open);
        return;
    }
#pragma omp parallel num_threads(threads)
    join_in(work, omp_get_thread_num(), threads, &open);
}
