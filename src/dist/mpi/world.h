/* What the parts of the plug-in share. */
#ifndef LEHR_DIST_MPI_WORLD_H
#define LEHR_DIST_MPI_WORLD_H

#include <mpi.h>
#include <pthread.h>

#include "dist/plugin.h"

/* Each table has a tag of its own, from 1 to the highest that every MPI allows. */
enum { LEHR_FAREWELL_TAG = 0, LEHR_HIGHEST_TAG = 32767 };

typedef struct {
    pthread_mutex_t lock; /* held for each MPI call, as contexts may live on different threads */
    MPI_Comm comm;        /* a copy of MPI_COMM_WORLD, so that a program's own messages stay apart */
    MPI_Comm notes;       /* another copy */
    int rank, rank_count;
    bool broken; /* MPI may hold buffers that are gone, so all that is left to do is to end the job */
} lehr_world;

extern lehr_world lehr_mpi_world;

bool lehr_mpi_open(lehr_collectives *table);

void lehr_mpi_post_note(int peer, const lehr_note *note);
bool lehr_mpi_take_note(int *peer, lehr_note *note);

bool lehr_mpi_take_leave(const lehr_farewell *mine, lehr_farewell *all);
void lehr_mpi_end_job(int exit_status);
/* Takes leave unless that is done, and ends the job with one line if other ranks stay behind. */
void lehr_mpi_leave(int exit_status);

#endif
