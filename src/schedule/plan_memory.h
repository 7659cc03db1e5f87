/* Places a step's buffers in one arena, where those that are never alive together share memory. */
#ifndef LEHR_SCHEDULE_PLAN_MEMORY_H
#define LEHR_SCHEDULE_PLAN_MEMORY_H

#include "base/arena.h"

typedef struct {
    int first, last; /* the kernels that use it */
    int64_t bytes;
    int64_t offset; /* the result */
} lehr_lifetime;

/* The lifetimes are in the order of their first kernels. Returns the arena's size. Use it within lehr_protect. */
int64_t lehr_plan_memory(lehr_lifetime *lifetimes, int count, lehr_arena *scratch);

#endif
