/* What a run may take of the machine. */
#include <math.h>

#include "support/ranks.h"
#include "support/workspace.h"
#include "train/machine.h"

static double limit_of(const workspace *w) { return lehr_control_group_bytes(scratch_path(w->files, ".")); }

static void the_lowest_limit_above_the_process_binds_it(void **state) {
    const workspace *w = *state;
    assert_true(limit_of(w) == INFINITY);
    scratch_write_text(w->files, "proc/self/cgroup", "0::/jobs/7/step\n");
    scratch_write_text(w->files, "sys/fs/cgroup/jobs/7/step/memory.max", "max\n");
    scratch_write_text(w->files, "sys/fs/cgroup/jobs/8/memory.max", "1024\n");
    assert_true(limit_of(w) == INFINITY);
    scratch_write_text(w->files, "sys/fs/cgroup/jobs/7/memory.max", "8589934592\n");
    scratch_write_text(w->files, "sys/fs/cgroup/jobs/memory.max", "17179869184\n");
    assert_true(limit_of(w) == 8589934592.0);
    scratch_write_text(w->files, "sys/fs/cgroup/memory.max", "4096\n");
    assert_true(limit_of(w) == 4096);
}

static void so_does_one_of_version_1(void **state) {
    const workspace *w = *state;
    scratch_write_text(w->files, "proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n");
    scratch_write_text(w->files, "sys/fs/cgroup/memory/memory.limit_in_bytes", "16384\n");
    assert_true(limit_of(w) == 16384);
    scratch_write_text(w->files, "sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "8192\n");
    assert_true(limit_of(w) == 8192);
}

static void the_machine_has_some_memory_within_its_limit(void **state) {
    (void)state;
    const double bytes = lehr_machine_bytes();
    assert_true(isfinite(bytes) && bytes > 1 << 20 && bytes <= lehr_control_group_bytes(""));
}

static lehr_status count_neighbours(lehr_context *context, void *counts) {
    ((int *)counts)[lehr_rank(context)] = lehr_ranks_on_machine(context);
    return LEHR_OK;
}

static void the_launcher_says_how_many_ranks_share_it(void **state) {
    static const struct {
        const char *variable, *value;
        int ranks;
    } cases[] = {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2", 2},
                 {"MPI_LOCALNRANKS", "1", 1},
                 {"SLURM_STEP_TASKS_PER_NODE", "2(x2)", 2},
                 {"MPI_LOCALNRANKS", "5", 4},
                 {"MPI_LOCALNRANKS", "", 4}};
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        int counts[MAX_RANKS] = {0};
        for (int other = 0; other < LEHR_LENGTH(cases); other++)
            scratch_setenv(w->files, cases[other].variable, NULL);
        scratch_setenv(w->files, cases[c].variable, cases[c].value);
        run_ranks_well(4, LEHR_BACKEND_EAGER, count_neighbours, counts);
        assert_int_equal(counts[3], cases[c].ranks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(the_lowest_limit_above_the_process_binds_it),
        workspace_test(so_does_one_of_version_1),
        cmocka_unit_test(the_machine_has_some_memory_within_its_limit),
        workspace_test(the_launcher_says_how_many_ranks_share_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
