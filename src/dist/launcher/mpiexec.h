/* Starting MPI's launcher. */
#ifndef LEHR_DIST_LAUNCHER_MPIEXEC_H
#define LEHR_DIST_LAUNCHER_MPIEXEC_H

#include <sys/types.h>

#include "base/error.h"

/* Runs this program with the arguments `words` on `rank_count` ranks. MPI's launcher writes to `output`, gets no
 * signals from the terminal, and ends the job if this process dies. Returns -1 on failure. */
pid_t lehr_start_mpiexec(int rank_count, char *const *words, int output, lehr_error *error);

#endif
