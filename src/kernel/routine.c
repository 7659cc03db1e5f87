#include "kernel/routine.h"

#include <omp.h>

#include "base/integers.h"
#include "base/machine.h"
#include "base/threads.h"

enum { LINE_BYTES = 64 };

lehr_routine_needs lehr_needs_of(const lehr_routine *routine, const lehr_routine_call *call) {
    return (lehr_routine_needs){routine->rounds ? routine->rounds(call) : 1, routine->tasks(call),
                                routine->scratch_bytes ? lehr_round_up(routine->scratch_bytes(call), LINE_BYTES) : 0,
                                routine->shared_bytes ? lehr_round_up(routine->shared_bytes(call), LINE_BYTES) : 0};
}

static void run_rounds(const lehr_routine *routine, lehr_routine_call call, const lehr_routine_needs *needs,
                       char *scratch) {
    const lehr_float_mode callers = lehr_float_mode_enter();
    for (call.round = 0; call.round < needs->rounds; call.round++) {
        if (needs->tasks == 1) { /* it has no parallel region of its own */
            routine->run(&call, 0, scratch);
            continue;
        }
#pragma omp for schedule(dynamic)
        for (int64_t task = 0; task < needs->tasks; task++)
            routine->run(&call, task, scratch);
    }
    lehr_float_mode_leave(&callers);
}

bool lehr_run_routine(const lehr_routine *routine, const lehr_routine_call *given, lehr_error *error) {
    lehr_routine_call call = *given;
    call.threads = lehr_team_size();
    const lehr_routine_needs needs = lehr_needs_of(routine, &call);
    const int threads = (int)lehr_bound(needs.tasks, 1, call.threads);
    lehr_arena arena = {.error = error};
    char *room = LEHR_NEW(&arena, char, LINE_BYTES + needs.shared_bytes + threads * needs.scratch_bytes);
    if (!room)
        return false;
    call.shared = room + -(uintptr_t)room % LINE_BYTES;
    char *scratch = (char *)call.shared + needs.shared_bytes;
    if (needs.tasks == 1) { /* outside any parallel region, as a routine on the host needs */
        run_rounds(routine, call, &needs, scratch);
    } else {
#pragma omp parallel num_threads(threads)
        run_rounds(routine, call, &needs, scratch + omp_get_thread_num() * needs.scratch_bytes);
    }
    lehr_arena_release(&arena);
    return true;
}
