/* A compiled step, and its plans: the launches that it takes at one set of sizes. */
#ifndef LEHR_BACKEND_CUDA_PROGRAM_H
#define LEHR_BACKEND_CUDA_PROGRAM_H

#include "backend/cuda/functions.h"
#include "kernel/kernel.h"

typedef struct lehr_gpu_program lehr_gpu_program;
typedef struct lehr_gpu_plan lehr_gpu_plan;
typedef struct lehr_gpu_launch lehr_gpu_launch;
typedef struct lehr_library_product lehr_library_product;

/* Of buffers or of kernels. */
typedef LEHR_LIST(int) lehr_ids;

/* The most arguments of 8 bytes that a launch takes. */
enum { LEHR_MOST_WORDS = 4096 / sizeof(int64_t) };

/* A function with its arguments. Each is 8 bytes: first the settings that a plan chooses, then the buffers, and then
 * the symbols. */
typedef struct {
    lehr_gpu_function *function;
    int setting_count;
    int struct_words;                /* if not 0, the arguments are the start of one struct of that size */
    LEHR_LIST(int) buffers, symbols; /* ids and numbers */
    LEHR_LIST(lehr_size) indices;    /* all that it computes, to see whether they fit 32 bits */
    /* If there are more arguments than a launch takes, as for a concat of all parameters' norms, they go in a
     * buffer. */
    bool has_table;
    int table;
} lehr_gpu_call;

/* A piece of the program that a plan turns into any number of launches. A kernel of the schedule may take several
 * commands, and loops may share one. */
typedef struct {
    void (*plan)(lehr_gpu_plan *plan, const void *details); /* runs within lehr_protect */
    const void *details;
    lehr_ids kernels; /* whose work it does */
    lehr_ids buffers; /* all that it uses */
} lehr_gpu_command;

/* A kernel of the schedule. */
typedef struct {
    const char *name;
    double seconds; /* in all runs so far, if they are timed */
} lehr_gpu_kernel;

/* One run of a plan. */
typedef struct {
    lehr_gpu_program *program;
    const lehr_gpu_plan *plan;
    const lehr_arguments *arguments;
} lehr_gpu_run;

struct lehr_gpu_launch {
    int command;
    const lehr_gpu_call *call;
    lehr_index_width width;
    int64_t blocks;
    int64_t *words;                /* the arguments; those for buffers are set in each run */
    void **addresses;              /* of the words */
    lehr_library_product *product; /* if set, cuBLASLt does the call's work in its place */

    /* Work that the host does has these instead of a call. */
    bool (*on_host)(const lehr_gpu_run *run, const void *details);
    const void *details;
};

struct lehr_gpu_plan {
    lehr_arena arena;
    lehr_gpu_program *program;
    bool is_valid;
    int64_t serial, last_used; /* `serial` is unique among plans */
    const int64_t *given;      /* the step's symbols, for which it was made */
    size_t given_bytes;
    int64_t *symbols; /* those, and the counts of slots and of scratch that the plan sets */
    int command;      /* that is being planned */
    LEHR_LIST(lehr_gpu_launch) launches;
    int64_t *offsets; /* of the temporaries in the arena, by buffer */
    int64_t arena_bytes;
    int64_t host_bytes; /* of the host's workspace */
};

/* A run that may be repeated as CUDA graphs. See replay.c. */
typedef struct {
    lehr_arena arena;
    const intptr_t *key; /* NULL if the place is free */
    int64_t last_used;
    CUgraphExec *graphs; /* by the launch that each starts with */
    int launch_count;
} lehr_gpu_replay;

enum { LEHR_KEPT_PLANS = 16, LEHR_KEPT_REPLAYS = 32, LEHR_FIXED_WORDS_OF_KEY = 3 };

struct lehr_gpu_program {
    lehr_program base;
    lehr_arena arena;
    lehr_gpu *gpu;
    const lehr_sizes *sizes;
    int symbol_count;
    LEHR_LIST(lehr_buffer) buffers;
    lehr_ids arguments; /* the buffers in use that are inputs or outputs */
    LEHR_LIST(lehr_gpu_kernel) kernels;
    LEHR_LIST(lehr_gpu_command) commands; /* in the order that they run */
    int64_t transfer_bytes;               /* at the start of the host's workspace */
    lehr_gpu_functions functions;
    lehr_gpu_plan plans[LEHR_KEPT_PLANS];
    lehr_gpu_replay replays[LEHR_KEPT_REPLAYS];
    intptr_t *replay_key; /* room for one: its fixed words, and each argument's address */
    int64_t plans_asked_for, runs;
    LEHR_LIST(CUevent) events; /* before each command and after the last, once a run has been timed */
};

#endif
