/* lehr_join_ranks: joins the MPI job, finds the ranks on this host, and divides its cores among them. */
#include <limits.h>
#include <omp.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/integers.h"
#include "base/machine.h"
#include "dist/mpi_world.h"
#include "runtime/context.h"

/* The cores that a rank may run on. */
typedef struct {
    char host[HOST_NAME_MAX + 1];
    cpu_set_t cores;
} affinity;

static bool share_a_core(const affinity *a, const affinity *b) {
    cpu_set_t common;
    CPU_AND(&common, &a->cores, &b->cores);
    return strcmp(a->host, b->host) == 0 && CPU_COUNT(&common) > 0;
}

static bool threads_were_chosen(void) {
    return lehr_variable("OMP_NUM_THREADS") || omp_get_max_threads() != omp_get_num_procs();
}

/* By default each rank on a host would start a thread for every core. Ranks that are bound to separate cores still
 * share their container's quota. */
static void divide_cores(const lehr_context *context, const affinity *all, int rank_count) {
    int sharers = 0;
    for (int rank = 0; rank < rank_count; rank++)
        sharers += share_a_core(&all[lehr_rank(context)], &all[rank]);
    const int64_t cores = lehr_min(omp_get_num_procs() / lehr_max(1, sharers),
                                   lehr_quota_cores() / lehr_max(1, context->local_rank_count));
    omp_set_num_threads((int)lehr_max(1, cores));
}

/* Compares host names, which works under any launcher. */
static lehr_status find_local_ranks(lehr_context *context, int rank_count) {
    affinity mine = {0}, *all = LEHR_NEW(&context->arena, affinity, rank_count);
    (void)gethostname(mine.host, sizeof mine.host - 1);
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        memset(&mine.cores, 0xff, sizeof mine.cores);
    const lehr_status status = lehr_gather_bytes(context, &mine, all, sizeof mine);
    if (status != LEHR_OK)
        return status;
    for (int rank = 0; rank < rank_count; rank++) {
        if (rank == lehr_rank(context))
            context->local_rank = context->local_rank_count;
        context->local_rank_count += strcmp(mine.host, all[rank].host) == 0;
    }
    if (!threads_were_chosen())
        divide_cores(context, all, rank_count);
    return LEHR_OK;
}

lehr_status lehr_join_ranks(lehr_context *context) {
    lehr_mpi_world world;
    if (lehr_failed(context) || !lehr_enter_mpi_world(&world, &context->error) || !world.mpi)
        return lehr_take_status(context);
    lehr_collectives table;
    if (!world.mpi->open(&table)) {
        lehr_error_no_memory(&context->error, sizeof table);
        return lehr_take_status(context);
    }
    const lehr_status status = lehr_set_collectives(context, &table);
    if (status != LEHR_OK) {
        table.close(table.user);
        return status;
    }
    context->link.may_share_devices = false;
    return find_local_ranks(context, world.rank_count);
}
