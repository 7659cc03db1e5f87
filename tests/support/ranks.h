/* Ranks as threads of the test's own process, joined by a transport in memory. */
#ifndef LEHR_TESTS_RANKS_H
#define LEHR_TESTS_RANKS_H

#include <lehr/lehr.h>

enum { MAX_RANKS = 8 };

/* Runs on a thread of its own, where cmocka's assertions must not be used: leave findings in `user`, by rank. */
typedef lehr_status rank_main(lehr_context *context, void *user);

typedef struct {
    lehr_status status[MAX_RANKS];
    char message[MAX_RANKS][1024];
    int transfers;      /* that each rank made */
    int most_in_flight; /* on rank 0 */
    int64_t nudges;     /* likewise */
} rank_results;

/* Gives each rank a fresh context. The test fails if they do not start the same transfers, or if one writes a warning.
 * A transfer that needs a rank which has returned fails. Data moves only when a transfer finishes, so reading its
 * result or changing its source too soon gives wrong numbers. */
rank_results run_ranks(int count, lehr_backend backend, rank_main *work, void *user);
/* Likewise, and fails the test unless every rank returns LEHR_OK. */
rank_results run_ranks_well(int count, lehr_backend backend, rank_main *work, void *user);

#endif
