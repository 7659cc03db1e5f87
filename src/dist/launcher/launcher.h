/* -n: runs this command as several ranks on this host, through MPI's launcher, and watches over them. */
#ifndef LEHR_DIST_LAUNCHER_LAUNCHER_H
#define LEHR_DIST_LAUNCHER_LAUNCHER_H

#include "base/error.h"

/* `words` follow the program's name, and end with NULL. Gives the job's exit status once every rank is gone. The ranks
 * tell their own errors; `error` is set for one that they could not tell, such as a rank's death. */
int lehr_launch_ranks(int rank_count, char *const *words, lehr_error *error);

#endif
