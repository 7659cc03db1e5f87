/* A compiled step, and its plan for one set of sizes. */
#ifndef LEHR_BACKEND_CPU_PROGRAM_H
#define LEHR_BACKEND_CPU_PROGRAM_H

#include "backend/cpu/product.h"
#include "backend/cpu/team.h"
#include "backend/cpu/winograd.h"
#include "codegen/library.h"
#include "ir/program.h"

/* A loop that transposes touches a cache line for each column. It runs down a narrow strip of many rows at a time, so
 * that it uses all of a line before the line is evicted. */
enum { LEHR_STRIP_COLUMNS = 16, LEHR_STRIP_ROWS = 64 };

/* A kernel with its code. */
typedef struct {
    lehr_kernel kernel; /* without its statements */
    const char *name;
    lehr_size terms;             /* that its serial loops add up for one element */
    const lehr_routine *routine; /* of an invocation, which has no loop */
    const void *attributes;
    lehr_transfer transfer;    /* whose whole and result are its two buffers */
    lehr_direct_output direct; /* of a contraction */
    int direct_index;          /* among its buffers */
    bool runs_in_strips, is_flipped;
    int rows_at_once;
    int function;
    lehr_loop *loop;
    int buffer_count, symbol_count;
    int *buffers, *symbols; /* ids and numbers, in the loop's order; a contraction's A and B come last */
    double seconds;         /* in all runs so far, if they are timed */
} lehr_compiled_kernel;

typedef enum {
    LEHR_ROUND_LOOP,
    LEHR_ROUND_PACK,
    LEHR_ROUND_PARTS,
    LEHR_ROUND_TERMS, /* of a chain's tail */
    LEHR_ROUND_BLOCKS,
    LEHR_ROUND_ROUTINE,
    LEHR_ROUND_TRANSFER,
} lehr_round_kind;

/* A kernel at one set of sizes. */
typedef struct {
    lehr_compiled_kernel *compiled;
    int64_t rows, columns;
    lehr_round_kind kind; /* of its last round */
    int64_t rows_per_task, row_tasks, columns_per_task, column_tasks;
    int64_t slots_per_task;
    lehr_product *product; /* a contraction has one of these two */
    lehr_winograd *winograd;
    lehr_routine_call call;
    int64_t routine_rounds;
    int64_t *starts;                     /* of the call's arrays in their buffers */
    int64_t shared_offset, shared_bytes; /* of a contraction's or a routine's own memory */
    int64_t *symbols;
    void **buffers; /* set in each run */
} lehr_launch;

/* Tasks that may run side by side. */
typedef struct {
    lehr_round_kind kind;
    const lehr_launch *launch;
    int64_t tasks;
    lehr_range pieces; /* of the rows, or for LEHR_ROUND_TERMS of the sum */
    int64_t first_row; /* that the buffers of its chain hold */
    int64_t number;    /* among a routine's rounds */
} lehr_round;

typedef struct {
    lehr_arena arena;
    bool is_valid;
    const int64_t *given; /* the step's symbols, for which it was made */
    size_t given_bytes;
    int64_t *symbols; /* those, and the kernels' counts of slots */
    lehr_launch *launches;
    LEHR_LIST(lehr_round) rounds;
    lehr_task_counts *counts; /* for each round */
    int64_t *chain_rows;      /* by chain; 0 for one that is not in use, and for none */
    int64_t *offsets, *bytes; /* of the temporaries, by buffer */
    int64_t *row_bytes;       /* likewise, if only some of the rows are in memory; else 0 */
    int threads;
    int64_t arena_bytes, thread_bytes;
    bool is_parallel;
} lehr_plan;

/* A kernel may store one buffer in the memory of another. */
typedef struct {
    int kernel, result, operand;
} lehr_overwrite;

typedef struct {
    lehr_program base;
    lehr_arena arena;
    const lehr_sizes *sizes;
    const lehr_isa *isa;
    const lehr_logger *logger;
    lehr_library *library;
    int kernel_count, buffer_count, symbol_count;
    lehr_compiled_kernel *kernels;
    lehr_buffer *buffers;
    LEHR_LIST(lehr_overwrite) overwrites; /* in the order of their kernels */
    lehr_plan plan;
    int64_t runs;
} lehr_cpu_program;

/* Makes the plan anew, unless it is for these sizes already. */
bool lehr_plan_for(lehr_cpu_program *p, const lehr_arguments *arguments);
bool lehr_execute(lehr_program *program, const lehr_arguments *arguments);
/* 0 on failure. */
int64_t lehr_workspace_bytes(lehr_program *program, const lehr_arguments *arguments);

#endif
