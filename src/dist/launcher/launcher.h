/* -n: runs this command as several ranks on this host, through MPI's launcher, and watches over them. */
#ifndef LEHR_DIST_LAUNCHER_LAUNCHER_H
#define LEHR_DIST_LAUNCHER_LAUNCHER_H

#include "base/error.h"

typedef struct {
    int rank_count;
    char *const *words; /* that follow the program's name; they end with NULL */
    int max_restarts;   /* after a rank's death, a stall or a lost link */
    const char *trace;  /* the file of --trace, which a restart keeps; or NULL */
} lehr_launch_options;

/* Gives the job's exit status once every rank is gone. The ranks
 * tell their own errors; `error` is set for one that they could not tell, such as a rank's death. */
int lehr_launch_ranks(const lehr_launch_options *options, lehr_error *error);

#endif
