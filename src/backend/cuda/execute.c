#include "backend/cuda/execute.h"

#include <omp.h>
#include <stdio.h>

#include "backend/cuda/data_link.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/plan.h"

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

static bool launch(const lehr_gpu_run *run, const lehr_gpu_launch *l) {
    lehr_gpu *gpu = run->program->gpu;
    const lehr_gpu_call *call = l->call;
    const lehr_gpu_function *f = call->function;
    for (int i = 0; i < call->buffers.count; i++)
        l->words[call->setting_count + i] = (intptr_t)lehr_address_of_buffer(run, call->buffers.at[i]);
    char *table = call->has_table ? lehr_address_of_buffer(run, call->table) : NULL;
    const int64_t words = call->setting_count + call->buffers.count + call->symbols.count;
    if (table && !lehr_gpu_memory.upload(&gpu->base, table, l->words, words * (int64_t)sizeof *l->words))
        return false;
    const CUresult result = gpu->driver.launch(f->variant[l->width].handle, (unsigned)l->blocks, 1, 1,
                                               (unsigned)f->threads, 1, 1, (unsigned)f->shared_bytes, gpu->work.stream,
                                               table ? (void *[]){&table} : l->addresses, NULL);
    if (result == LEHR_CUDA_SUCCESS && !gpu->waits_after_each_launch)
        return true;
    char action[256];
    (void)snprintf(action, sizeof action, "run kernel %d (%.200s)", l->kernel,
                   run->program->kernels.at[l->kernel].name);
    return lehr_gpu_check(gpu, result, action) && lehr_wait_for_gpu(gpu, action);
}

/* Timing */

static bool make_events(lehr_gpu_program *p) {
    const lehr_gpu *gpu = p->gpu;
    while (p->events.count <= p->kernels.count) {
        if (!LEHR_PUSH(&p->arena, p->events, NULL))
            return false;
        if (!lehr_gpu_check(gpu, gpu->driver.create_event(&p->events.at[p->events.count - 1], 0), "make an event")) {
            p->events.count--;
            return false;
        }
    }
    return true;
}

/* Records the events from `*next` up to the one before the kernel. */
static bool mark_time(const lehr_gpu_program *p, int *next, int kernel) {
    const lehr_gpu *gpu = p->gpu;
    for (; *next <= kernel; ++*next)
        if (!lehr_gpu_check(gpu, gpu->driver.record_event(p->events.at[*next], gpu->work.stream), "time a kernel"))
            return false;
    return true;
}

/* Kernels that share a launch, which is listed under the last of them, share its time evenly. The GPU has its own
 * clock, so a trace shows the kernels as starting when the first was queued. */
static bool read_times(const lehr_gpu_run *run, double start) {
    lehr_gpu_program *p = run->program;
    lehr_gpu *gpu = p->gpu;
    if (!lehr_wait_for_gpu(gpu, "run a step"))
        return false;
    int first = 0;
    LEHR_EACH (l, run->plan->launches) {
        const int end = l->kernel + 1;
        float milliseconds = 0;
        if (first < end &&
            !lehr_gpu_check(gpu, gpu->driver.elapsed_time(&milliseconds, p->events.at[first], p->events.at[end]),
                            "time a kernel"))
            return false;
        for (const int count = end - first; first < end; first++) {
            lehr_gpu_kernel *k = &p->kernels.at[first];
            const double seconds = milliseconds / 1e3 / count;
            k->seconds += seconds;
            lehr_add_span(run->arguments->trace, k->name, start, start + seconds);
            start += seconds;
            if (run->arguments->seconds)
                run->arguments->seconds[first] = k->seconds;
        }
    }
    return true;
}

static bool queue_launches(const lehr_gpu_run *run, bool is_timed) {
    lehr_gpu_program *p = run->program;
    const double start = is_timed ? omp_get_wtime() : 0;
    int marked = 0;
    LEHR_EACH (l, run->plan->launches)
        if ((is_timed && !mark_time(p, &marked, l->kernel)) ||
            !(l->call ? launch(run, l) : l->on_host(run, l->details) && lehr_gpu_enter(p->gpu)))
            return false;
    return !is_timed || (mark_time(p, &marked, p->kernels.count) && read_times(run, start));
}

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
           (!is_timed || make_events(p)) && queue_launches(&(lehr_gpu_run){p, plan, arguments}, is_timed);
}

bool lehr_gpu_execute(lehr_program *program, const lehr_arguments *arguments) {
    lehr_gpu_program *p = (lehr_gpu_program *)program;
    const bool is_queued = queue_run(p, arguments);
    return lehr_end_gpu_run(p->gpu) && is_queued;
}
