/* Deals a grid's blocks out to the host's threads. */
#include <fenv.h>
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

CUresult sim_run_launch(const sim_launch *launch, int threads) {
    /* The caller may flush subnormals, or round otherwise. New threads inherit what is set here. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);

    grid_run run = {.launch = launch,
                    .block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2],
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    /* What atomics return depends on the order of the blocks, which one thread keeps fixed. */
    int helpers_wanted = launch->kernel->has_global_atomics ? 0 : SIM_MIN(threads, MAX_THREADS) - 1;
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
