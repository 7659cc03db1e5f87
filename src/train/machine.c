#include "train/machine.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lehr/dist.h>

#include "base/arena.h"

/* Gives the rest of the file's first line that starts with `prefix`; NULL if there is none. */
static char *find_line(const char *path, const char *prefix, char line[PATH_MAX]) {
    FILE *file = fopen(path, "re");
    char *rest = NULL;
    while (file && !rest && fgets(line, PATH_MAX, file))
        if (strncmp(line, prefix, strlen(prefix)) == 0)
            rest = line + strlen(prefix);
    if (file)
        (void)fclose(file);
    return rest ? strsep(&rest, "\n") : NULL;
}

/* Infinite if the file is missing, or says "max". */
static double limit_in(const char *folder, const char *name) {
    char path[2 * PATH_MAX], line[PATH_MAX];
    (void)snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
    const double limit = find_line(path, "", line) ? strtod(line, NULL) : 0;
    return limit > 0 ? limit : INFINITY;
}

/* A control group is bound by the limits of all those above it. */
static double control_group_limit(void) {
    char line[PATH_MAX], *folder = find_line("/proc/self/cgroup", "0::", line);
    double limit = fmin(limit_in("", "memory.max"), limit_in("/memory", "memory.limit_in_bytes"));
    for (char *slash; folder && (slash = strrchr(folder, '/')); *slash = '\0')
        limit = fmin(limit, limit_in(folder, "memory.max"));
    return limit;
}

double lehr_machine_bytes(void) {
    return fmin((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), control_group_limit());
}

int lehr_ranks_on_machine(const lehr_context *context) {
    static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                            "SLURM_STEP_TASKS_PER_NODE"};
    for (int i = 0; i < LEHR_LENGTH(variables); i++) {
        const char *text = getenv(variables[i]);
        const long count = text ? strtol(text, NULL, 10) : 0;
        if (count >= 1 && count <= lehr_rank_count(context))
            return (int)count;
    }
    return lehr_rank_count(context);
}
