/* The socket between `lehr -n N` and each rank that it has MPI's launcher start.
 *
 * That launcher hides the terminal from the ranks, and says little when one dies. So the command hands each rank its
 * own standard output and error, and hears from it how far it has come. A socket that closes too soon is a dead rank.
 */
#ifndef LEHR_DIST_LAUNCHER_SOCKET_H
#define LEHR_DIST_LAUNCHER_SOCKET_H

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

typedef enum {
    LEHR_RANK_STARTED,
    LEHR_RANK_JOINED,
    LEHR_RANK_DONE,     /* as all others are; any error has been told */
    LEHR_RANK_GIVES_UP, /* it has told an error, and the others are to be ended */
} lehr_rank_phase;

typedef struct {
    int rank;
    lehr_rank_phase phase;
    int exit_status;
    char recipe[PATH_MAX]; /* the run's own, from the time that its folder holds this run; else empty */
} lehr_rank_news;

/* The command's side. The listening socket, whose name goes into the environment; -1 on failure. */
int lehr_launcher_socket_listen(lehr_error *error);
/* The socket to a new rank, or -1. */
int lehr_launcher_socket_accept(int listener, pid_t *rank_process);
/* False once the rank is gone. */
bool lehr_launcher_socket_hear(int launcher_socket, lehr_rank_news *news);

/* A rank's side. It takes over the command's standard output and error. `launcher_socket` is -1 if no command started
 * it. */
bool lehr_launcher_socket_connect(int *launcher_socket, lehr_error *error);
void lehr_launcher_socket_tell(int launcher_socket, const lehr_rank_news *news);

#endif
