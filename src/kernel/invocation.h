/* Binds an invocation's symbolic sizes to numbers, which gives a routine's call. Use it within lehr_protect. */
#ifndef LEHR_KERNEL_INVOCATION_H
#define LEHR_KERNEL_INVOCATION_H

#include "kernel/kernel.h"
#include "kernel/routine.h"

/* The call for one set of sizes. Its data pointers are still NULL. */
lehr_routine_call lehr_call_of(const lehr_invocation *invocation, const void *attributes, const lehr_sizes *sizes,
                               const int64_t *symbols, lehr_arena *arena);

#endif
