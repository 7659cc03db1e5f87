/* Deals a grid's blocks out to the host's threads. */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "machine/block.h"

enum { MAX_THREADS = 64 };
static const double seconds_worth_a_thread = 500e-6;

typedef struct {
    const sim_launch *launch;
    uint64_t block_count;
    atomic_uint_fast64_t next_block;
    pthread_mutex_t lock; /* of the rest */
    uint64_t failed_block;
    CUresult result;
    char message[SIM_MESSAGE_SIZE];
} grid_run;

/* Returns false once no block is left. After a fault, the blocks before it still end, so the first fault is found. */
static bool run_next_block(grid_run *run, sim_block *block) {
    const uint64_t index = atomic_fetch_add(&run->next_block, 1);
    if (index >= run->block_count)
        return false;
    const CUresult result = sim_run_block(block, index);
    if (result) {
        atomic_store(&run->next_block, run->block_count);
        pthread_mutex_lock(&run->lock);
        if (!run->result || index < run->failed_block) {
            run->result = result;
            run->failed_block = index;
            memcpy(run->message, block->message, sizeof run->message);
        }
        pthread_mutex_unlock(&run->lock);
    }
    return !result;
}

static void *help(void *argument) {
    grid_run *run = argument;
    sim_block *block = sim_new_block(run->launch);
    while (run_next_block(run, block)) {
    }
    sim_free_block(block);
    return NULL;
}

/* A small grid runs whole, since its results may be the indices of a later kernel. */
static CUresult run_sample(const sim_launch *launch) {
    enum { SMALL_GRID = 32 };
    const double golden_section = 0.6180339887498949;
    const uint64_t count = sim_block_count(launch);
    const bool is_whole = count <= SMALL_GRID && launch->sample > 0;
    sim_traffic *t = launch->traffic;
    sim_block *block = sim_new_block(launch);
    CUresult result = CUDA_SUCCESS;
    uint64_t done = 0;
    for (; !result && done < count && (is_whole || t->sectors < launch->sample); done++) {
        const double share = fmod((double)(done + 1) * golden_section, 1);
        result = sim_run_block(block, is_whole ? done : (uint64_t)(share * (double)count));
    }
    const double scale = (double)count / (double)SIM_MAX(done, 1);
    *t = (sim_traffic){t->shared_accesses * scale, t->conflicts * scale, t->sectors * scale, t->whole_sectors * scale,
                       t->used_bytes * scale};
    if (result)
        sim_report(result, "%s", block->message);
    sim_free_block(block);
    return result;
}

CUresult sim_run_launch(const sim_launch *launch, int threads) {
    if (launch->sample != SIM_NO_SAMPLE)
        return run_sample(launch);

    /* The caller may flush subnormals, or round otherwise. New threads inherit what is set here. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);

    grid_run run = {.launch = launch, .block_count = sim_block_count(launch), .lock = PTHREAD_MUTEX_INITIALIZER};
    /* What atomics return depends on the order of the blocks, which one thread keeps fixed. Traffic is counted by one
     * too. */
    int helpers_wanted = launch->kernel->has_global_atomics || launch->traffic ? 0 : SIM_MIN(threads, MAX_THREADS) - 1;
    pthread_t helpers[MAX_THREADS];
    int helper_count = 0;
    sim_block *block = sim_new_block(launch);
    sim_start_history(&block->history, launch);
    const double start = sim_seconds();
    while (run_next_block(&run, block)) {
        if (helpers_wanted > 0 && !block->history.cells && sim_seconds() - start > seconds_worth_a_thread)
            for (; helpers_wanted > 0 && atomic_load(&run.next_block) + 1 < run.block_count; helpers_wanted--)
                helper_count += pthread_create(&helpers[helper_count], NULL, help, &run) == 0;
    }
    sim_end_history(&block->history);
    sim_free_block(block);
    for (int i = 0; i < helper_count; i++)
        pthread_join(helpers[i], NULL);

    (void)fesetenv(&callers);
    return run.result ? sim_report(run.result, "%s", run.message) : CUDA_SUCCESS;
}
