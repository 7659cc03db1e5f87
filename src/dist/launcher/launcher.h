/* -n: runs this command as several ranks on this host, through MPI's launcher, and supervises them. */
#ifndef LEHR_DIST_LAUNCHER_LAUNCHER_H
#define LEHR_DIST_LAUNCHER_LAUNCHER_H

#include "base/error.h"

typedef struct {
    int rank_count;
    char *const *words; /* the arguments after the program's name, ended by NULL */
    int max_restarts;   /* after a rank's death, a stall or a lost link */
    const char *trace;  /* the file of --trace, which a restart keeps; or NULL */
} lehr_launch_options;

/* Returns the job's exit status once every rank has exited. The ranks print their own errors; `error` is set for one
 * that they could not print, such as a rank's death. */
int lehr_launch_ranks(const lehr_launch_options *options, lehr_error *error);

#endif
