#include "dist/launcher/mpiexec.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/text.h"
#include "dist/launcher/stop.h"
#include "dist/mpi_world.h"

typedef LEHR_LIST(const char *) word_list;

static void add_words(lehr_arena *arena, word_list *list, const char *const *words) {
    for (; *words; words++)
        LEHR_PUSH(arena, *list, *words);
}

static const char *this_program(lehr_arena *arena) {
    char path[PATH_MAX];
    const ssize_t length = readlink("/proc/self/exe", path, sizeof path);
    if (length < 0)
        lehr_error_set(arena->error, LEHR_ERROR_FILE, "cannot read /proc/self/exe: %s; start the ranks with mpirun",
                       strerror(errno));
    return lehr_format(arena, "%.*s", length < 0 ? 0 : (int)length, path);
}

static char *const *command_line(lehr_arena *arena, const lehr_mpi_plugin *mpi, int rank_count, char *const *words) {
    for (char *const *word = words; *word; word++)
        if (strcmp(*word, ":") == 0)
            lehr_error_set(arena->error, LEHR_ERROR_ARGUMENT,
                           "an argument is \":\", after which MPI would start another program; write ./: for a file");
    word_list line = {0};
    LEHR_PUSH(arena, line, access(mpi->launcher, X_OK) == 0 ? mpi->launcher : "mpiexec");
    add_words(arena, &line, mpi->launcher_options);
    add_words(arena, &line, (const char *[]){"-n", lehr_format(arena, "%d", rank_count), this_program(arena), NULL});
    add_words(arena, &line, (const char *const *)words);
    LEHR_PUSH(arena, line, NULL);
    return (char *const *)line.at;
}

/* Some containers forbid the system call that Open MPI uses to copy between processes, and it then warns at each
 * message. */
static bool may_read_other_processes(void) {
    char from = 0, to;
    return process_vm_readv(getpid(), &(struct iovec){&to, 1}, 1, &(struct iovec){&from, 1}, 1, 0) == 1;
}

static void set_defaults(lehr_arena *arena, const lehr_mpi_plugin *mpi) {
    for (const char *const *setting = mpi->launcher_environment; *setting; setting++) {
        const char *value = strchr(*setting, '=') + 1;
        (void)setenv(lehr_format(arena, "%.*s", (int)(value - 1 - *setting), *setting), value, 0);
    }
    /* By default a user's jobs share one folder, which one of them may remove just as another starts. */
    const char *folder = lehr_format(arena, "%s/ompi.lehr.%ld", lehr_temporary_parent("/tmp"), (long)getpid());
    (void)setenv("OMPI_MCA_orte_top_session_dir", folder, 0);
    if (!may_read_other_processes())
        (void)setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
}

/* Slurm and systemd send SIGTERM to every process of a job, and mpiexec would then kill the ranks before they stop
 * cleanly. So it runs with the stop signals blocked, and gets SIGHUP when this process dies. */
static _Noreturn void become_mpiexec(char *const *line, int output, pid_t parent) {
    const sigset_t stops = lehr_stop_signals();
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
        setpgid(0, 0) == 0 && sigprocmask(SIG_SETMASK, &stops, NULL) == 0 && signal(SIGHUP, SIG_DFL) != SIG_ERR &&
        prctl(PR_SET_PDEATHSIG, SIGHUP) == 0 && getppid() == parent)
        (void)execvp(line[0], line);
    (void)dprintf(output, "cannot run %s: %s\n", line[0], strerror(errno));
    _exit(EXIT_FAILURE);
}

pid_t lehr_start_mpiexec(int rank_count, char *const *words, int output, lehr_error *error) {
    const lehr_mpi_plugin *mpi = lehr_load_mpi(error);
    if (!mpi)
        return -1;
    lehr_arena arena = {.error = error};
    char *const *line = command_line(&arena, mpi, rank_count, words);
    set_defaults(&arena, mpi);
    const pid_t parent = getpid(), child = error->status == LEHR_OK ? fork() : -1;
    if (child == 0)
        become_mpiexec(line, output, parent);
    if (child < 0)
        lehr_error_set(error, LEHR_ERROR_MEMORY, "cannot start a process: %s; use fewer ranks", strerror(errno));
    lehr_arena_release(&arena);
    return child;
}
