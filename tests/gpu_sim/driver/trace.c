#include "driver/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "driver/counters.h"

static FILE *file;

CUresult sim_start_trace(const char *path) {
    if (file)
        (void)fclose(file);
    const bool is_wanted = path && *path;
    file = is_wanted ? fopen(path, "ae") : NULL;
    if (is_wanted && !file)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "GPU_SIM_TRACE is `%s`, which cannot be written: %s", path,
                          strerror(errno));
    return CUDA_SUCCESS;
}

bool sim_is_tracing(void) { return file != NULL; }

void sim_trace_kernel(const sim_launch *launch) {
    const sim_traffic *t = launch->traffic;
    if (file)
        (void)fprintf(file,
                      "{\"kernel\": \"%s\", \"blocks\": %" PRIu64 ", \"shared_accesses\": %.0f, \"conflicts\": %.0f, "
                      "\"sectors\": %.0f, \"whole_sectors\": %.0f, \"used_bytes\": %.0f}\n",
                      launch->kernel->name, sim_block_count(launch), t->shared_accesses, t->conflicts, t->sectors,
                      t->whole_sectors, t->used_bytes);
}

void sim_trace_wait(void) {
    const gpu_sim_counters *n = &gpu_sim_counts;
    if (!file)
        return;
    (void)fprintf(file,
                  "{\"waits\": %" PRId64 ", \"allocations\": %" PRId64 ", \"frees\": %" PRId64
                  ", \"launches\": %" PRId64 ", \"graphs\": %" PRId64 ", \"replays\": %" PRId64 "}\n",
                  n->waits, n->allocations, n->frees, n->launches, n->graphs, n->replays);
    (void)fflush(file);
}
