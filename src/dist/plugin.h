/* The interface of the MPI plug-in. It is a separate shared object, so that lehr runs where no MPI is installed. */
#ifndef LEHR_DIST_PLUGIN_H
#define LEHR_DIST_PLUGIN_H

#include <lehr/dist.h>

#include "base/error.h"

#define LEHR_MPI_FILE "liblehr_mpi.so"
#define LEHR_MPI_SYMBOL "lehr_mpi"

/* In place of an exit status, for a rank that is not exiting. */
enum { LEHR_STILL_RUNNING = -1 };

/* A rank's exit status and error message. */
typedef struct {
    int exit_status;
    char message[LEHR_MESSAGE_BYTES];
} lehr_exit_report;

/* What a rank is doing. Watchdogs exchange these to find a stalled rank. */
typedef struct {
    double idle_seconds; /* since it last advanced */
    bool asks;           /* for a ping in return */
    bool waits;
    char slow_work[32]; /* see lehr_activity */
} lehr_ping;

typedef struct {
    const char *version; /* lehr's; first, so that any version can read it */
    const char *name;    /* such as "Open MPI" */

    /* To start ranks on this host: the launcher, its options before "-n", and NAME=VALUE defaults for its environment.
     * The lists end with NULL. */
    const char *launcher;
    const char *const *launcher_options, *const *launcher_environment;

    /* Starts MPI unless it is running, and gives this process's rank. If it does start MPI, it also finalizes it when
     * the process exits, and aborts the job then if other ranks still wait for this one. The first call is
     * collective. */
    bool (*start)(int *rank, int *rank_count);
    /* Opens a table of collectives with its own MPI tag. Every rank must open its tables in the same order. */
    bool (*open)(lehr_collectives *table);

    /* For the watchdog thread; neither blocks. A ping is dropped while an earlier one to that peer is still unsent. */
    void (*send_ping)(int peer, const lehr_ping *ping);
    bool (*receive_ping)(int *peer, lehr_ping *ping);

    /* Sends this rank's exit report to the others, and waits until each has either sent its own or is found waiting for
     * this rank in a transfer. A rank that has failed waits a few seconds at most. Fills in a report for each rank, and
     * returns whether all are exiting. If not, the caller must end the job. Call it at most once, after the last
     * transfer. */
    bool (*exchange_exit_reports)(const lehr_exit_report *mine, lehr_exit_report *all);
    /* Ends every rank, and does not return. */
    void (*end_job)(int exit_status);
} lehr_mpi_plugin;

#endif
