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

static lehr_mpi_world job = {.rank_count = 1};
static int launcher_socket = -1;
static lehr_rank_news news;
static lehr_watchdog *watchdog;
static bool is_hushed;
static bool is_stranded; /* one of several ranks, which cannot reach the others */

static void tell(lehr_rank_phase phase, int exit_status) {
    news.rank = lehr_find_launch().rank;
    news.phase = phase;
    news.exit_status = exit_status;
    if (launcher_socket >= 0)
        lehr_launcher_socket_tell(launcher_socket, &news);
}

/* Starting. */

static bool reach_command(lehr_error *error) {
    if (!lehr_launcher_socket_connect(&launcher_socket, error))
        return false;
    if (launcher_socket >= 0) {
        const sigset_t stops = lehr_stop_signals();
        (void)sigprocmask(SIG_UNBLOCK, &stops, NULL); /* MPICH's launcher hands its own mask down */
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)signal(SIGTTOU, SIG_IGN); /* to the terminal, a rank is in the background */
    }
    tell(LEHR_RANK_STARTED, 0);
    return true;
}

bool lehr_become_rank(lehr_error *error) {
    is_stranded = !reach_command(error) || !lehr_enter_mpi_world(&job, error);
    if (is_stranded)
        return false;
    tell(LEHR_RANK_JOINED, 0);
    return job.rank == 0 || freopen("/dev/null", "w", stdout) ||
           lehr_error_set(error, LEHR_ERROR_FILE, "cannot open /dev/null; check that it exists");
}

int lehr_ranks_of_job(void) { return job.mpi || launcher_socket >= 0 ? job.rank_count : 0; }

static void write_with_rank(void *user, const char *message) {
    (void)user;
    static const char program[] = "lehr: ";
    const size_t skipped = strncmp(message, program, strlen(program)) == 0 ? strlen(program) : 0;
    if (!is_hushed)
        (void)fprintf(stderr, "%s%srank %d: %s\n", lehr_clear_line(), program, job.rank, message + skipped);
}

lehr_status lehr_join_job(lehr_context *context) {
    if (job.rank > 0)
        lehr_set_log_writer(context, write_with_rank, NULL);
    return job.mpi ? lehr_join_ranks(context) : LEHR_OK;
}

void lehr_hush_other_ranks(bool hushed) { is_hushed = hushed; }

bool lehr_can_restart(void) { return launcher_socket >= 0; }

void lehr_restart_from(const char *recipe) {
    (void)snprintf(news.recipe, sizeof news.recipe, "%s", recipe);
    tell(LEHR_RANK_JOINED, 0);
}

/* Stalls. */

static void give_up(int exit_status) {
    tell(LEHR_RANK_GIVES_UP, exit_status);
    if (launcher_socket >= 0)
        _exit(exit_status);
    job.mpi->end_job(exit_status);
}

static void warn_of_stall(const char *message) {
    (void)fprintf(stderr, "%slehr: warning: %s\n", lehr_clear_line(), message);
}

static void end_stalled_job(const char *message) {
    (void)fprintf(stderr, "%slehr: error: %s\n", lehr_clear_line(), message);
    give_up(LEHR_EXIT_TRY_AGAIN);
}

void lehr_watch_for_stalls(lehr_context *context, double timeout) {
    if (job.mpi)
        watchdog =
            lehr_start_watchdog(context, &job, &(lehr_watchdog_options){timeout, warn_of_stall, end_stalled_job});
}

void lehr_stop_watching(void) {
    lehr_stop_watchdog(watchdog);
    watchdog = NULL;
}

/* Ending. */

static bool has_failed(const lehr_farewell *farewell) { return *farewell->message; }
static bool has_lost_contact(const lehr_farewell *farewell) { return farewell->exit_status == LEHR_EXIT_TRY_AGAIN; }

/* The first rank to have failed by itself, or to have lost contact; or else the first to have been stopped, or the
 * first to have left. */
static int speaker_of(const lehr_farewell *all) {
    int stopped = -1, done = -1;
    for (int rank = job.rank_count - 1; rank >= 0; rank--) {
        stopped = all[rank].exit_status > 0 ? rank : stopped;
        done = all[rank].exit_status == 0 ? rank : done;
    }
    for (int rank = 0; rank < job.rank_count; rank++)
        if (has_failed(&all[rank]) && !has_lost_contact(&all[rank]))
            return rank;
    for (int rank = 0; rank < job.rank_count; rank++)
        if (has_failed(&all[rank]))
            return rank;
    return stopped >= 0 ? stopped : done;
}

static int count_alike(const lehr_farewell *all, int count, const char *message) {
    int alike = 0;
    for (int rank = 0; rank < count; rank++)
        alike += strcmp(all[rank].message, message) == 0;
    return alike;
}

/* The library names the rank when it hands one rank's error to the others. */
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

/* Such a copy gives way to the original. */
static bool is_echo(const lehr_farewell *all, const char *message) {
    for (int rank = 0; rank < job.rank_count; rank++) {
        char copy[LEHR_MESSAGE_BYTES];
        (void)snprintf(copy, sizeof copy, "rank %d: %s", rank, all[rank].message);
        if (strcmp(message, copy) == 0)
            return true;
    }
    return false;
}

/* That a rank has lost contact follows from another's error, so only the speaker tells it. */
static void tell_errors(const lehr_farewell *all) {
    for (int rank = 0, lines = 0; rank < job.rank_count && lines < MAX_LINES; rank++) {
        const char *message = all[rank].message;
        if (!has_failed(&all[rank]) || (has_lost_contact(&all[rank]) && rank != job.rank) ||
            count_alike(all, rank, message) > 0 || is_echo(all, message))
            continue;
        const int alike = count_alike(all, job.rank_count, message);
        char who[64] = "all ranks: ";
        if (alike < job.rank_count)
            (void)snprintf(who, sizeof who, alike > 1 ? "rank %d and %d more: " : "rank %d: ", rank, alike - 1);
        (void)fprintf(stderr, "%slehr: error: %s%s\n", lehr_clear_line(), names_a_rank(message) ? "" : who, message);
        lines++;
    }
}

/* For a rank that must not end the job before another has had its say. */
static void await_the_end(int exit_status) {
    enum { SECONDS = 10 };
    for (unsigned left = SECONDS; left > 0;)
        left = sleep(left);
    give_up(exit_status);
}

static int end_with_job(const lehr_farewell *mine, lehr_farewell *all) {
    const bool all_have_left = job.mpi->take_leave(mine, all);
    lehr_farewell *speaker = &all[speaker_of(all)];
    if (!all_have_left && !has_failed(speaker))
        *speaker = (lehr_farewell){EXIT_FAILURE, "it ended before the others; give all ranks the same command"};
    const int exit_status = speaker->exit_status;
    if (speaker == &all[job.rank])
        tell_errors(all);
    else if (!all_have_left)
        await_the_end(exit_status);
    if (!all_have_left)
        give_up(exit_status);
    return exit_status;
}

static int end_as_rank(int exit_status, const char *complaint) {
    lehr_farewell mine = {.exit_status = exit_status}, *all = calloc((size_t)job.rank_count, sizeof *all);
    (void)snprintf(mine.message, sizeof mine.message, "%s", complaint);
    if (!all) {
        (void)fprintf(stderr, "lehr: error: rank %d: %s\n", job.rank, *complaint ? complaint : "out of memory");
        give_up(EXIT_FAILURE);
        return EXIT_FAILURE;
    }
    exit_status = end_with_job(&mine, all);
    free(all);
    tell(LEHR_RANK_DONE, exit_status);
    return launcher_socket >= 0 ? EXIT_SUCCESS
                                : exit_status; /* the command has the status, and spares mpiexec its alarm */
}

/* The first rank of each host speaks. The others give it time to, as their exit may end the job. */
static int end_stranded(int exit_status, const char *complaint) {
    if (lehr_find_launch().is_first_on_host)
        (void)fprintf(stderr, "lehr: error: %s\n", complaint);
    else
        (void)sleep(1);
    tell(LEHR_RANK_GIVES_UP, exit_status);
    return exit_status;
}

/* A shell goes on with its script unless the command dies of the Ctrl-C. */
static void die_of_interrupt(void) {
    sigset_t set;
    if (signal(SIGINT, SIG_DFL) != SIG_ERR && sigemptyset(&set) == 0 && sigaddset(&set, SIGINT) == 0 &&
        sigprocmask(SIG_UNBLOCK, &set, NULL) == 0)
        (void)raise(SIGINT);
}

int lehr_end_process(int exit_status, const char *complaint) {
    if (is_stranded)
        return end_stranded(exit_status, complaint);
    if (job.mpi)
        return end_as_rank(exit_status, complaint);
    if (*complaint)
        (void)fprintf(stderr, "lehr: error: %s\n", complaint);
    tell(LEHR_RANK_DONE, exit_status);
    if (exit_status == LEHR_EXIT_BY_SIGNAL + SIGINT)
        die_of_interrupt();
    return exit_status;
}
