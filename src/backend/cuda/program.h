/* A compiled step, and its plans: the launches that it takes at one set of sizes. */
#ifndef LEHR_BACKEND_CUDA_PROGRAM_H
#define LEHR_BACKEND_CUDA_PROGRAM_H

#include "backend/cuda/functions.h"
#include "kernel/kernel.h"

typedef struct lehr_gpu_program lehr_gpu_program;
typedef struct lehr_gpu_plan lehr_gpu_plan;
typedef struct lehr_gpu_launch lehr_gpu_launch;

/* A function with its arguments. Each is 8 bytes: first the settings that a plan chooses, then the buffers, and then
 * the symbols. */
typedef struct {
    lehr_gpu_function *function;
    int setting_count;
    int earlier_kernels;             /* whose work it does too */
    LEHR_LIST(int) buffers, symbols; /* ids and numbers */
    LEHR_LIST(lehr_size) indices;    /* all that it computes, to see whether they fit 32 bits */
    /* More arguments than a launch takes, as a concat of every parameter's norm has, are uploaded to a buffer. */
    bool has_table;
    int table;
} lehr_gpu_call;

/* Adds launches to a plan. It runs within lehr_protect. */
typedef struct {
    void (*plan)(lehr_gpu_plan *plan, const void *details);
    const void *details;
} lehr_gpu_planner;

/* A kernel of the schedule, which takes any number of launches. */
typedef struct {
    const char *name;
    LEHR_LIST(lehr_gpu_planner) planners;
    LEHR_LIST(int) buffers; /* all that it uses */
    double seconds;         /* in all runs so far, if they are timed */
} lehr_gpu_kernel;

/* One run of a plan. */
typedef struct {
    lehr_gpu_program *program;
    const lehr_gpu_plan *plan;
    const lehr_arguments *arguments;
} lehr_gpu_run;

struct lehr_gpu_launch {
    int kernel;
    const lehr_gpu_call *call;
    lehr_index_width width;
    int64_t blocks;
    int64_t *words;   /* the arguments; those for buffers are set in each run */
    void **addresses; /* of the words */

    /* Work that the host does has these instead of a call. */
    bool (*on_host)(const lehr_gpu_run *run, const void *details);
    const void *details;
};

struct lehr_gpu_plan {
    lehr_arena arena;
    lehr_gpu_program *program;
    bool is_valid;
    int64_t last_used;
    const int64_t *given; /* the step's symbols, for which it was made */
    size_t given_bytes;
    int64_t *symbols; /* those, and the counts of slots and of scratch that the plan sets */
    int kernel;       /* that is being planned */
    LEHR_LIST(lehr_gpu_launch) launches;
    int64_t *offsets; /* of the temporaries in the arena, by buffer */
    int64_t arena_bytes;
    int64_t host_bytes; /* of the host's workspace */
};

enum { LEHR_KEPT_PLANS = 16 };

struct lehr_gpu_program {
    lehr_program base;
    lehr_arena arena;
    lehr_gpu *gpu;
    const lehr_sizes *sizes;
    int symbol_count;
    LEHR_LIST(lehr_buffer) buffers;
    LEHR_LIST(lehr_gpu_kernel) kernels;
    int64_t transfer_bytes; /* at the start of the host's workspace */
    lehr_gpu_functions functions;
    lehr_gpu_plan plans[LEHR_KEPT_PLANS];
    int64_t plans_asked_for, runs;
    LEHR_LIST(CUevent) events; /* before each kernel and after the last, once a run has been timed */
};

#endif
