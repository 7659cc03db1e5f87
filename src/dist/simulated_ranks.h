/* Ranks that do not exist, so that one process can explain the step of a job of any size. */
#ifndef LEHR_DIST_SIMULATED_RANKS_H
#define LEHR_DIST_SIMULATED_RANKS_H

#include <lehr/context.h>

/* Makes the context rank 0 of `rank_count`, where every other rank sends just what this one does. */
void lehr_simulate_ranks(lehr_context *context, int rank_count);

#endif
