#include "backend/cuda/execute.h"

#include <omp.h>

#include "backend/cuda/data_link.h"
#include "backend/cuda/launch.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/replay.h"

char *lehr_address_of_buffer(const lehr_gpu_run *run, int id) {
    const lehr_buffer *b = &run->program->buffers.at[id];
    return b->kind == LEHR_BUFFER_INPUT    ? run->arguments->inputs[b->slot]
           : b->kind == LEHR_BUFFER_OUTPUT ? run->arguments->outputs[b->slot]
                                           : run->program->gpu->workspace + run->plan->offsets[id];
}

bool lehr_build_for_plan(lehr_gpu_program *p, const lehr_gpu_plan *plan, lehr_description *description) {
    bool is_complete = true;
    LEHR_EACH (l, plan->launches)
        if (l->call && !l->call->function->variant[l->width].is_built) {
            l->call->function->variant[l->width].is_wanted = true;
            is_complete = false;
        }
    return is_complete || lehr_build_functions(&p->functions, description);
}

/* Timing */

static bool make_events(lehr_gpu_program *p) {
    const lehr_gpu *gpu = p->gpu;
    while (p->events.count <= p->commands.count) {
        if (!LEHR_PUSH(&p->arena, p->events, NULL))
            return false;
        if (!lehr_gpu_check(gpu, gpu->driver.create_event(&p->events.at[p->events.count - 1], 0), "make an event")) {
            p->events.count--;
            return false;
        }
    }
    return true;
}

/* Records the events from `*next` up to the one before the command. */
static bool mark_time(const lehr_gpu_program *p, int *next, int command) {
    const lehr_gpu *gpu = p->gpu;
    for (; *next <= command; ++*next)
        if (!lehr_gpu_check(gpu, gpu->driver.record_event(p->events.at[*next], gpu->work.stream), "time a kernel"))
            return false;
    return true;
}

/* Kernels that share a launch share its time evenly. The GPU has its own clock, so a trace shows the kernels as
 * starting when the first was queued. */
static bool read_times(const lehr_gpu_run *run, double start) {
    lehr_gpu_program *p = run->program;
    lehr_gpu *gpu = p->gpu;
    if (!lehr_wait_for_gpu(gpu, "run a step"))
        return false;
    for (int i = 0; i < p->commands.count; i++) {
        const lehr_ids *kernels = &p->commands.at[i].kernels;
        float milliseconds = 0;
        if (!lehr_gpu_check(gpu, gpu->driver.elapsed_time(&milliseconds, p->events.at[i], p->events.at[i + 1]),
                            "time a kernel"))
            return false;
        LEHR_EACH (id, *kernels) {
            lehr_gpu_kernel *k = &p->kernels.at[*id];
            const double seconds = milliseconds / 1e3 / kernels->count;
            k->seconds += seconds;
            lehr_add_span(run->arguments->trace, k->name, start, start + seconds);
            start += seconds;
            if (run->arguments->seconds)
                run->arguments->seconds[*id] = k->seconds;
        }
    }
    return true;
}

static bool queue_and_time(const lehr_gpu_run *run) {
    lehr_gpu_program *p = run->program;
    if (!make_events(p))
        return false;
    const double start = omp_get_wtime();
    int marked = 0;
    LEHR_EACH (l, run->plan->launches)
        if (!mark_time(p, &marked, l->command) || !lehr_queue_launch(run, l, p->gpu->work.stream))
            return false;
    return mark_time(p, &marked, p->commands.count) && read_times(run, start);
}

/* Running */

int64_t lehr_gpu_workspace_bytes(lehr_program *program, const lehr_arguments *arguments) {
    const lehr_gpu_plan *plan =
        lehr_gpu_plan_for((lehr_gpu_program *)program, arguments->symbols, arguments->symbol_count);
    return plan ? plan->arena_bytes : 0;
}

static bool queue_run(lehr_gpu_program *p, const lehr_arguments *arguments) {
    const lehr_gpu_plan *plan = lehr_gpu_plan_for(p, arguments->symbols, arguments->symbol_count);
    const bool is_logged = lehr_logs(p->gpu->base.request.logger, LEHR_LOG_PROFILE) && p->runs > 0;
    const bool is_timed = is_logged || arguments->seconds || lehr_is_tracing(arguments->trace);
    p->runs++;
    const bool has_transfers = p->transfer_bytes > 0 && arguments->link;
    return plan && lehr_gpu_enter(p->gpu) && (!has_transfers || lehr_connect_gpus(&p->gpu->base, arguments->link)) &&
           lehr_reserve_workspace(p->gpu, plan->arena_bytes) && lehr_build_for_plan(p, plan, NULL) &&
           (plan->host_bytes == 0 ||
            lehr_memory_reserve(arguments->workspace, plan->host_bytes, 0, arguments->error)) &&
           (is_timed ? queue_and_time : lehr_queue_or_replay)(&(lehr_gpu_run){p, plan, arguments});
}

bool lehr_gpu_execute(lehr_program *program, const lehr_arguments *arguments) {
    lehr_gpu_program *p = (lehr_gpu_program *)program;
    const bool is_queued = queue_run(p, arguments);
    return lehr_end_gpu_run(p->gpu) && is_queued;
}
