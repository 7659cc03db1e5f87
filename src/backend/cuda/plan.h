/* Works out a program's launches and its memory, for one set of sizes. */
#ifndef LEHR_BACKEND_CUDA_PLAN_H
#define LEHR_BACKEND_CUDA_PLAN_H

#include "backend/cuda/program.h"

/* Work is split into about this many blocks where possible. The number does not depend on the GPU, so that the grouping
 * of every sum depends only on the sizes. */
enum { LEHR_ENOUGH_BLOCKS = 256 };

/* A cached plan for these sizes, or a new one. NULL on failure. */
const lehr_gpu_plan *lehr_gpu_plan_for(lehr_gpu_program *p, const int64_t *symbols, int symbol_count);

/* What a kernel's `plan` uses. */

static inline int64_t lehr_planned(const lehr_gpu_plan *plan, lehr_size size) {
    return lehr_sizes_evaluate(plan->program->sizes, size, plan->symbols);
}

/* Does nothing if `symbol` is fixed, as a kernel's slots are if it has none. */
void lehr_set_symbol(lehr_gpu_plan *plan, lehr_size symbol, int64_t value);
lehr_gpu_launch lehr_make_launch(lehr_gpu_plan *plan, const lehr_gpu_call *call, int64_t blocks,
                                 const int64_t *settings);
/* Makes one, and adds it. With no blocks there is no launch. */
void lehr_add_launch(lehr_gpu_plan *plan, const lehr_gpu_call *call, int64_t blocks, const int64_t *settings);
void lehr_add_host_work(lehr_gpu_plan *plan, bool (*work)(const lehr_gpu_run *run, const void *details),
                        const void *details);

/* An upper bound on every intermediate value in computing x. Without `symbols` it uses typical values, which gives an
 * estimate for choices that are made before the sizes are known. */
double lehr_magnitude(const lehr_sizes *sizes, lehr_size x, const int64_t *symbols);

#endif
