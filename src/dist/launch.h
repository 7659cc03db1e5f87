/* What the environment says about the launcher that started this process. */
#ifndef LEHR_DIST_LAUNCH_H
#define LEHR_DIST_LAUNCH_H

#include <stdbool.h>

typedef struct {
    const char *launcher; /* for messages; NULL if there is none */
    int rank, rank_count; /* rank 0 of 1 without a launcher; 0 ranks if it does not say how many */
    bool is_first_on_host;
    bool offers_mpi;
    const char *remedy; /* for when it offers none */
} lehr_launch;

lehr_launch lehr_find_launch(void);

#endif
