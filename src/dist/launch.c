#include "dist/launch.h"

#include <limits.h>
#include <stdlib.h>

#include "base/arena.h"

/* Launchers nest, as when mpirun starts its daemons through srun, so the innermost come first. Slurm's count is that of
 * the step: SLURM_NTASKS is also set in a batch script, which is one process. */
static const struct {
    const char *launcher, *rank, *rank_count, *rank_on_host;
    const char *remedy; /* NULL for MPI's own */
} launchers[] = {
    {"Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", NULL},
    {"MPICH's mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", NULL},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "add --mpi=pmix, or use mpirun"},
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "use mpirun, or unset RANK and WORLD_SIZE"},
};

/* -1 unless it holds a whole number. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    char *end = NULL;
    const long number = text && *text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= INT_MAX && !*end ? (int)number : -1;
}

lehr_launch lehr_find_launch(void) {
    const int pmix_rank = number_in("PMIX_RANK"), pmi_rank = number_in("PMI_RANK");
    const bool has_pmi = pmix_rank >= 0 || pmi_rank >= 0;
    for (int i = 0; i < LEHR_LENGTH(launchers); i++) {
        const int rank = number_in(launchers[i].rank), rank_count = number_in(launchers[i].rank_count);
        const int rank_on_host = number_in(launchers[i].rank_on_host);
        const bool is_mpi = !launchers[i].remedy;
        if (rank < 0 || rank_count < 1 || (is_mpi && rank_on_host < 0)) /* srun sets PMI_SIZE too */
            continue;
        return (lehr_launch){.launcher = launchers[i].launcher,
                             .rank = rank,
                             .rank_count = rank_count,
                             .is_first_on_host = (rank_on_host < 0 ? rank : rank_on_host) == 0,
                             .offers_mpi = is_mpi || has_pmi,
                             .remedy = launchers[i].remedy};
    }
    if (!has_pmi)
        return (lehr_launch){.rank_count = 1, .is_first_on_host = true};
    const int rank = pmix_rank >= 0 ? pmix_rank : pmi_rank, rank_count = number_in("PMI_SIZE");
    return (lehr_launch){.launcher = "a launcher",
                         .rank = rank,
                         .rank_count = rank_count < 0 ? 0 : rank_count,
                         .is_first_on_host = rank == 0,
                         .offers_mpi = true};
}
