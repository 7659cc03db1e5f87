/* This process's rank in an MPI job. */
#ifndef LEHR_DIST_MPI_WORLD_H
#define LEHR_DIST_MPI_WORLD_H

#include "dist/plugin.h"

typedef struct {
    const lehr_mpi_plugin *mpi; /* NULL for a single process */
    int rank, rank_count;
} lehr_mpi_world;

/* The plug-in, from beside liblehr. It stays loaded. NULL on failure. */
const lehr_mpi_plugin *lehr_load_mpi(lehr_error *error);

/* Starts MPI if a launcher started several ranks, and fails unless they all connect. The first call is collective. */
bool lehr_enter_mpi_world(lehr_mpi_world *world, lehr_error *error);

#endif
