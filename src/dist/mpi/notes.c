/* The notes by which ranks find out who holds up the job. They have a communicator of their own. */
#include <stdlib.h>

#include "dist/mpi/world.h"

typedef struct {
    lehr_note note;
    MPI_Request request;
    bool is_in_use;
} outbox;

static lehr_world *const world = &lehr_mpi_world;
static outbox *outboxes; /* by peer; never freed, since a send to a stopped rank is never waited for */

static bool is_free(outbox *box) {
    int is_sent = true;
    return !box->is_in_use || (MPI_Test(&box->request, &is_sent, MPI_STATUS_IGNORE) == MPI_SUCCESS && is_sent);
}

void lehr_mpi_post_note(int peer, const lehr_note *note) {
    pthread_mutex_lock(&world->lock);
    outboxes = outboxes ? outboxes : calloc((size_t)world->rank_count, sizeof *outboxes);
    outbox *box = outboxes && !world->broken ? &outboxes[peer] : NULL;
    if (box && is_free(box)) {
        box->note = *note;
        box->is_in_use =
            MPI_Isend(&box->note, sizeof *note, MPI_BYTE, peer, 0, world->notes, &box->request) == MPI_SUCCESS;
    }
    pthread_mutex_unlock(&world->lock);
}

bool lehr_mpi_take_note(int *peer, lehr_note *note) {
    int has_note = false;
    MPI_Status status = {0};
    pthread_mutex_lock(&world->lock);
    const bool is_taken =
        !world->broken && MPI_Iprobe(MPI_ANY_SOURCE, 0, world->notes, &has_note, &status) == MPI_SUCCESS && has_note &&
        MPI_Recv(note, sizeof *note, MPI_BYTE, status.MPI_SOURCE, 0, world->notes, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    pthread_mutex_unlock(&world->lock);
    *peer = status.MPI_SOURCE;
    return is_taken;
}
