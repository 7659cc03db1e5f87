#include "backend/cuda/launch.h"

#include <stdio.h>

#include "backend/cuda/execute.h"
#include "backend/cuda/memory.h"

bool lehr_can_capture(const lehr_gpu_launch *l) { return l->call && !l->call->has_table; }

/* Reports a launch that failed, or with LEHR_CUDA_SYNC one whose kernel does. */
static bool check_launch(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUresult result) {
    lehr_gpu *gpu = run->program->gpu;
    if (result == LEHR_CUDA_SUCCESS && !gpu->waits_after_each_launch)
        return true;
    const lehr_ids *kernels = &run->program->commands.at[l->command].kernels;
    char action[320];
    (void)snprintf(action, sizeof action, "run kernel %d (%.200s)%s", kernels->at[0],
                   run->program->kernels.at[kernels->at[0]].name,
                   kernels->count > 1 ? " or one in its launch, which LEHR_CUDA_MERGE=0 tells apart" : "");
    return lehr_gpu_check(gpu, result, action) && lehr_wait_for_gpu(gpu, action);
}

bool lehr_queue_kernel(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream) {
    lehr_gpu *gpu = run->program->gpu;
    const lehr_gpu_call *call = l->call;
    const lehr_gpu_function *f = call->function;
    for (int i = 0; i < call->buffers.count; i++)
        l->words[call->setting_count + i] = (intptr_t)lehr_address_of_buffer(run, call->buffers.at[i]);
    char *table = call->has_table ? lehr_address_of_buffer(run, call->table) : NULL;
    const int64_t words = call->setting_count + call->buffers.count + call->symbols.count;
    if (table && !lehr_gpu_memory.upload(&gpu->base, table, l->words, words * (int64_t)sizeof *l->words))
        return false;
    return check_launch(run, l,
                        gpu->driver.launch(f->variant[l->width].handle, (unsigned)l->blocks, 1, 1, (unsigned)f->threads,
                                           1, 1, (unsigned)f->shared_bytes, stream,
                                           table ? (void *[]){&table} : l->addresses, NULL));
}

bool lehr_queue_launch(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream) {
    if (!l->call)
        return l->on_host(run, l->details) && lehr_gpu_enter(run->program->gpu);
    if (l->product)
        return lehr_queue_library_product(run, l, stream) && check_launch(run, l, LEHR_CUDA_SUCCESS);
    return lehr_queue_kernel(run, l, stream);
}
