#include "train/machine.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lehr/dist.h>

#include "base/arena.h"

/* Gives what follows `mark` in the file's first line that has it; NULL if there is none. */
static char *find_line(const char *path, const char *mark, char line[PATH_MAX]) {
    FILE *file = fopen(path, "re");
    char *rest = NULL;
    while (file && !rest && fgets(line, PATH_MAX, file))
        if ((rest = strstr(line, mark)))
            rest += strlen(mark);
    if (file)
        (void)fclose(file);
    return rest ? strsep(&rest, "\n") : NULL;
}

/* Infinite if the file is missing, or says "max". */
static double limit_in(const char *root, const char *folder, const char *name) {
    char path[3 * PATH_MAX], line[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/sys/fs/cgroup%s/%s", root, folder, name);
    const double limit = find_line(path, "", line) ? strtod(line, NULL) : 0;
    return limit > 0 ? limit : INFINITY;
}

/* A control group is bound by the limits of all those above it. */
static double limit_along(const char *root, char *folder, const char *name) {
    double limit = limit_in(root, folder, name);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        limit = fmin(limit, limit_in(root, folder, name));
    }
    return limit;
}

double lehr_control_group_bytes(const char *root) {
    char path[PATH_MAX], line[PATH_MAX], folder[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    const char *group = find_line(path, "0::", line);
    (void)snprintf(folder, sizeof folder, "%s", group ? group : "");
    const double limit = limit_along(root, folder, "memory.max");
    group = find_line(path, ":memory:", line); /* version 1 has a tree for each resource */
    (void)snprintf(folder, sizeof folder, "/memory%s", group ? group : "");
    return fmin(limit, limit_along(root, folder, "memory.limit_in_bytes"));
}

double lehr_machine_bytes(void) {
    return fmin((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), lehr_control_group_bytes(""));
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
