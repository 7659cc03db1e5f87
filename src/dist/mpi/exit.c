/* How a rank exits. MPI_Finalize waits for all ranks, so it would hang while another rank waits for this one in a
 * transfer. So an exiting rank first sends each of the others an exit report. The next message from a peer is either
 * its own report, or the start of a transfer that will never finish. All exiting ranks thus reach the same
 * conclusion. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "dist/mpi/world.h"

/* How long a rank that has failed waits for a peer that is busy with something else. */
#define SECONDS_OF_PATIENCE 5.0

static lehr_world *const world = &lehr_mpi_world;
static bool has_left;

/* Whether the peer has sent a message. If that is its exit report, it is stored in `report`. */
static bool probe(int peer, lehr_exit_report *report) {
    int has_message = false;
    MPI_Status status;
    world->broken = MPI_Iprobe(peer, MPI_ANY_TAG, world->comm, &has_message, &status) != MPI_SUCCESS;
    if (!world->broken && has_message && status.MPI_TAG == LEHR_EXIT_REPORT_TAG)
        world->broken = MPI_Recv(report, sizeof *report, MPI_BYTE, peer, LEHR_EXIT_REPORT_TAG, world->comm,
                                 MPI_STATUS_IGNORE) != MPI_SUCCESS;
    return has_message;
}

static void receive_all(lehr_exit_report *all, bool has_failed) {
    const double since = lehr_seconds();
    for (int peer = 0; peer < world->rank_count; peer++)
        while (peer != world->rank && !world->broken && !probe(peer, &all[peer]) &&
               !(has_failed && lehr_seconds() - since > SECONDS_OF_PATIENCE))
            lehr_idle(since);
}

static bool exchange_reports(const lehr_exit_report *mine, lehr_exit_report *all, MPI_Request *sends) {
    static lehr_exit_report sent; /* a send to a rank that stays is never waited for */
    sent = *mine;
    int count = 0;
    for (int peer = 0; peer < world->rank_count && !world->broken; peer++)
        if (peer != world->rank)
            world->broken = MPI_Isend(&sent, sizeof sent, MPI_BYTE, peer, LEHR_EXIT_REPORT_TAG, world->comm,
                                      &sends[count++]) != MPI_SUCCESS;
    receive_all(all, mine->exit_status != EXIT_SUCCESS);
    for (int rank = 0; rank < world->rank_count; rank++)
        if (all[rank].exit_status == LEHR_STILL_RUNNING)
            return false;
    while (count > 0 && !world->broken)
        world->broken = MPI_Wait(&sends[--count], MPI_STATUS_IGNORE) != MPI_SUCCESS;
    return !world->broken;
}

bool lehr_mpi_exchange_exit_reports(const lehr_exit_report *mine, lehr_exit_report *all) {
    for (int rank = 0; rank < world->rank_count; rank++)
        all[rank] = rank == world->rank ? *mine : (lehr_exit_report){.exit_status = LEHR_STILL_RUNNING};
    MPI_Request *sends = calloc((size_t)world->rank_count, sizeof(MPI_Request));
    pthread_mutex_lock(&world->lock);
    has_left = true;
    const bool all_have_left = sends && exchange_reports(mine, all, sends);
    pthread_mutex_unlock(&world->lock);
    free(sends);
    return all_have_left;
}

void lehr_mpi_end_job(int exit_status) {
    enum { FLUSH_NANOSECONDS = 200000000 }; /* MPICH's launcher drops the output that it has not yet read */
    (void)fflush(NULL);
    (void)nanosleep(&(struct timespec){.tv_nsec = FLUSH_NANOSECONDS}, NULL);
    pthread_mutex_lock(&world->lock);
    MPI_Abort(MPI_COMM_WORLD, exit_status);
    _Exit(exit_status);
}

void lehr_mpi_leave(int exit_status) {
    if (has_left)
        return;
    (void)fflush(NULL); /* another rank may end the job from here on */
    lehr_exit_report *all = calloc((size_t)world->rank_count, sizeof *all);
    const bool all_have_left =
        all && lehr_mpi_exchange_exit_reports(&(lehr_exit_report){.exit_status = exit_status}, all);
    free(all);
    if (all_have_left)
        return;
    (void)fprintf(stderr, "lehr: error: rank %d ended with exit status %d before the others, so the job ends too\n",
                  world->rank, exit_status);
    lehr_mpi_end_job(exit_status == EXIT_SUCCESS ? EXIT_FAILURE : exit_status);
}
