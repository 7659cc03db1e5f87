/* A routine: a kernel in plain C over strided arrays, for what is neither a loop nor a contraction. */
#ifndef LEHR_KERNEL_ROUTINE_H
#define LEHR_KERNEL_ROUTINE_H

#include "ir/type.h"

typedef struct {
    void *data; /* NULL for an unused result, and in every call but that of `run` */
    lehr_dtype dtype;
    int rank;
    int64_t size[LEHR_MAX_RANK], stride[LEHR_MAX_RANK]; /* in elements */
} lehr_routine_array;

typedef struct {
    const void *attributes;
    int operand_count, result_count;
    lehr_routine_array *operand, *result;
    int threads;   /* that will run the tasks; no result may depend on it */
    int64_t round; /* this and `shared` are set for `run` alone */
    void *shared;
} lehr_routine_call;

typedef struct lehr_routine {
    /* Tasks run in parallel, and cannot fail. */
    int64_t (*tasks)(const lehr_routine_call *call);
    void (*run)(const lehr_routine_call *call, int64_t task, void *scratch);
    /* The rest is optional. Each round runs all tasks again, once those of the round before are done. */
    int64_t (*rounds)(const lehr_routine_call *call);
    /* Scratch is a thread's own, and shared memory lasts through all rounds. Both are aligned to a cache line. */
    int64_t (*scratch_bytes)(const lehr_routine_call *call);
    int64_t (*shared_bytes)(const lehr_routine_call *call);
    double (*flops)(const lehr_routine_call *call);
    bool wants_dense; /* every array row-major */
    bool on_host;     /* has one task, which the calling thread runs outside any parallel region */
} lehr_routine;

typedef struct {
    int64_t rounds, tasks, scratch_bytes, shared_bytes; /* the bytes are whole cache lines */
} lehr_routine_needs;

lehr_routine_needs lehr_needs_of(const lehr_routine *routine, const lehr_routine_call *call);

/* Runs all tasks, for a backend that has no thread pool or scratch memory of its own. */
bool lehr_run_routine(const lehr_routine *routine, const lehr_routine_call *given, lehr_error *error);

#endif
