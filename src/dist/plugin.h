/* What the MPI plug-in offers. It is a shared object of its own, so that lehr runs where no MPI is installed. */
#ifndef LEHR_DIST_PLUGIN_H
#define LEHR_DIST_PLUGIN_H

#include <lehr/dist.h>

#include "base/error.h"

#define LEHR_MPI_FILE "liblehr_mpi.so"
#define LEHR_MPI_SYMBOL "lehr_mpi"

/* In place of an exit status, for a rank that has not come to its end. */
enum { LEHR_STILL_THERE = -1 };

/* How a rank ends. */
typedef struct {
    int exit_status;
    char message[LEHR_MESSAGE_BYTES];
} lehr_farewell;

/* What a rank is doing. */
typedef struct {
    double idle_seconds; /* since it last advanced */
    bool asks;           /* for a note in return */
    bool waits;
    char excuse[32]; /* see lehr_pulse */
} lehr_note;

typedef struct {
    const char *version; /* lehr's; first, so that any version can read it */
    const char *name;    /* such as "Open MPI" */

    /* To start ranks on this host: the launcher, its options before "-n", and NAME=VALUE defaults for its environment.
     * The lists end with NULL. */
    const char *launcher;
    const char *const *launcher_options, *const *launcher_environment;

    /* Starts MPI unless it runs, and gives this process's place in the job. If it does start MPI, it also ends it when
     * the process exits; and it ends the job then, if other ranks still wait for this one. Collective at first. */
    bool (*start)(int *rank, int *rank_count);
    /* A table whose transfers never mix with another's. Every rank opens its tables in the same order. */
    bool (*open)(lehr_collectives *table);

    /* For a thread of their own, and neither waits. A note is dropped while an earlier one to that peer has not left.
     */
    void (*post_note)(int peer, const lehr_note *note);
    bool (*take_note)(int *peer, lehr_note *note);

    /* Tells the others how this rank ends, and waits until each has either done the same or turned out to wait for this
     * one; a rank that has failed waits some seconds at most. Fills in a farewell for each rank, and gives whether all
     * have left. If not, the caller must end the job. Call it at most once, after the last transfer. */
    bool (*take_leave)(const lehr_farewell *mine, lehr_farewell *all);
    /* Ends every rank, and does not return. */
    void (*end_job)(int exit_status);
} lehr_mpi_plugin;

#endif
