#include "base/machine.h"

#include <limits.h>
#include <math.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/environment.h"

enum { LINE_BYTES = 2 * PATH_MAX };

/* Control groups. Version 1 has a tree for each controller, and version 2 has one for all, whose controller is "". */

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The list is parted by commas, and is used up. */
static bool is_listed(char *list, const char *word) {
    while (list)
        if (strcmp(strsep(&list, ","), word) == 0)
            return true;
    return false;
}

/* A line is "ID:CONTROLLERS:GROUP". */
static const char *find_group(const char *root, const char *controller, char line[LINE_BYTES]) {
    FILE *file = open_in(root, "proc/self/cgroup");
    const char *group = NULL;
    while (file && !group && fgets(line, LINE_BYTES, file)) {
        char *rest = strchr(line, ':');
        if (rest++ && is_listed(strsep(&rest, ":"), controller))
            group = strsep(&rest, "\n");
    }
    if (file)
        (void)fclose(file);
    return group;
}

/* A container mounts its own group, not the whole tree. */
typedef struct {
    const char *group, *folder;
} mount;

/* A line is "ID PARENT DEVICE GROUP FOLDER ... - TYPE SOURCE OPTIONS". */
static bool mounts_controller(char *line, const char *controller, mount *m) {
    char *rest = strstr(line, " - ");
    if (!rest)
        return false;
    *rest = '\0';
    rest += strlen(" - ");
    for (int i = 0; i < 4; i++)
        m->group = strsep(&line, " ");
    m->folder = strsep(&line, " ");
    const char *type = strsep(&rest, " ");
    (void)strsep(&rest, " ");
    return m->folder && strcmp(type, *controller ? "cgroup" : "cgroup2") == 0 &&
           (!*controller || is_listed(strsep(&rest, "\n"), controller));
}

/* What the group's name has beyond that of the mounted one; "" if it is not below it. */
static const char *within(const char *group, const char *mounted) {
    const size_t length = strcmp(mounted, "/") == 0 ? 0 : strlen(mounted);
    return strncmp(group, mounted, length) == 0 && group[length] == '/' ? group + length : "";
}

typedef double limit_reader(const char *folder);

/* A group is bound by the limits of all those above it. */
static double limit_along(const char *root, mount m, const char *group, limit_reader *read_limit) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s", root, m.folder, within(group, m.group)) >= PATH_MAX)
        return INFINITY;
    double limit = read_limit(folder);
    for (char *slash; (slash = strrchr(folder + strlen(root) + strlen(m.folder), '/'));) {
        *slash = '\0';
        limit = fmin(limit, read_limit(folder));
    }
    return limit;
}

static double limit_of(const char *root, const char *controller, limit_reader *read_limit) {
    char group_line[LINE_BYTES], line[LINE_BYTES];
    const char *group = find_group(root, controller, group_line);
    FILE *mounts = group ? open_in(root, "proc/self/mountinfo") : NULL;
    double limit = INFINITY;
    for (mount m; mounts && fgets(line, sizeof line, mounts);)
        if (mounts_controller(line, controller, &m))
            limit = fmin(limit, limit_along(root, m, group, read_limit));
    if (mounts)
        (void)fclose(mounts);
    return limit;
}

/* The file's first or second number. NaN, which fmin passes over, if it is missing, "max" or -1. */
static double number_in(const char *folder, const char *name, bool is_second) {
    char line[64], *rest = line;
    FILE *file = open_in(folder, name);
    if (!file)
        return NAN;
    double number = fgets(line, sizeof line, file) ? strtod(line, &rest) : 0;
    (void)fclose(file);
    if (is_second && number > 0)
        number = strtod(rest, NULL);
    return number > 0 ? number : NAN;
}

static double read_bytes(const char *folder) {
    return fmin(number_in(folder, "memory.max", false), number_in(folder, "memory.limit_in_bytes", false));
}

static double read_cores(const char *folder) {
    return fmin(number_in(folder, "cpu.max", false) / number_in(folder, "cpu.max", true),
                number_in(folder, "cpu.cfs_quota_us", false) / number_in(folder, "cpu.cfs_period_us", false));
}

double lehr_control_group_bytes(const char *root) {
    return fmin(limit_of(root, "", read_bytes), limit_of(root, "memory", read_bytes));
}

double lehr_control_group_cores(const char *root) {
    return fmin(limit_of(root, "", read_cores), limit_of(root, "cpu", read_cores));
}

/* This machine. */

double lehr_machine_bytes(void) {
    return fmin((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), lehr_control_group_bytes(""));
}

double lehr_available_bytes(void) {
    static const char label[] = "MemAvailable:";
    FILE *file = fopen("/proc/meminfo", "re");
    double kibibytes = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            kibibytes = strtod(line + strlen(label), NULL);
    if (file)
        (void)fclose(file);
    return 1024 * kibibytes;
}

/* It is read once, as every step asks for it. */
int lehr_quota_cores(void) {
    static atomic_int cores;
    if (cores == 0)
        cores = (int)fmin(ceil(lehr_control_group_cores("")), INT_MAX);
    return cores;
}

int lehr_threads_within(int threads, int cores) {
    return threads <= cores || lehr_variable("OMP_NUM_THREADS") ? threads : cores;
}

int lehr_team_size(void) { return lehr_threads_within(omp_get_max_threads(), lehr_quota_cores()); }
