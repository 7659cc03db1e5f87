/* Starting and ending MPI, and the one symbol that the plug-in exports. */
#include "dist/mpi/world.h"

#include <stdlib.h>
#include <unistd.h>

lehr_world lehr_mpi_world = {.lock = PTHREAD_MUTEX_INITIALIZER};

static pid_t owner; /* a forked child that exits is no rank */

#ifdef LEHR_SANITIZE
/* Open MPI leaks as it starts and as it ends, in libraries that it unloads, where no suppression can name them. So the
 * leak check runs once, before MPI ends, and ignores what MPI allocated at its start. */
#include <sanitizer/lsan_interface.h>
static void ignore_leaks(bool on) { on ? __lsan_disable() : __lsan_enable(); }
static void look_for_leaks(void) { __lsan_do_leak_check(); }
#else
static void ignore_leaks(bool on) { (void)on; }
static void look_for_leaks(void) {}
#endif

static void finalize_at_exit(int exit_status, void *unused) {
    (void)unused;
    int finalized;
    if (getpid() != owner || MPI_Finalized(&finalized) != MPI_SUCCESS || finalized)
        return;
    lehr_mpi_leave(exit_status & 0xff);
    MPI_Finalize();
}

/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF, so this callback also sees a program's own call of it. */
static int before_finalize(MPI_Comm comm, int key, void *value, void *unused) {
    (void)comm, (void)key, (void)value, (void)unused;
    lehr_mpi_leave(EXIT_SUCCESS);
    look_for_leaks();
    lehr_mpi_world.broken = true;
    (void)MPI_Comm_free(&lehr_mpi_world.pings);
    return MPI_Comm_free(&lehr_mpi_world.comm);
}

static bool initialize(void) {
    int initialized, finalized, level;
    if (MPI_Initialized(&initialized) != MPI_SUCCESS || MPI_Finalized(&finalized) != MPI_SUCCESS || finalized)
        return false;
    return initialized || (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level) == MPI_SUCCESS &&
                           on_exit(finalize_at_exit, NULL) == 0);
}

static bool enter(lehr_world *world) {
    int key;
    if (!initialize() || MPI_Comm_dup(MPI_COMM_WORLD, &world->comm) != MPI_SUCCESS ||
        MPI_Comm_set_errhandler(world->comm, MPI_ERRORS_RETURN) != MPI_SUCCESS ||
        MPI_Comm_dup(world->comm, &world->pings) != MPI_SUCCESS ||
        MPI_Comm_rank(world->comm, &world->rank) != MPI_SUCCESS ||
        MPI_Comm_size(world->comm, &world->rank_count) != MPI_SUCCESS ||
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, NULL) != MPI_SUCCESS ||
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL) != MPI_SUCCESS)
        return false;
    owner = getpid();
    return true;
}

static bool start(int *rank, int *rank_count) {
    lehr_world *world = &lehr_mpi_world;
    pthread_mutex_lock(&world->lock);
    ignore_leaks(true);
    const bool runs = !world->broken && (owner || enter(world));
    ignore_leaks(false);
    *rank = world->rank;
    *rank_count = world->rank_count;
    pthread_mutex_unlock(&world->lock);
    return runs;
}

#ifdef OPEN_MPI
#define NAME "Open MPI"
/* By default Open MPI refuses root and more ranks than cores, and binds each rank to one core, the same in every
 * job. */
static const char *const options[] = {
    "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", "localhost", NULL};
/* One host needs no ssh, which a container may lack, and no search for network cards. The last two settings end a
 * failed job at once, and silence each rank's warning where there is no /sys. */
static const char *const environment[] = {"OMPI_MCA_plm_rsh_agent=false", "OMPI_MCA_pml=ob1",
                                          "OMPI_MCA_btl=self,vader",      "OMPI_MCA_odls_base_sigkill_timeout=0",
                                          "HWLOC_HIDE_ERRORS=2",          NULL};
#else
#define NAME "MPICH"
static const char *const options[] = {"-launcher", "fork", "-hosts", "localhost", NULL};
static const char *const environment[] = {NULL};
#endif

__attribute__((visibility("default"))) const lehr_mpi_plugin lehr_mpi = {
    .version = LEHR_VERSION,
    .name = NAME,
    .launcher = LEHR_MPIEXEC,
    .launcher_options = options,
    .launcher_environment = environment,
    .start = start,
    .open = lehr_mpi_open,
    .send_ping = lehr_mpi_send_ping,
    .receive_ping = lehr_mpi_receive_ping,
    .exchange_exit_reports = lehr_mpi_exchange_exit_reports,
    .end_job = lehr_mpi_end_job,
};
