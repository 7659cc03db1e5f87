/* The watchdogs' pings, by which ranks find the cause of a stall. They have their own communicator. */
#include <stdlib.h>

#include "dist/mpi/world.h"

typedef struct {
    lehr_ping ping;
    MPI_Request request;
    bool is_in_use;
} outbox;

static lehr_world *const world = &lehr_mpi_world;
static outbox *outboxes; /* by peer; never freed, since a send to a stopped rank is never waited for */

static bool is_free(outbox *box) {
    int is_sent = true;
    return !box->is_in_use || (MPI_Test(&box->request, &is_sent, MPI_STATUS_IGNORE) == MPI_SUCCESS && is_sent);
}

void lehr_mpi_send_ping(int peer, const lehr_ping *ping) {
    pthread_mutex_lock(&world->lock);
    outboxes = outboxes ? outboxes : calloc((size_t)world->rank_count, sizeof *outboxes);
    outbox *box = outboxes && !world->broken ? &outboxes[peer] : NULL;
    if (box && is_free(box)) {
        box->ping = *ping;
        box->is_in_use =
            MPI_Isend(&box->ping, sizeof *ping, MPI_BYTE, peer, 0, world->pings, &box->request) == MPI_SUCCESS;
    }
    pthread_mutex_unlock(&world->lock);
}

bool lehr_mpi_receive_ping(int *peer, lehr_ping *ping) {
    int has_ping = false;
    MPI_Status status = {0};
    pthread_mutex_lock(&world->lock);
    const bool is_taken =
        !world->broken && MPI_Iprobe(MPI_ANY_SOURCE, 0, world->pings, &has_ping, &status) == MPI_SUCCESS && has_ping &&
        MPI_Recv(ping, sizeof *ping, MPI_BYTE, status.MPI_SOURCE, 0, world->pings, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    pthread_mutex_unlock(&world->lock);
    *peer = status.MPI_SOURCE;
    return is_taken;
}
