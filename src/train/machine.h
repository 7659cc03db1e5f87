/* What this machine has for a run. */
#ifndef LEHR_TRAIN_MACHINE_H
#define LEHR_TRAIN_MACHINE_H

#include <lehr/context.h>

/* Its memory, or the limit of the container or the job if that is lower. What others use of it is not taken off, so
 * that a run that resumes gets the same answer. */
double lehr_machine_bytes(void);
/* That limit, or infinity, by the files in /proc and /sys below `root`. */
double lehr_control_group_bytes(const char *root);
/* How many of the context's ranks share it, by the launcher's word; all of them if there is none. */
int lehr_ranks_on_machine(const lehr_context *context);

#endif
