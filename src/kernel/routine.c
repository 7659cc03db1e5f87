#include "kernel/routine.h"

#include <omp.h>

#include "base/integers.h"
#include "base/machine.h"
#include "base/threads.h"

enum { LINE_BYTES = 64 };

static void run_tasks(const lehr_routine *routine, const lehr_routine_call *call, int64_t tasks, char *scratch) {
    const lehr_float_mode callers = lehr_float_mode_enter();
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < tasks; task++)
        routine->run(call, task, scratch);
    lehr_float_mode_leave(&callers);
}

bool lehr_run_routine(const lehr_routine *routine, const lehr_routine_call *call, lehr_error *error) {
    const int64_t tasks = routine->tasks(call);
    const int threads = (int)lehr_bound(tasks, 1, lehr_team_size());
    const int64_t bytes = routine->scratch_bytes ? lehr_round_up(routine->scratch_bytes(call), LINE_BYTES) : 0;
    lehr_arena arena = {.error = error};
    char *room = LEHR_NEW(&arena, char, threads *bytes + LINE_BYTES);
    if (!room)
        return false;
    char *scratch = room + -(uintptr_t)room % LINE_BYTES;
    if (tasks == 1) { /* outside any parallel region, as a routine on the host needs */
        const lehr_float_mode callers = lehr_float_mode_enter();
        routine->run(call, 0, scratch);
        lehr_float_mode_leave(&callers);
    } else {
#pragma omp parallel num_threads(threads)
        run_tasks(routine, call, tasks, scratch + omp_get_thread_num() * bytes);
    }
    lehr_arena_release(&arena);
    return true;
}
