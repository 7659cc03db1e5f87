/* What the environment says about the launcher that started this process. */
#ifndef LEHR_DIST_LAUNCH_H
#define LEHR_DIST_LAUNCH_H

#include <stdbool.h>

typedef struct {
    const char *launcher; /* for messages; NULL if there is none */
    int rank, rank_count; /* rank 0 of 1 without a launcher; rank_count is 0 if the launcher does not give it */
    bool is_first_on_host;
    bool offers_mpi;
    const char *remedy; /* advice for when it offers no MPI */
} lehr_launch;

lehr_launch lehr_find_launch(void);

#endif
