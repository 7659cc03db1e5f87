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
    HEAD_START_MS = 100, /* for mpiexec to see whose death came first */
    TIDYING_MS = 5000,   /* for mpiexec to remove its files, once the ranks are killed */
};

/* What is polled. The sockets that close queue up in an epoll, which keeps their order: mpiexec may have killed the
 * other ranks before this process gets to look. */
enum { SIGNALS, LISTENER, DEPARTURES, POLLED };

typedef struct {
    pid_t process;
    int socket; /* -1 once it is gone */
    lehr_rank_news news;
} rank;

typedef struct {
    int rank_count, arrived, alive;
    rank *ranks; /* in the order of their arrival */
    struct pollfd polled[POLLED];
    pid_t mpiexec; /* 0 once it is gone */
    int mpiexec_status, mpiexec_output;
    int stop_signal, told_status;
    const rank *dead; /* the first that went without a word */
    bool is_ending, may_restart;
    char *recipe; /* with room for PATH_MAX bytes; see lehr_rank_news */
} job;

static void signal_ranks(const job *j, int number) {
    for (int i = 0; i < j->arrived; i++)
        if (j->ranks[i].socket >= 0)
            (void)kill(j->ranks[i].process, number);
}

/* A rank that leads a process group takes its C compiler with it. */
static void kill_rank(const rank *r) {
    (void)kill(getpgid(r->process) == r->process ? -r->process : r->process, SIGKILL);
}

static void end_now(job *j) {
    j->is_ending = true;
    for (int i = 0; i < j->arrived; i++)
        if (j->ranks[i].socket >= 0)
            kill_rank(&j->ranks[i]);
}

static void welcome(job *j) {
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

static void see_off(job *j) {
    struct epoll_event departure;
    if (epoll_wait(j->polled[DEPARTURES].fd, &departure, 1, 0) != 1)
        return;
    rank *r = departure.data.ptr;
    while (lehr_launcher_socket_hear(r->socket, &r->news))
        j->told_status = j->told_status ? j->told_status : r->news.exit_status;
    if (*r->news.recipe)
        memcpy(j->recipe, r->news.recipe, sizeof r->news.recipe);
    (void)close(r->socket);
    r->socket = -1;
    j->alive--;
    if (j->is_ending || r->news.phase == LEHR_RANK_DONE)
        return;
    if (r->news.phase != LEHR_RANK_GIVES_UP) {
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

/* A signal waits until the ranks have been heard, so that mpiexec's end does not hide a rank's. */
static void watch(job *j) {
    while (j->mpiexec || j->alive > 0) {
        const int ready = poll(j->polled, POLLED, j->is_ending ? TIDYING_MS : -1);
        if (ready == 0 && j->mpiexec)
            (void)kill(j->mpiexec, SIGKILL);
        if (ready > 0 && j->polled[DEPARTURES].revents)
            see_off(j);
        if (ready > 0 && j->polled[LISTENER].revents)
            welcome(j);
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

static void name_the_dead(const job *j, lehr_error *error) {
    const int number = WEXITSTATUS(j->mpiexec_status) - LEHR_EXIT_BY_SIGNAL, which = j->dead->news.rank;
    if (number > 0 && number < NSIG)
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "rank %d died of signal %d (%s), so the others were ended%s", which,
                       number, strsignal(number),
                       number == SIGKILL ? "; if memory ran out, use fewer ranks or a smaller microbatch_size" : "");
    else
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "rank %d died, so the others were ended", which);
}

static int verdict(const job *j, lehr_error *error) {
    if (j->told_status && j->told_status < LEHR_EXIT_BY_SIGNAL)
        return j->told_status;
    if (j->stop_signal || j->told_status)
        return j->stop_signal ? LEHR_EXIT_BY_SIGNAL + j->stop_signal : j->told_status;
    if (j->mpiexec_status == 0 && !j->dead && j->arrived == j->rank_count)
        return EXIT_SUCCESS;
    if (WIFSIGNALED(j->mpiexec_status)) {
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "MPI's launcher died of signal %d (%s), so the ranks were ended",
                       WTERMSIG(j->mpiexec_status), strsignal(WTERMSIG(j->mpiexec_status)));
    } else if (j->dead && j->dead->news.phase == LEHR_RANK_JOINED) {
        name_the_dead(j, error);
    } else {
        show_mpiexec_output(j);
        lehr_error_set(error, LEHR_ERROR_INTERNAL, "MPI could not run %d ranks (exit status %d); see its words above",
                       j->rank_count, WEXITSTATUS(j->mpiexec_status));
    }
    return EXIT_FAILURE;
}

/* The signals stay blocked afterwards, so that none cuts the command's last words short. */
static int open_signals(void) {
    sigset_t set = lehr_stop_signals();
    const bool well = signal(SIGCHLD, SIG_DFL) != SIG_ERR && sigaddset(&set, SIGCHLD) == 0 &&
                      sigaddset(&set, SIGTSTP) == 0 && sigprocmask(SIG_BLOCK, &set, NULL) == 0;
    return well ? signalfd(-1, &set, SFD_CLOEXEC) : -1;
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
        exit_status = verdict(j, error);
        j->may_restart = (exit_status == LEHR_EXIT_TRY_AGAIN || error->status != LEHR_OK) && !j->stop_signal;
    }
    for (int i = 0; i < POLLED; i++)
        (void)close(j->polled[i].fd);
    (void)close(j->mpiexec_output);
    return exit_status;
}

/* A run goes on with its own recipe, since the user's may have been edited by now. Until its folder holds it, the
 * folder may hold an earlier run, so it starts as it did at first. */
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
