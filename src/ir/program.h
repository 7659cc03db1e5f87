/* A compiled graph, and the arguments of one run. */
#ifndef LEHR_IR_PROGRAM_H
#define LEHR_IR_PROGRAM_H

#include "base/log.h"
#include "base/memory.h"
#include "ir/description.h"
#include "ir/graph.h"
#include "ir/link.h"

typedef struct {
    const int64_t *symbols; /* by number */
    int symbol_count;
    void *const *inputs; /* by slot; dense and row-major, like the outputs. One that is not read may be NULL */
    void *const *outputs;
    lehr_memory *workspace; /* on the host, for all programs of a context; it grows and is kept */
    double *seconds;        /* if set, gets each kernel's total time over all runs that set it */
    lehr_error *error;
    lehr_link *link;   /* if NULL, transfers are skipped, and the results are undefined */
    lehr_trace *trace; /* may be NULL */
} lehr_arguments;

typedef struct lehr_device lehr_device;
typedef struct lehr_program lehr_program;
struct lehr_program {
    /* On failure no input has changed, unless the link broke. */
    bool (*run)(lehr_program *program, const lehr_arguments *arguments);
    void (*destroy)(lehr_program *program);
    /* The workspace that a run at these sizes needs. Absent if the backend has no memory plan. */
    int64_t (*workspace_bytes)(lehr_program *program, const lehr_arguments *arguments);
    /* Set by the runtime: */
    lehr_device *device;
    uint64_t transfer_order; /* a hash of its transfers, which must be equal on all ranks; 0 if it has none */
};

#endif
