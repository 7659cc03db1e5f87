/* The command's process: alone, or as one rank of a job. */
#ifndef LEHR_DIST_LAUNCHER_PROCESS_H
#define LEHR_DIST_LAUNCHER_PROCESS_H

#include "base/error.h"

/* Enters the job that a launcher started, if one did. From then on, only rank 0's standard output is kept. */
bool lehr_become_rank(lehr_error *error);
/* The job's number of ranks; 0 if this process is in no job, and so may start one. */
int lehr_ranks_of_job(void);
/* Makes the context a rank of that job. Its warnings then name the rank. */
lehr_status lehr_join_job(lehr_context *context);
/* Drops the warnings of all ranks but 0, while those come from the recipe and would only repeat rank 0's. */
void lehr_mute_other_ranks(bool muted);

/* Whether `lehr -n` started this rank, and so can start the job again. */
bool lehr_can_restart(void);
/* Tells `lehr -n` that the run's folder now holds this run, and that a restart must resume with this recipe. */
void lehr_restart_from(const char *recipe);

/* Starts the watchdog: a stalled job then names the rank that it waits for, and ends after `timeout` seconds unless
 * that is 0. Collective. An error is left in the context. */
void lehr_watch_for_stalls(lehr_context *context, double timeout);
/* Call it before the context is destroyed. */
void lehr_stop_watching(void);

/* Returns main's exit status. `message` is the error message, or "". In a job, one rank prints the errors of all, and
 * all return the same status. If other ranks are waiting for this one, it ends the job instead of returning. */
int lehr_end_process(int exit_status, const char *message);

#endif
