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
int64_t lehr_plan_memory(lehr_lifetime *lifetimes, int count, int64_t alignment, lehr_arena *scratch);

/* Gathers lifetimes, while a backend goes through its kernels in order. */
typedef struct {
    lehr_arena *scratch;
    LEHR_LIST(lehr_lifetime) lifetimes;
    LEHR_LIST(int64_t *) offsets; /* where each one's offset goes */
    int *lifetime_of;             /* by key; counted from 1 */
} lehr_memory_needs;

/* Each block has a key, which is below `keys`. */
lehr_memory_needs lehr_start_needs(int keys, lehr_arena *scratch);
/* The kernels from `first` to `last` use the block. */
void lehr_need_block(lehr_memory_needs *m, int key, int first, int last, int64_t bytes, int64_t *offset);
/* Sets the offsets, and returns the arena's size. */
int64_t lehr_place_blocks(lehr_memory_needs *m, int64_t alignment);

#endif
