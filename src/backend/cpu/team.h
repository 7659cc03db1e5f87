/* Shares rounds of tasks among the threads of a parallel region.
 *
 * There is no barrier: a round ends when its tasks are done, not when every thread has arrived. So a thread that the
 * system has set aside holds up nobody unless it holds a task, and a series of small rounds stays on one thread. */
#ifndef LEHR_BACKEND_CPU_TEAM_H
#define LEHR_BACKEND_CPU_TEAM_H

#include <stdatomic.h>
#include <stdint.h>

enum { LEHR_MOST_SHARES = 8 };

/* A round's tasks are cut into consecutive shares. A thread starts on its own, and then helps with the others. So it
 * mostly meets the rows that it had in the round before, which are still in its own caches. */
typedef struct {
    struct {
        _Atomic int64_t taken;
        char rest_of_line[64 - sizeof(int64_t)];
    } share[LEHR_MOST_SHARES];
    _Atomic int64_t done;
} lehr_task_counts;

typedef struct {
    int rounds;
    lehr_task_counts *counts;
    int64_t (*tasks)(void *user, int round); /* one at least */
    void (*run)(void *user, int round, int64_t task, int thread);
    /* Called while no task runs: before each round, and with `rounds` after the last. */
    void (*turn)(void *user, int round);
    void *user;
} lehr_team_work;

/* With one thread it opens no parallel region. */
void lehr_run_team(const lehr_team_work *work, int threads);

#endif
