/* Tells lehr_explain what each kernel of a schedule computes, reads and writes. Use it within lehr_protect. */
#ifndef LEHR_SCHEDULE_DESCRIBE_H
#define LEHR_SCHEDULE_DESCRIBE_H

#include "ir/description.h"
#include "kernel/kernel.h"

/* `symbols` includes the kernels' slot counts. Returns one report for each kernel, which the backend may add to. */
lehr_kernel_report *lehr_describe_schedule(lehr_description *description, lehr_backend backend, const lehr_graph *g,
                                           const lehr_schedule *schedule, const int64_t *symbols);

#endif
