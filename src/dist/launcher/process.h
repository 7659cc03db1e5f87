/* The command's process: alone, or as one rank of a job. */
#ifndef LEHR_DIST_LAUNCHER_PROCESS_H
#define LEHR_DIST_LAUNCHER_PROCESS_H

#include "base/error.h"

/* Enters the job that a launcher started, if one did. From then on, only rank 0's standard output is kept. */
bool lehr_become_rank(lehr_error *error);
/* How many ranks it has; 0 for a process that is free to start a job of its own. */
int lehr_ranks_of_job(void);
/* Makes the context a rank of that job, whose warnings say so. */
lehr_status lehr_join_job(lehr_context *context);
/* Has the ranks but 0 drop their warnings, for as long as those follow from the recipe and would only repeat. */
void lehr_hush_other_ranks(bool hushed);

/* Whether `lehr -n` started this rank, and so can start the job again. */
bool lehr_can_restart(void);
/* Tells it that the run's folder now holds this run, and that a restart is to resume with that recipe. */
void lehr_restart_from(const char *recipe);

/* From now on a job that stalls says which rank it waits for, and ends after `timeout` seconds unless that is 0.
 * Collective. An error is left in the context. */
void lehr_watch_for_stalls(lehr_context *context, double timeout);
/* Call it before the context is destroyed. */
void lehr_stop_watching(void);

/* Gives what main is to return. `complaint` is the error, or "". Of a job's ranks, one tells the errors
 * of all, and all give the same status. Where other ranks wait for this one, it ends the job instead of returning. */
int lehr_end_process(int exit_status, const char *complaint);

#endif
