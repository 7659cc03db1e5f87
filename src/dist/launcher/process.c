#include "dist/launcher/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "dist/launch.h"
#include "dist/launcher/socket.h"
#include "dist/launcher/stop.h"
#include "dist/launcher/watchdog.h"
#include "dist/mpi_world.h"

enum { MAX_LINES = 8 };

static lehr_mpi_world world = {.rank_count = 1};
static int launcher_socket = -1;
static lehr_rank_status status;
static lehr_watchdog *watchdog;
static bool is_muted;
static bool is_disconnected; /* this is one of several ranks, and it cannot reach the others */

static void send_status(lehr_rank_phase phase, int exit_status) {
    status.rank = lehr_find_launch().rank;
    status.phase = phase;
    status.exit_status = exit_status;
    if (launcher_socket >= 0)
        lehr_launcher_socket_send(launcher_socket, &status);
}

/* Starting. */

static bool reach_command(lehr_error *error) {
    if (!lehr_launcher_socket_connect(&launcher_socket, error))
        return false;
    if (launcher_socket >= 0) {
        const sigset_t stops = lehr_stop_signals();
        (void)sigprocmask(SIG_UNBLOCK, &stops, NULL); /* MPICH's launcher passes its own mask on */
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)signal(SIGTTOU, SIG_IGN); /* to the terminal, a rank is in the background */
    }
    send_status(LEHR_RANK_STARTED, 0);
    return true;
}

bool lehr_become_rank(lehr_error *error) {
    is_disconnected = !reach_command(error) || !lehr_enter_mpi_world(&world, error);
    if (is_disconnected)
        return false;
    send_status(LEHR_RANK_JOINED, 0);
    return world.rank == 0 || freopen("/dev/null", "w", stdout) ||
           lehr_error_set(error, LEHR_ERROR_FILE, "cannot open /dev/null; check that it exists");
}

int lehr_ranks_of_job(void) { return world.mpi || launcher_socket >= 0 ? world.rank_count : 0; }

static void write_with_rank(void *user, const char *message) {
    (void)user;
    static const char program[] = "lehr: ";
    const size_t skipped = strncmp(message, program, strlen(program)) == 0 ? strlen(program) : 0;
    if (!is_muted)
        (void)fprintf(stderr, "%s%srank %d: %s\n", lehr_clear_line(), program, world.rank, message + skipped);
}

lehr_status lehr_join_job(lehr_context *context) {
    if (world.rank > 0)
        lehr_set_log_writer(context, write_with_rank, NULL);
    return world.mpi ? lehr_join_ranks(context) : LEHR_OK;
}

void lehr_mute_other_ranks(bool muted) { is_muted = muted; }

bool lehr_can_restart(void) { return launcher_socket >= 0; }

void lehr_restart_from(const char *recipe) {
    (void)snprintf(status.recipe, sizeof status.recipe, "%s", recipe);
    send_status(LEHR_RANK_JOINED, 0);
}

/* Stalls. */

static void abort_job(int exit_status) {
    send_status(LEHR_RANK_ABORTED, exit_status);
    if (launcher_socket >= 0)
        _exit(exit_status);
    world.mpi->end_job(exit_status);
}

static void warn_of_stall(const char *message) {
    (void)fprintf(stderr, "%slehr: warning: %s\n", lehr_clear_line(), message);
}

static void end_stalled_job(const char *message) {
    (void)fprintf(stderr, "%slehr: error: %s\n", lehr_clear_line(), message);
    abort_job(LEHR_EXIT_TRY_AGAIN);
}

void lehr_watch_for_stalls(lehr_context *context, double timeout) {
    if (world.mpi)
        watchdog =
            lehr_start_watchdog(context, &world, &(lehr_watchdog_options){timeout, warn_of_stall, end_stalled_job});
}

void lehr_stop_watching(void) {
    lehr_stop_watchdog(watchdog);
    watchdog = NULL;
}

/* Ending. */

static bool has_failed(const lehr_exit_report *report) { return *report->message; }
static bool has_lost_contact(const lehr_exit_report *report) { return report->exit_status == LEHR_EXIT_TRY_AGAIN; }

/* The rank that prints the errors: the first that failed by itself, or else that lost contact, or else that was
 * stopped, or else that finished. */
static int reporter_of(const lehr_exit_report *all) {
    int stopped = -1, done = -1;
    for (int rank = world.rank_count - 1; rank >= 0; rank--) {
        stopped = all[rank].exit_status > 0 ? rank : stopped;
        done = all[rank].exit_status == 0 ? rank : done;
    }
    for (int rank = 0; rank < world.rank_count; rank++)
        if (has_failed(&all[rank]) && !has_lost_contact(&all[rank]))
            return rank;
    for (int rank = 0; rank < world.rank_count; rank++)
        if (has_failed(&all[rank]))
            return rank;
    return stopped >= 0 ? stopped : done;
}

static int count_equal(const lehr_exit_report *all, int count, const char *message) {
    int equal = 0;
    for (int rank = 0; rank < count; rank++)
        equal += strcmp(all[rank].message, message) == 0;
    return equal;
}

/* lehr_agree_on_error puts "rank N:" into a message that it passes to the other ranks. */
static bool names_a_rank(const char *message) {
    static const char word[] = "rank ";
    for (const char *at = message; (at = strstr(at, word)); at++) {
        const char *number = at + strlen(word);
        const size_t digits = strspn(number, "0123456789");
        if (digits > 0 && number[digits] == ':' && (at == message || at[-1] == ' '))
            return true;
    }
    return false;
}

/* Whether the message is such a copy of another rank's message. */
static bool is_forwarded_copy(const lehr_exit_report *all, const char *message) {
    for (int rank = 0; rank < world.rank_count; rank++) {
        char copy[LEHR_MESSAGE_BYTES];
        (void)snprintf(copy, sizeof copy, "rank %d: %s", rank, all[rank].message);
        if (strcmp(message, copy) == 0)
            return true;
    }
    return false;
}

/* Lost contact is a consequence of another rank's error, so it is printed only for the printing rank itself. */
static void print_errors(const lehr_exit_report *all) {
    for (int rank = 0, lines = 0; rank < world.rank_count && lines < MAX_LINES; rank++) {
        const char *message = all[rank].message;
        if (!has_failed(&all[rank]) || (has_lost_contact(&all[rank]) && rank != world.rank) ||
            count_equal(all, rank, message) > 0 || is_forwarded_copy(all, message))
            continue;
        const int equal = count_equal(all, world.rank_count, message);
        char who[64] = "all ranks: ";
        if (equal < world.rank_count)
            (void)snprintf(who, sizeof who, equal > 1 ? "rank %d and %d more: " : "rank %d: ", rank, equal - 1);
        (void)fprintf(stderr, "%slehr: error: %s%s\n", lehr_clear_line(), names_a_rank(message) ? "" : who, message);
        lines++;
    }
}

/* Waits, so that this rank does not end the job before another has printed the errors. */
static void wait_then_abort(int exit_status) {
    enum { SECONDS = 10 };
    for (unsigned left = SECONDS; left > 0;)
        left = sleep(left);
    abort_job(exit_status);
}

static int end_with_job(const lehr_exit_report *mine, lehr_exit_report *all) {
    const bool all_have_left = world.mpi->exchange_exit_reports(mine, all);
    lehr_exit_report *reporter = &all[reporter_of(all)];
    if (!all_have_left && !has_failed(reporter))
        *reporter = (lehr_exit_report){EXIT_FAILURE, "it ended before the others; give all ranks the same command"};
    const int exit_status = reporter->exit_status;
    if (reporter == &all[world.rank])
        print_errors(all);
    else if (!all_have_left)
        wait_then_abort(exit_status);
    if (!all_have_left)
        abort_job(exit_status);
    return exit_status;
}

static int end_as_rank(int exit_status, const char *message) {
    lehr_exit_report mine = {.exit_status = exit_status}, *all = calloc((size_t)world.rank_count, sizeof *all);
    (void)snprintf(mine.message, sizeof mine.message, "%s", message);
    if (!all) {
        (void)fprintf(stderr, "lehr: error: rank %d: %s\n", world.rank, *message ? message : "out of memory");
        abort_job(EXIT_FAILURE);
        return EXIT_FAILURE;
    }
    exit_status = end_with_job(&mine, all);
    free(all);
    send_status(LEHR_RANK_DONE, exit_status);
    return launcher_socket >= 0 ? EXIT_SUCCESS
                                /* the command has the status, and a non-zero one would make mpiexec print a warning */
                                : exit_status;
}

/* The first rank of each host prints the error. The others wait for that, as their exit may end the job. */
static int end_disconnected(int exit_status, const char *message) {
    if (lehr_find_launch().is_first_on_host)
        (void)fprintf(stderr, "lehr: error: %s\n", message);
    else
        (void)sleep(1);
    send_status(LEHR_RANK_ABORTED, exit_status);
    return exit_status;
}

/* A shell continues its script after Ctrl-C unless the command dies of SIGINT. */
static void die_of_interrupt(void) {
    sigset_t set;
    if (signal(SIGINT, SIG_DFL) != SIG_ERR && sigemptyset(&set) == 0 && sigaddset(&set, SIGINT) == 0 &&
        sigprocmask(SIG_UNBLOCK, &set, NULL) == 0)
        (void)raise(SIGINT);
}

int lehr_end_process(int exit_status, const char *message) {
    if (is_disconnected)
        return end_disconnected(exit_status, message);
    if (world.mpi)
        return end_as_rank(exit_status, message);
    if (*message)
        (void)fprintf(stderr, "lehr: error: %s\n", message);
    send_status(LEHR_RANK_DONE, exit_status);
    if (exit_status == LEHR_EXIT_BY_SIGNAL + SIGINT)
        die_of_interrupt();
    return exit_status;
}
