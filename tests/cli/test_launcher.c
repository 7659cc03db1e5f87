/* How a job of several ranks starts, fails, stops and ends: under -n, and under a user's own launcher. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "support/command.h"
#include "support/mpirun.h"
#include "support/terminal.h"

#define TRAIN LEHR_COMMAND, "train", "recipe.yaml"
#define start(s, ...) scratch_start(s, (const char *const[]){__VA_ARGS__, NULL})
#define ENDLESS "max_duration=1e9ba"

/* Gives up after a time that no machine needs. */
#define wait_until(condition)                                                                                          \
    for (const double since = lehr_seconds(); !(condition); (void)usleep(10000))                                       \
    assert_true(lehr_seconds() - since < 120)

static scratch *with_recipe(void **state) {
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: mlp, widths: [4, 8, 2]}\n"
                       "data: {name: synthetic, count: 12, input_shape: [4], target_shape: [2]}\n"
                       "batch_size: 6\n"
                       "max_duration: 4ba\n"
                       "backend: eager\n"
                       "out: run\n");
    return *state;
}

static bool has_trained(scratch *s) {
    struct stat file;
    return stat(scratch_path(s, "run/metrics.jsonl"), &file) == 0 && file.st_size > 0;
}

static bool has_logged(scratch *s, const char *part) {
    size_t size;
    char *log = lehr_read_file(scratch_path(s, "run/metrics.jsonl"), 1 << 30, &size, &(lehr_error){0});
    const bool has = log && memmem(log, size, part, strlen(part));
    free(log);
    return has;
}

static bool file_holds(const char *path, const char *part) {
    size_t size;
    char *bytes = lehr_read_file(path, 1 << 20, &size, &(lehr_error){0});
    const bool holds = bytes && memmem(bytes, size, part, strlen(part) + 1);
    free(bytes);
    return holds;
}

/* The test's own processes are those that work in its folder. Gives one whose /proc file has a word that ends in
 * `part`, or 0. */
static pid_t find_process(scratch *s, const char *file, const char *part) {
    const char **folders;
    char own[PATH_MAX], found[PATH_MAX];
    assert_non_null(realpath(s->path, own));
    for (int i = scratch_find(s, "/proc/[0-9]*", &folders) - 1; i >= 0; i--)
        if (realpath(lehr_format(&s->arena, "%s/cwd", folders[i]), found) && strcmp(found, own) == 0 &&
            file_holds(lehr_format(&s->arena, "%s/%s", folders[i], file), part))
            return (pid_t)strtol(strrchr(folders[i], '/') + 1, NULL, 10);
    return 0;
}

static pid_t any_process(scratch *s) { return find_process(s, "cmdline", ""); }

static pid_t find_mpiexec(scratch *s) { return find_process(s, "cmdline", "localhost"); }

static pid_t find_rank(scratch *s, int rank) {
    const pid_t found = find_process(s, "environ", lehr_format(&s->arena, "OMPI_COMM_WORLD_RANK=%d", rank));
    return found ? found : find_process(s, "environ", lehr_format(&s->arena, "PMI_RANK=%d", rank));
}

static void send_signal(pid_t process, int number) {
    assert_true(process > 0);
    assert_int_equal(kill(process, number), 0);
}

static scratch_child start_endless_job(scratch *s, const char *ranks) {
    const scratch_child job = start(s, TRAIN, ENDLESS, "-n", ranks);
    wait_until(has_trained(s));
    return job;
}

static void assert_told_once(scratch_result result, int status, const char *part) {
    const char *line = strstr(result.err, "lehr: error: ");
    if (result.status != status || !line || strstr(line + 1, "lehr: error: ") || *result.out)
        fail_msg("wanted exit status %d and one error, but got %d: %s%s", status, result.status, result.out,
                 result.err);
    assert_contains(line, part);
}

/* Results. */

static void any_launcher_gives_the_same_result(void **state) {
    scratch *s = with_recipe(state);
    const scratch_result own = expect_success(scratch_run(s, TRAIN, "-n", "3"));
    const scratch_result users = expect_success(mpirun(s, "-n", "3", TRAIN, "out=other"));
    assert_contains(own.out, "trained 4 steps");
    assert_int_equal(count_lines(own.out), count_lines(expect_success(scratch_run(s, TRAIN, "out=alone")).out));
    assert_int_equal(count_lines(own.out), count_lines(users.out));
    assert_int_equal(count_lines(own.err), count_lines(users.err));
    assert_true(same_files(s, "run/model.safetensors", "other/model.safetensors"));
    assert_int_equal(any_process(s), 0);
}

/* Reading the results back also reads the path from resolved.yaml. */
static void arguments_reach_the_ranks_as_they_are(void **state) {
    static const char folder[] = "-x a : \"b\" 'c' $(touch d) `e`; *\\\n\033[2J \xc2\x85 \u2028 é";
    scratch *s = with_recipe(state);
    const scratch_result result =
        expect_success(scratch_run(s, TRAIN, lehr_format(&s->arena, "out=%s", folder), "-n", "2"));
    assert_true(!strchr(result.out, '\033') && !scratch_exists(s, "d"));
    scratch_write_text(s, "again.yaml", scratch_read(s, lehr_format(&s->arena, "%s/resolved.yaml", folder), NULL));
    assert_contains(expect_success(run_lehr(s, "train", "again.yaml", "resume=true")).err, "resuming after step 4");
}

static void two_jobs_run_at_once(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child first = start(s, TRAIN, "-n", "2", "max_duration=50ba");
    const scratch_child second = start(s, TRAIN, "-n", "2", "max_duration=50ba", "seed=1", "out=second");
    expect_success(scratch_wait(s, first));
    expect_success(scratch_wait(s, second));
    expect_success(scratch_run(s, TRAIN, "-n", "2", "max_duration=50ba", "seed=1", "out=later"));
    assert_true(same_files(s, "second/model.safetensors", "later/model.safetensors"));
    assert_false(same_files(s, "second/model.safetensors", "run/model.safetensors"));
}

/* A file in its place stands for another job that removes it at the wrong moment. */
static void a_job_needs_no_folder_that_others_share(void **state) {
    scratch *s = with_recipe(state);
    char host[HOST_NAME_MAX + 1];
    assert_int_equal(gethostname(host, sizeof host), 0);
    scratch_write_text(s, lehr_format(&s->arena, "ompi.%.*s.%u", (int)strcspn(host, "."), host, geteuid()), "");
    scratch_setenv(s, "TMPDIR", s->path);
    expect_success(scratch_run(s, TRAIN, "-n", "2"));
}

static void a_rank_that_still_compiles_is_waited_for(void **state) {
    scratch *s = with_recipe(state);
    expect_success(scratch_run(s, TRAIN, "-n", "2", "backend=cpu"));
    const char *slow = scratch_write_script(s, "slow-cc", "[ -e slept ] || { touch slept; sleep 5; }\nexec cc \"$@\"");
    const char *compiler = lehr_format(&s->arena, "LEHR_CC=%s", slow);
    const scratch_result result = expect_success(
        mpirun(s, "-n", "1", TRAIN, "backend=cpu", "out=slow", "stall_timeout=3sec", ":", "-n", "1", "env", compiler,
               "LEHR_CACHE_DIR=cold", TRAIN, "backend=cpu", "out=slow", "stall_timeout=3sec"));
    assert_true(scratch_exists(s, "slept"));
    assert_null(strstr(result.err, "warning"));
    assert_true(same_files(s, "run/model.safetensors", "slow/model.safetensors"));
}

static void rank_0_draws_on_the_terminal_at_its_width(void **state) {
    enum { COLUMNS = 24 };
    scratch *s = with_recipe(state);
    const int terminal = open_terminal(COLUMNS);
    scratch_setenv(s, "TERM", "xterm");
    expect_success(scratch_run(s, "sh", "-c", "exec \"$@\" 2>\"$0\"", ptsname(terminal), TRAIN, "-n", "2"));
    char screen[4096] = "";
    assert_true(read(terminal, screen, sizeof screen - 1) > 0 && close(terminal) == 0);
    const char *bar = strstr(screen, "\rstep 0/4");
    assert_non_null(bar);
    assert_in_range(strcspn(bar + 1, "\033"), 1, COLUMNS - 1);
    assert_null(strstr(bar + 1, "\rstep 0/4"));
}

/* Errors. */

static void an_error_of_all_ranks_is_told_once(void **state) {
    scratch *s = with_recipe(state);
    const char *error = "lehr: error: all ranks: argument sed=1: unknown key sed; did you mean seed?";
    expect_one_line(scratch_run(s, TRAIN, "sed=1", "-n", "2"), 2, error);
    assert_told_once(mpirun(s, "-n", "2", TRAIN, "sed=1"), 2, error);
    assert_told_once(mpirun(s, "-n", "2", TRAIN, "-n", "3"), 2, "all ranks: -n is 3, but the launcher started 2");
}

static void an_error_of_one_rank_is_told_once(void **state) {
    scratch *s = with_recipe(state);
    scratch_write_text(s, "file", "");
    expect_one_line(scratch_run(s, TRAIN, "out=file/run", "-n", "2"), 1, "lehr: error: rank 0: cannot");
    assert_told_once(mpirun(s, "-n", "1", TRAIN, ":", "-n", "2", LEHR_COMMAND, "train", "none.yaml"), 2,
                     "rank 1 and 1 more: cannot read none.yaml");
    wait_until(!any_process(s));
}

static void a_refused_step_is_told_once(void **state) {
    scratch *s = with_recipe(state);
    assert_told_once(scratch_run(s, TRAIN, "optimizer.lr=1e30", "-n", "2"), 1,
                     "step 2: rank 0: the loss is not finite");
}

static void only_a_rank_s_own_warnings_carry_its_number(void **state) {
    scratch *s = with_recipe(state);
    const char *err = expect_success(scratch_run(s, TRAIN, "algorithms=[blurpool]", "-n", "2")).err;
    assert_contains(err, "lehr: warning: blurpool");
    assert_null(strstr(err, "rank 1"));
    err = expect_success(
              mpirun(s, "-n", "1", TRAIN, "backend=cpu", ":", "-n", "1", "env", "LEHR_CC=false", TRAIN, "backend=cpu"))
              .err;
    assert_contains(err, "lehr: rank 1: warning: ");
}

static void ranks_must_have_the_same_recipe(void **state) {
    scratch *s = with_recipe(state);
    scratch_write_text(s, "run/model.safetensors", "earlier");
    assert_told_once(mpirun(s, "-n", "1", TRAIN, ":", "-n", "1", TRAIN, "model.widths=[4,9,2]"), 2,
                     "rank 1: argument model.widths=[4,9,2]: model.widths[1] is \"9\", but \"8\" on rank 0");
    assert_told_once(mpirun(s, "-n", "1", TRAIN, "optimizer.lr=0.5", ":", "-n", "1", TRAIN), 2,
                     "rank 1: recipe.yaml: optimizer.lr is not set, but \"0.5\" on rank 0");
    assert_string_equal(scratch_read(s, "run/model.safetensors", NULL), "earlier");
}

/* Each launcher is known by what it puts into the environment. */
static void a_launcher_without_this_mpi_is_refused(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(scratch_run(s, "env", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=4", TRAIN), 2,
                    "srun started 4 ranks but gave them no MPI");
    expect_one_line(scratch_run(s, "env", "RANK=0", "WORLD_SIZE=2", TRAIN), 2, "torchrun started 2 ranks");
    const bool is_open_mpi = mpirun(s, "-n", "1", "printenv", "OMPI_COMM_WORLD_SIZE").status == 0;
    expect_one_line(is_open_mpi ? scratch_run(s, "env", "PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALRANKID=0", TRAIN)
                                : scratch_run(s, "env", "OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=2",
                                              "OMPI_COMM_WORLD_LOCAL_RANK=0", TRAIN),
                    2, "which lehr was built with, finds only 1");
    assert_false(scratch_exists(s, "run"));
    expect_success(scratch_run(s, "env", "SLURM_PROCID=0", "SLURM_NTASKS=4", TRAIN)); /* a batch script */
}

static void only_several_ranks_need_the_plug_in(void **state) {
    scratch *s = with_recipe(state);
    expect_success(
        scratch_run(s, "sh", "-c", "cp \"$0\"/lehr \"$0\"/liblehr.so* \"$0\"/liblehr_train.so* .", LEHR_BUILD_DIR));
    expect_success(scratch_run(s, "./lehr", "train", "recipe.yaml"));
    expect_one_line(scratch_run(s, "./lehr", "train", "recipe.yaml", "-n", "2"), 1, "lehr was built without it");
    assert_told_once(mpirun(s, "-n", "2", "./lehr", "train", "recipe.yaml"), 1, "lehr was built without it");
}

/* Deaths. */

static void a_dead_rank_is_named(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child job = start_endless_job(s, "2");
    send_signal(job.pid, SIGSTOP); /* so that it finds both ranks dead, as on a busy machine */
    send_signal(find_rank(s, 1), SIGKILL);
    wait_until(!find_rank(s, 0));
    send_signal(job.pid, SIGCONT);
    assert_told_once(scratch_wait(s, job), 1, "rank 1 died");
    assert_int_equal(any_process(s), 0);
}

static void a_dead_launcher_leaves_no_process(void **state) {
    scratch *s = with_recipe(state);
    scratch_child job = start_endless_job(s, "2");
    send_signal(job.pid, SIGKILL);
    assert_int_equal(scratch_wait(s, job).status, 128 + SIGKILL);
    wait_until(!any_process(s));

    scratch_remove(s, "run");
    scratch_setenv(s, "TMPDIR", s->path); /* the two places where a killed mpirun leaves files */
    scratch_setenv(s, "OMPI_MCA_btl_vader_backing_directory", s->path);
    job = start_endless_job(s, "2");
    send_signal(find_mpiexec(s), SIGKILL);
    assert_told_once(scratch_wait(s, job), 1, "MPI's launcher died of signal 9");
    wait_until(!any_process(s));
}

/* Restarts. */

#define LONG_RUN "max_duration=400ba", "save_interval=3ba", "optimizer=adamw", "optimizer.lr=0.01"

static int count_in(const char *text, const char *part) {
    const char *found = strstr(text, part);
    return found ? 1 + count_in(found + 1, part) : 0;
}

static int count_said(scratch *s, const char *part) {
    return scratch_exists(s, "said") ? count_in(scratch_read(s, "said", NULL), part) : 0;
}

/* Every other rank is killed as it starts, and the rest some way into training. The folder holds an earlier run, and
 * the recipe is edited meanwhile. LEHR_KILLS sets how many there are. */
static void a_job_whose_ranks_are_killed_ends_in_the_same_bits(void **state) {
    scratch *s = with_recipe(state);
    const int kills = getenv("LEHR_KILLS") ? (int)strtol(getenv("LEHR_KILLS"), NULL, 10) : 5;
    const char *duration = lehr_format(&s->arena, "max_duration=%dba", 200 * kills);
    expect_success(scratch_run(s, TRAIN, LONG_RUN, duration, "-n", "2", "out=unbroken"));
    expect_success(scratch_run(s, TRAIN, LONG_RUN, "max_duration=3ba", "seed=1"));
    const scratch_child job = start(s, "sh", "-c", "exec \"$@\" 2>said", "sh", TRAIN, LONG_RUN, duration, "-n", "2",
                                    lehr_format(&s->arena, "max_restarts=%d", kills));
    for (int i = 0; i < kills; i++) {
        const int rank = i / 2 % 2;
        const char *checkpoint = lehr_format(&s->arena, "\"step\": %d,", 10 + 7 * i);
        pid_t victim;
        wait_until((victim = find_rank(s, rank)) && (i % 2 == 0 || has_logged(s, checkpoint)));
        send_signal(victim, SIGKILL);
        wait_until(count_said(s, "lehr: restart ") == i + 1);
        if (i == 1)
            scratch_write_text(s, "recipe.yaml", "model: another experiment");
    }
    expect_success(scratch_wait(s, job));
    assert_true(count_said(s, "resuming after step ") > 0);
    assert_true(same_files(s, "run/model.safetensors", "unbroken/model.safetensors"));
    assert_int_equal(any_process(s), 0);
}

static void restarts_run_out(void **state) {
    scratch *s = with_recipe(state);
    const char *compiler = scratch_write_script(s, "cc", "kill -KILL $PPID");
    scratch_setenv(s, "TMPDIR", s->path);
    const scratch_result result = scratch_run(s, "env", lehr_format(&s->arena, "LEHR_CC=%s", compiler), TRAIN,
                                              "backend=cpu", "max_restarts=2", "-n", "2");
    assert_told_once(result, 1, "died");
    assert_int_equal(count_in(result.err, "lehr: restart "), 2);
}

static void an_error_is_not_retried(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(scratch_run(s, TRAIN, "sed=1", "max_restarts=2", "-n", "2"), 2, "unknown key sed");
    const scratch_result refused = scratch_run(s, TRAIN, "optimizer.lr=1e30", "max_restarts=2", "-n", "2");
    assert_told_once(refused, 1, "the loss is not finite");
    assert_null(strstr(refused.err, "restart"));
    assert_contains(expect_success(scratch_run(s, TRAIN, "max_restarts=2")).err, "max_restarts applies only with -n");
}

/* Stalls. */

static void a_stopped_rank_is_named(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child job = start_mpirun(s, (const char *[]){"-n", "3", TRAIN, ENDLESS, "stall_timeout=3sec", NULL});
    wait_until(has_trained(s));
    send_signal(find_rank(s, 1), SIGSTOP);
    const scratch_result result = scratch_wait(s, job);
    assert_told_once(result, 75, "for rank 1 on ");
    assert_contains(result.err, "which is not answering");
    wait_until(!any_process(s));
    expect_one_line(scratch_run(s, TRAIN, "stall_timeout=3ep"), 2, "stall_timeout is \"3ep\"");
}

static void a_stalled_job_restarts(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child job = start(s, "sh", "-c", "exec \"$@\" 2>said", "sh", TRAIN, ENDLESS, "stall_timeout=3sec",
                                    "max_restarts=1", "-n", "2");
    wait_until(scratch_exists(s, "run/checkpoints") && has_logged(s, "\"step\": 9,"));
    send_signal(find_rank(s, 0), SIGSTOP);
    wait_until(count_said(s, "resuming after step "));
    assert_int_equal(count_said(s, "for rank 0 on "), 1);
    send_signal(job.pid, SIGTERM);
    assert_int_equal(scratch_wait(s, job).status, 128 + SIGTERM);
}

/* Stops. */

/* The weights are those of a run that was to end at that step. */
static void check_stop(scratch *s, const char *ranks, int number) {
    const scratch_child job = start_endless_job(s, ranks);
    if (number == SIGTERM) { /* Slurm sends it to every process */
        send_signal(find_mpiexec(s), number);
        (void)usleep(100000);
    }
    send_signal(job.pid, number);
    const scratch_result result = scratch_wait(s, job);
    assert_int_equal(result.status, 128 + number);
    assert_null(strstr(result.err, "error"));
    assert_int_equal(any_process(s), 0);
    assert_contains(result.out, "stopped after ");
    const long steps = strtol(result.out + strlen("stopped after "), NULL, 10);
    expect_success(
        scratch_run(s, TRAIN, "-n", ranks, lehr_format(&s->arena, "max_duration=%ldba", steps), "out=whole"));
    assert_true(same_files(s, "run/model.safetensors", "whole/model.safetensors"));
    scratch_remove(s, "run");
}

static void a_signal_stops_all_at_one_step(void **state) {
    scratch *s = with_recipe(state);
    check_stop(s, "1", SIGINT);
    check_stop(s, "2", SIGINT);
    check_stop(s, "2", SIGTERM);
}

static void one_rank_s_signal_stops_all(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child job = start_mpirun(s, (const char *[]){"-n", "2", TRAIN, ENDLESS, NULL});
    wait_until(has_trained(s));
    send_signal(find_rank(s, 1), SIGUSR1);
    const scratch_result result = scratch_wait(s, job);
    assert_int_equal(result.status, 128 + SIGUSR1);
    assert_contains(result.out, "stopped after ");
    assert_true(scratch_exists(s, "run/model.safetensors"));
}

/* The step cannot end, as its compiler waits for a file. */
static void check_second_ctrl_c(scratch *s, const char *ranks) {
    scratch_remove(s, scratch_write_text(s, "go", ""));
    const scratch_child job = start(s, "sh", "-c", "exec \"$@\" 2>said", "sh", TRAIN, "backend=cpu", "-n", ranks);
    wait_until(scratch_exists(s, "compiling"));
    send_signal(job.pid, SIGINT);
    wait_until(strstr(scratch_read(s, "said", NULL), "press Ctrl-C again"));
    send_signal(job.pid, SIGINT);
    assert_int_equal(scratch_wait(s, job).status, 128 + SIGINT);
    scratch_write_text(s, "go", "");
    wait_until(!any_process(s));
    scratch_remove(s, "compiling");
    assert_false(scratch_exists(s, "run/model.safetensors"));
}

static void a_second_ctrl_c_ends_at_once(void **state) {
    scratch *s = with_recipe(state);
    scratch_setenv(s, "LEHR_CC", scratch_write_script(s, "cc", "touch compiling; until [ -e go ]; do sleep 0.1; done"));
    scratch_setenv(s, "TMPDIR", s->path);
    check_second_ctrl_c(s, "1");
    check_second_ctrl_c(s, "2");
}

/* A terminal sends Ctrl-C to a running C compiler too. Of the compiler's runs only the first presses it. The script
 * uses only builtins until then, since dash unblocks all signals when it waits for a child. */
static void the_compiler_outlives_a_first_ctrl_c(void **state) {
    scratch *s = with_recipe(state);
    const char *compiler =
        scratch_write_script(s, "cc", "set -C; true >pressed && kill -INT $PPID; kill -INT $$; exec cc \"$@\"");
    scratch_setenv(s, "LEHR_CC", compiler);
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, "cache"));
    const scratch_result result = scratch_run(s, TRAIN, "backend=cpu");
    assert_contains(result.out, "stopped after 1 step ");
    assert_null(strstr(result.err, "warning"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_launcher_gives_the_same_result),
        scratch_test(arguments_reach_the_ranks_as_they_are),
        scratch_test(two_jobs_run_at_once),
        scratch_test(a_job_needs_no_folder_that_others_share),
        scratch_test(a_rank_that_still_compiles_is_waited_for),
        scratch_test(rank_0_draws_on_the_terminal_at_its_width),
        scratch_test(an_error_of_all_ranks_is_told_once),
        scratch_test(an_error_of_one_rank_is_told_once),
        scratch_test(a_refused_step_is_told_once),
        scratch_test(only_a_rank_s_own_warnings_carry_its_number),
        scratch_test(ranks_must_have_the_same_recipe),
        scratch_test(a_launcher_without_this_mpi_is_refused),
        scratch_test(only_several_ranks_need_the_plug_in),
        scratch_test(a_dead_rank_is_named),
        scratch_test(a_dead_launcher_leaves_no_process),
        scratch_test(a_job_whose_ranks_are_killed_ends_in_the_same_bits),
        scratch_test(restarts_run_out),
        scratch_test(an_error_is_not_retried),
        scratch_test(a_stopped_rank_is_named),
        scratch_test(a_stalled_job_restarts),
        scratch_test(a_signal_stops_all_at_one_step),
        scratch_test(one_rank_s_signal_stops_all),
        scratch_test(a_second_ctrl_c_ends_at_once),
        scratch_test(the_compiler_outlives_a_first_ctrl_c),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
