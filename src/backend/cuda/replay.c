/* A graph holds its launches' arguments, so it serves one plan at one set of addresses. Capturing costs more than
 * launching, and addresses may never come again, so a run is captured only when it is met for the second time. The
 * host's work ends a graph, and the next starts after it. */
#include "backend/cuda/replay.h"

#include <string.h>

#include "backend/cuda/execute.h"
#include "backend/cuda/launch.h"

enum { FEWEST_LAUNCHES = 4 /* that are worth a graph */ };

/* The cache */

static void forget(const lehr_gpu *gpu, lehr_gpu_replay *r) {
    for (int i = 0; i < r->launch_count; i++)
        if (r->graphs[i])
            (void)gpu->driver.destroy_executable(r->graphs[i]);
    lehr_arena_release(&r->arena);
    *r = (lehr_gpu_replay){0};
}

void lehr_forget_replays(lehr_gpu_program *p) {
    for (int i = 0; i < LEHR_KEPT_REPLAYS; i++)
        forget(p->gpu, &p->replays[i]);
}

/* Writes all that the run's launches depend on into the program's `replay_key`, and returns its bytes. */
static size_t write_key(const lehr_gpu_run *run) {
    const lehr_gpu_program *p = run->program;
    intptr_t *word = p->replay_key;
    *word++ = run->plan->serial;
    *word++ = (intptr_t)p->gpu->workspace;
    *word++ = p->gpu->uses.cublas;
    LEHR_EACH (id, p->arguments)
        *word++ = (intptr_t)lehr_address_of_buffer(run, *id);
    return (size_t)(word - p->replay_key) * sizeof *word;
}

/* NULL if the run is new, which is then remembered in the place of the one that has been unused the longest. */
static lehr_gpu_replay *recall(const lehr_gpu_run *run) {
    lehr_gpu_program *p = run->program;
    const size_t bytes = write_key(run);
    lehr_gpu_replay *oldest = p->replays;
    for (lehr_gpu_replay *r = p->replays; r < p->replays + LEHR_KEPT_REPLAYS; r++) {
        if (r->key && memcmp(r->key, p->replay_key, bytes) == 0) {
            r->last_used = p->runs;
            return r;
        }
        oldest = r->last_used < oldest->last_used ? r : oldest;
    }
    forget(p->gpu, oldest);
    oldest->arena.error = run->arguments->error;
    oldest->graphs = LEHR_NEW(&oldest->arena, CUgraphExec, run->plan->launches.count);
    if (oldest->graphs) {
        oldest->key = lehr_arena_copy(&oldest->arena, p->replay_key, bytes);
        oldest->launch_count = run->plan->launches.count;
        oldest->last_used = p->runs;
    }
    return NULL;
}

/* Capturing and replaying */

static bool queue_launches(const lehr_gpu_run *run, int first, int end, CUstream stream) {
    for (int i = first; i < end; i++)
        if (!lehr_queue_launch(run, &run->plan->launches.at[i], stream))
            return false;
    return true;
}

/* The stream of the work may be PyTorch's default one, which cannot be captured, so another stands in for it. If the
 * driver makes no graph, the launches still work one by one. */
static bool capture(const lehr_gpu_run *run, int first, int end, CUgraphExec *executable) {
    lehr_gpu *gpu = run->program->gpu;
    const lehr_driver *driver = &gpu->driver;
    CUgraph graph = NULL;
    CUgraphExec made = NULL;
    bool is_queued = true;
    CUresult result = driver->begin_capture(gpu->ahead.stream, LEHR_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    if (result == LEHR_CUDA_SUCCESS) {
        is_queued = queue_launches(run, first, end, gpu->ahead.stream);
        result = driver->end_capture(gpu->ahead.stream, &graph);
    }
    if (is_queued && result == LEHR_CUDA_SUCCESS)
        result = driver->instantiate(&made, graph, 0);
    if (graph)
        (void)driver->destroy_graph(graph);
    *executable = result == LEHR_CUDA_SUCCESS ? made : NULL;
    if (is_queued && result != LEHR_CUDA_SUCCESS) {
        gpu->uses.graphs = false;
        lehr_log_warning(
            gpu->base.request.logger,
            "cuda: the driver made no CUDA graph of the step (%s), so its kernels are launched one by one; "
            "set LEHR_CUDA_GRAPHS=0 to do that with no warning",
            lehr_driver_error_text(driver, result));
    }
    return is_queued;
}

static bool is_settled(const lehr_gpu_run *run, int first, int end) {
    for (int i = first; i < end; i++)
        if (lehr_awaits_check(run, &run->plan->launches.at[i]))
            return false;
    return true;
}

static bool replay(const lehr_gpu_run *run, int first, int end, CUgraphExec *executable) {
    const lehr_gpu *gpu = run->program->gpu;
    const bool is_due =
        !*executable && gpu->uses.graphs && end - first >= FEWEST_LAUNCHES && is_settled(run, first, end);
    if (is_due && !capture(run, first, end, executable))
        return false;
    return *executable ? lehr_gpu_check(gpu, gpu->driver.launch_graph(*executable, gpu->work.stream), "run a step")
                       : queue_launches(run, first, end, gpu->work.stream);
}

bool lehr_queue_or_replay(const lehr_gpu_run *run) {
    const lehr_gpu *gpu = run->program->gpu;
    const lehr_gpu_launch *launches = run->plan->launches.at;
    const int count = run->plan->launches.count;
    const lehr_gpu_replay *known = gpu->uses.graphs && count >= FEWEST_LAUNCHES ? recall(run) : NULL;
    if (!known)
        return run->arguments->error->status == LEHR_OK && queue_launches(run, 0, count, gpu->work.stream);
    for (int first = 0, end; first < count; first = end) {
        end = first + 1;
        while (end < count && lehr_can_capture(&launches[first]) && lehr_can_capture(&launches[end]))
            end++;
        if (!replay(run, first, end, &known->graphs[first]))
            return false;
    }
    return true;
}
