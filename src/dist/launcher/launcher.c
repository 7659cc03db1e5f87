#include "dist/launcher/launcher.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dist/launcher/mpiexec.h"
#include "dist/launcher/socket.h"
#include "dist/launcher/stop.h"

enum {
    MAX_RANKS_PER_CORE = 16,
    HEAD_START_MS = 100, /* lets mpiexec notice which rank died first, before the others are killed */
    CLEANUP_MS = 5000,   /* for mpiexec to remove its files, once the ranks are killed */
};

/* The polled descriptors. Sockets that close are queued in an epoll, which keeps their order: mpiexec may kill the
 * other ranks before this process sees the first death. */
enum { SIGNALS, LISTENER, DEPARTURES, POLLED };

typedef struct {
    pid_t process;
    int socket; /* -1 once it is gone */
    lehr_rank_status status;
} rank;

typedef struct {
    int rank_count, arrived, alive;
    rank *ranks; /* in the order of their arrival */
    struct pollfd polled[POLLED];
    pid_t mpiexec; /* 0 once it is gone */
    int mpiexec_status, mpiexec_output;
    int stop_signal, reported_status;
    const rank *dead; /* the first rank that exited without reporting */
    bool is_ending, may_restart;
    char *recipe; /* with room for PATH_MAX bytes; see lehr_rank_status */
} job;

static void signal_ranks(const job *j, int number) {
    for (int i = 0; i < j->arrived; i++)
        if (j->ranks[i].socket >= 0)
            (void)kill(j->ranks[i].process, number);
}

/* If the rank leads a process group, its C compiler is killed too. */
static void kill_rank(const rank *r) {
    (void)kill(getpgid(r->process) == r->process ? -r->process : r->process, SIGKILL);
}

static void end_now(job *j) {
    j->is_ending = true;
    for (int i = 0; i < j->arrived; i++)
        if (j->ranks[i].socket >= 0)
            kill_rank(&j->ranks[i]);
}

static void accept_rank(job *j) {
    rank *r = &j->ranks[j->arrived];
    r->socket = lehr_launcher_socket_accept(j->polled[LISTENER].fd, &r->process);
    if (r->socket < 0)
        return;
    struct epoll_event departure = {.events = EPOLLRDHUP, .data.ptr = r};
    if (epoll_ctl(j->polled[DEPARTURES].fd, EPOLL_CTL_ADD, r->socket, &departure) != 0) {
        kill_rank(r);
        (void)close(r->socket);
        return;
    }
    j->arrived++;
    j->alive++;
    if (j->arrived == j->rank_count)
        j->polled[LISTENER].events = 0;
    if (j->is_ending)
        kill_rank(r);
}

static void handle_departure(job *j) {
    struct epoll_event departure;
    if (epoll_wait(j->polled[DEPARTURES].fd, &departure, 1, 0) != 1)
        return;
    rank *r = departure.data.ptr;
    while (lehr_launcher_socket_receive(r->socket, &r->status))
        j->reported_status = j->reported_status ? j->reported_status : r->status.exit_status;
    if (*r->status.recipe)
        memcpy(j->recipe, r->status.recipe, sizeof r->status.recipe);
    (void)close(r->socket);
    r->socket = -1;
    j->alive--;
    if (j->is_ending || r->status.phase == LEHR_RANK_DONE)
        return;
    if (r->status.phase != LEHR_RANK_ABORTED) {
        j->dead = r;
        (void)poll(NULL, 0, HEAD_START_MS);
    }
    end_now(j);
}

/* A rank that is not yet training dies of SIGUSR1, which ends the others too. */
static void ask_to_stop(job *j, int number) {
    if (j->arrived < j->rank_count || (j->stop_signal && number == SIGINT)) {
        end_now(j);
    } else if (!j->stop_signal) {
        if (number == SIGINT)
            lehr_say_stopping();
        signal_ranks(j, SIGUSR1);
    }
    j->stop_signal = j->stop_signal ? j->stop_signal : number;
}

static void suspend(const job *j) {
    signal_ranks(j, SIGSTOP);
    (void)raise(SIGSTOP);
    signal_ranks(j, SIGCONT);
}

static void reap(job *j) {
    if (!j->mpiexec || waitpid(j->mpiexec, &j->mpiexec_status, WNOHANG) != j->mpiexec)
        return;
    j->mpiexec = 0;
    end_now(j);
}

static void take_signal(job *j) {
    struct signalfd_siginfo signal;
    if (read(j->polled[SIGNALS].fd, &signal, sizeof signal) != (ssize_t)sizeof signal)
        return;
    if (signal.ssi_signo == SIGCHLD)
        reap(j);
    else if (signal.ssi_signo == SIGTSTP)
        suspend(j);
    else
        ask_to_stop(j, (int)signal.ssi_signo);
}

/* Signals are handled only when no socket is ready, so that mpiexec's exit does not hide a rank's status. */
static void watch(job *j) {
    while (j->mpiexec || j->alive > 0) {
        const int ready = poll(j->polled, POLLED, j->is_ending ? CLEANUP_MS : -1);
        if (ready == 0 && j->mpiexec)
            (void)kill(j->mpiexec, SIGKILL);
        if (ready > 0 && j->polled[DEPARTURES].revents)
            handle_departure(j);
        if (ready > 0 && j->polled[LISTENER].revents)
            accept_rank(j);
        if (ready == 1 && j->polled[SIGNALS].revents)
            take_signal(j);
    }
}

static void show_mpiexec_output(const job *j) {
    char block[4096];
    ssize_t size;
    for (off_t at = 0; (size = pread(j->mpiexec_output, block, sizeof block, at)) > 0; at += size)
        (void)fwrite(block, 1, (size_t)size, stderr);
}

static void report_death(const job *j, lehr_error *error) {
    const int number = WEXITSTATUS(j->mpiexec_status) - LEHR_EXIT_BY_SIGNAL, which = j->dead->status.rank;
    if (number > 0 && number < NSIG)
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "rank %d died of signal %d (%s), so the others were ended%s", which,
                       number, strsignal(number),
                       number == SIGKILL ? "; if memory ran out, use fewer ranks or a smaller microbatch_size" : "");
    else
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "rank %d died, so the others were ended", which);
}

static int exit_status_of(const job *j, lehr_error *error) {
    if (j->reported_status && j->reported_status < LEHR_EXIT_BY_SIGNAL)
        return j->reported_status;
    if (j->stop_signal || j->reported_status)
        return j->stop_signal ? LEHR_EXIT_BY_SIGNAL + j->stop_signal : j->reported_status;
    if (j->mpiexec_status == 0 && !j->dead && j->arrived == j->rank_count)
        return EXIT_SUCCESS;
    if (WIFSIGNALED(j->mpiexec_status)) {
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "MPI's launcher died of signal %d (%s), so the ranks were ended",
                       WTERMSIG(j->mpiexec_status), strsignal(WTERMSIG(j->mpiexec_status)));
    } else if (j->dead && j->dead->status.phase == LEHR_RANK_JOINED) {
        report_death(j, error);
    } else {
        show_mpiexec_output(j);
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "MPI could not run %d ranks (exit status %d); see its words above",
                       j->rank_count, WEXITSTATUS(j->mpiexec_status));
    }
    return EXIT_FAILURE;
}

/* The signals stay blocked afterwards, so that none interrupts the command's last messages. */
static int open_signals(void) {
    sigset_t set = lehr_stop_signals();
    const bool ok = signal(SIGCHLD, SIG_DFL) != SIG_ERR && sigaddset(&set, SIGCHLD) == 0 &&
                    sigaddset(&set, SIGTSTP) == 0 && sigprocmask(SIG_BLOCK, &set, NULL) == 0;
    return ok ? signalfd(-1, &set, SFD_CLOEXEC) : -1;
}

static int run_job(job *j, char *const *words, lehr_error *error) {
    const int signals = open_signals(), listener = lehr_launcher_socket_listen(error),
              departures = epoll_create1(EPOLL_CLOEXEC);
    j->mpiexec_output = memfd_create("mpiexec", MFD_CLOEXEC);
    if (signals < 0 || departures < 0 || j->mpiexec_output < 0)
        lehr_error_set(error, LEHR_ERROR_FILE, "cannot prepare for the ranks: %s; start them with mpirun",
                       strerror(errno));
    j->polled[SIGNALS] = (struct pollfd){.fd = signals, .events = POLLIN};
    j->polled[LISTENER] = (struct pollfd){.fd = listener, .events = POLLIN};
    j->polled[DEPARTURES] = (struct pollfd){.fd = departures, .events = POLLIN};
    j->mpiexec = error->status == LEHR_OK ? lehr_start_mpiexec(j->rank_count, words, j->mpiexec_output, error) : -1;
    int exit_status = EXIT_FAILURE;
    if (j->mpiexec >= 0) {
        watch(j);
        if (j->dead || j->mpiexec_status != 0)
            (void)fputs(lehr_clear_line(), stderr);
        exit_status = exit_status_of(j, error);
        j->may_restart = (exit_status == LEHR_EXIT_TRY_AGAIN || error->status != LEHR_OK) && !j->stop_signal;
    }
    for (int i = 0; i < POLLED; i++)
        (void)close(j->polled[i].fd);
    (void)close(j->mpiexec_output);
    return exit_status;
}

/* A restart resumes with the run's own copy of the recipe, since the user's file may have been edited. Before the run
 * has taken over its folder, that may still hold an earlier run, so the restart uses the original arguments. */
static int run_with_restarts(const lehr_launch_options *o, rank *ranks, lehr_error *error) {
    char recipe[PATH_MAX] = "";
    char *const resuming[] = {o->words[0],      recipe, (char *)"resume=true", o->trace ? (char *)"--trace" : NULL,
                              (char *)o->trace, NULL};
    for (int restarts = 0;; restarts++) {
        memset(ranks, 0, (size_t)o->rank_count * sizeof *ranks);
        job j = {.rank_count = o->rank_count, .ranks = ranks, .recipe = recipe};
        const int exit_status = run_job(&j, *recipe ? resuming : o->words, error);
        if (!j.may_restart || restarts == o->max_restarts)
            return exit_status;
        if (error->status != LEHR_OK)
            (void)fprintf(stderr, "lehr: warning: %s\n", error->message);
        (void)fprintf(stderr, "lehr: restart %d of %d, %s\n", restarts + 1, o->max_restarts,
                      *recipe ? "from the latest checkpoint if there is one" : "from the beginning");
        *error = (lehr_error){0};
    }
}

int lehr_launch_ranks(const lehr_launch_options *options, lehr_error *error) {
    const int rank_count = options->rank_count;
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (rank_count > MAX_RANKS_PER_CORE * cores) {
        lehr_error_set(error, LEHR_ERROR_ARGUMENT,
                       "-n is %d, but this host has %ld cores; use at most %ld, or several hosts through mpirun",
                       rank_count, cores, MAX_RANKS_PER_CORE * cores);
        return EXIT_FAILURE;
    }
    rank *ranks = calloc((size_t)rank_count, sizeof(rank));
    int exit_status = EXIT_FAILURE;
    if (ranks)
        exit_status = run_with_restarts(options, ranks, error);
    else
        lehr_error_no_memory(error, (size_t)rank_count * sizeof(rank));
    free(ranks);
    return exit_status;
}
