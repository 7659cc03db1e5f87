/* What the parts of the plug-in share. */
#ifndef LEHR_DIST_MPI_WORLD_H
#define LEHR_DIST_MPI_WORLD_H

#include <mpi.h>
#include <pthread.h>

#include "dist/plugin.h"

/* Each table has a tag of its own, from 1 to the highest that every MPI allows. */
enum { LEHR_EXIT_REPORT_TAG = 0, LEHR_HIGHEST_TAG = 32767 };

typedef struct {
    pthread_mutex_t lock; /* held for each MPI call, as contexts may live on different threads */
    MPI_Comm comm;        /* a copy of MPI_COMM_WORLD, so that a program's own messages stay apart */
    MPI_Comm pings;       /* another copy */
    int rank, rank_count;
    bool broken; /* MPI may hold pointers to freed buffers, so the only safe action is to end the job */
} lehr_world;

extern lehr_world lehr_mpi_world;

bool lehr_mpi_open(lehr_collectives *table);

void lehr_mpi_send_ping(int peer, const lehr_ping *ping);
bool lehr_mpi_receive_ping(int *peer, lehr_ping *ping);

bool lehr_mpi_exchange_exit_reports(const lehr_exit_report *mine, lehr_exit_report *all);
void lehr_mpi_end_job(int exit_status);
/* Exchanges exit reports unless that is done. If other ranks are not exiting, prints one line and ends the job. */
void lehr_mpi_leave(int exit_status);

#endif
