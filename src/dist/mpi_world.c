#include "dist/mpi_world.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "dist/launch.h"

static void find_plugin(char path[PATH_MAX]) {
    static const char within_liblehr;
    Dl_info library;
    const char *slash = dladdr(&within_liblehr, &library) ? strrchr(library.dli_fname, '/') : NULL;
    (void)snprintf(path, PATH_MAX, "%.*s" LEHR_MPI_FILE, slash ? (int)(slash + 1 - library.dli_fname) : 0,
                   slash ? library.dli_fname : "");
}

const lehr_mpi_plugin *lehr_load_mpi(lehr_error *error) {
    char path[PATH_MAX];
    find_plugin(path);
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* Open MPI's own plug-ins look its symbols up globally */
    const lehr_mpi_plugin *mpi = library ? dlsym(library, LEHR_MPI_SYMBOL) : NULL;
    if (mpi && strcmp(mpi->version, LEHR_VERSION) == 0)
        return mpi;
    if (mpi)
        lehr_error_set(error, LEHR_ERROR_FILE, "%s is from lehr %s, and this is " LEHR_VERSION "; build lehr again",
                       path, mpi->version);
    else if (access(path, F_OK) == 0)
        lehr_error_set(error, LEHR_ERROR_FILE, "cannot load MPI: %s; install the MPI that lehr was built with",
                       dlerror());
    else
        lehr_error_set(error, LEHR_ERROR_FILE,
                       "several ranks need MPI, and lehr was built without it (there is no %s); install Open MPI "
                       "(Debian's libopenmpi-dev) or MPICH, and build lehr again",
                       path);
    return NULL;
}

bool lehr_enter_mpi_world(lehr_mpi_world *world, lehr_error *error) {
    *world = (lehr_mpi_world){.rank_count = 1};
    const lehr_launch launch = lehr_find_launch();
    if (launch.rank_count == 1)
        return true;
    if (!launch.offers_mpi)
        return lehr_error_set(error, LEHR_ERROR_ARGUMENT,
                              "%s started %d ranks but gave them no MPI, so each would train a model of its own; %s",
                              launch.launcher, launch.rank_count, launch.remedy);
    lehr_mpi_world found = {.mpi = lehr_load_mpi(error)};
    if (!found.mpi)
        return false;
    if (!found.mpi->start(&found.rank, &found.rank_count))
        return lehr_error_set(error, LEHR_ERROR_ARGUMENT, "cannot start %s; join the ranks before MPI_Finalize",
                              found.mpi->name);
    if (launch.rank >= found.rank_count || (launch.rank_count > 0 && launch.rank_count != found.rank_count))
        return lehr_error_set(error, LEHR_ERROR_ARGUMENT,
                              "%s started several ranks, but %s, which lehr was built with, finds only %d, so each "
                              "would train a model of its own; start them with the mpirun of %s",
                              launch.launcher, found.mpi->name, found.rank_count, found.mpi->name);
    *world = found;
    return true;
}
