/* The workloads of bench/workloads.py, on the public headers. */
#ifndef LEHR_CLI_WORKLOADS_H
#define LEHR_CLI_WORKLOADS_H

#include <lehr/lehr.h>

typedef struct {
    const char *name;
    lehr_module *(*model)(lehr_context *context);
    lehr_batch (*draw_batch)(lehr_context *context, int step);
    void (*mark_dynamic)(lehr_tensor *tensor); /* on inputs and targets, as the trainer's loader would */
    lehr_value (*loss)(lehr_graph *g, lehr_value outputs, lehr_value targets);
    lehr_optimizer *(*optimizer)(lehr_module *model);
} lehr_workload;

/* NULL, with an error that lists them, if there is none of that name. */
const lehr_workload *lehr_find_workload(lehr_context *context, const char *name);

#endif
