/* Starting MPI's launcher. */
#ifndef LEHR_DIST_LAUNCHER_MPIEXEC_H
#define LEHR_DIST_LAUNCHER_MPIEXEC_H

#include <sys/types.h>

#include "base/error.h"

/* Has it run this program with `words` on `rank_count` ranks. It writes to `output`, is out of reach of the terminal's
 * signals, and ends the job if this process dies. -1 on failure. */
pid_t lehr_start_mpiexec(int rank_count, char *const *words, int output, lehr_error *error);

#endif
