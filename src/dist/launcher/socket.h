/* The socket between `lehr -n N` and each rank that MPI's launcher starts for it.
 *
 * MPI's launcher hides the terminal from the ranks, and reports little when one dies. So the command passes its own
 * standard output and error to each rank, and receives the rank's status. A socket that closes early means a dead
 * rank. */
#ifndef LEHR_DIST_LAUNCHER_SOCKET_H
#define LEHR_DIST_LAUNCHER_SOCKET_H

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

typedef enum {
    LEHR_RANK_STARTED,
    LEHR_RANK_JOINED,
    LEHR_RANK_DONE,    /* all ranks are exiting, and any error has been printed */
    LEHR_RANK_ABORTED, /* it has printed an error, and the other ranks must be killed */
} lehr_rank_phase;

typedef struct {
    int rank;
    lehr_rank_phase phase;
    int exit_status;
    char recipe[PATH_MAX]; /* the run's own recipe, once its folder holds this run; else empty */
} lehr_rank_status;

/* The command's side. The listening socket, whose name goes into the environment; -1 on failure. */
int lehr_launcher_socket_listen(lehr_error *error);
/* The socket to a new rank, or -1. */
int lehr_launcher_socket_accept(int listener, pid_t *rank_process);
/* False once the rank is gone. */
bool lehr_launcher_socket_receive(int launcher_socket, lehr_rank_status *status);

/* A rank's side. It takes over the command's standard output and error. `launcher_socket` is -1 if no command started
 * it. */
bool lehr_launcher_socket_connect(int *launcher_socket, lehr_error *error);
void lehr_launcher_socket_send(int launcher_socket, const lehr_rank_status *status);

#endif
