/* What the parts of the planner share. Use it within lehr_protect. */
#ifndef LEHR_BACKEND_CPU_PLAN_H
#define LEHR_BACKEND_CPU_PLAN_H

#include "backend/cpu/program.h"

static inline int64_t lehr_planned_size(const lehr_cpu_program *p, lehr_size size) {
    return lehr_sizes_evaluate(p->sizes, size, p->plan.symbols);
}

/* The members of the chain that starts at a kernel, if it is in use; else that kernel alone. */
lehr_range lehr_kernels_with(const lehr_cpu_program *p, int first);
/* The launches must be planned. */
void lehr_place_buffers(lehr_cpu_program *p);

#endif
