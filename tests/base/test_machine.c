/* What a process may take of the machine, on files like those of /proc and /sys. */
#include <math.h>

#include "base/machine.h"
#include "support/scratch.h"

#define ROOT_MOUNT "20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"

static void the_lowest_limit_above_the_process_binds_it(void **state) {
    scratch *s = *state;
    assert_true(lehr_control_group_bytes(s->path) == INFINITY && lehr_control_group_cores(s->path) == INFINITY);
    scratch_write_text(s, "proc/self/cgroup", "0::/jobs/7/step\n");
    scratch_write_text(s, "proc/self/mountinfo",
                       ROOT_MOUNT "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/7/step/memory.max", "max\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/7/step/cpu.max", "max 100000\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/8/memory.max", "1024\n");
    scratch_write_text(s, "sys/fs/cpu.max", "1 100000\n");
    assert_true(lehr_control_group_bytes(s->path) == INFINITY && lehr_control_group_cores(s->path) == INFINITY);
    scratch_write_text(s, "sys/fs/cgroup/jobs/7/memory.max", "8589934592\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/memory.max", "17179869184\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/7/cpu.max", "400000 100000\n");
    scratch_write_text(s, "sys/fs/cgroup/jobs/cpu.max", "125000 50000\n");
    assert_true(lehr_control_group_bytes(s->path) == 8589934592.0 && lehr_control_group_cores(s->path) == 2.5);
    scratch_write_text(s, "sys/fs/cgroup/memory.max", "4096\n");
    scratch_write_text(s, "sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_true(lehr_control_group_bytes(s->path) == 4096 && lehr_control_group_cores(s->path) == 0.5);
}

/* The processor's tree is mounted from the container's group on, and the process is in a group below that. */
static void so_does_one_of_version_1(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "proc/self/cgroup",
                       "6:cpuset:/other\n5:cpuacct,cpu:/docker/ab/job\n4:memory:/slurm/job_7/step_0\n0::/\n");
    scratch_write_text(s, "proc/self/mountinfo",
                       ROOT_MOUNT
                       "31 20 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
                       "32 20 0:28 /docker/ab /sys/fs/cgroup/both ro master:9 - cgroup cgroup rw,cpuacct,cpu\n"
                       "33 20 0:29 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    scratch_write_text(s, "sys/fs/cgroup/memory/memory.limit_in_bytes", "16384\n");
    scratch_write_text(s, "sys/fs/cgroup/both/cpu.cfs_quota_us", "300000\n");
    scratch_write_text(s, "sys/fs/cgroup/both/cpu.cfs_period_us", "100000\n");
    scratch_write_text(s, "sys/fs/cgroup/both/job/cpu.cfs_quota_us", "-1\n");
    scratch_write_text(s, "sys/fs/cgroup/both/job/cpu.cfs_period_us", "100000\n");
    assert_true(lehr_control_group_bytes(s->path) == 16384 && lehr_control_group_cores(s->path) == 3);
    scratch_write_text(s, "sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "8192\n");
    scratch_write_text(s, "sys/fs/cgroup/both/job/cpu.cfs_quota_us", "200000\n");
    assert_true(lehr_control_group_bytes(s->path) == 8192 && lehr_control_group_cores(s->path) == 2);
}

static void threads_stay_within_the_quota_unless_they_are_chosen(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "OMP_NUM_THREADS", NULL);
    assert_true(lehr_threads_within(64, 4) == 4 && lehr_threads_within(2, 4) == 2);
    scratch_setenv(s, "OMP_NUM_THREADS", "64");
    assert_int_equal(lehr_threads_within(64, 4), 64);
}

static void the_machine_has_some_memory_within_its_limit(void **state) {
    (void)state;
    const double bytes = lehr_machine_bytes();
    assert_true(isfinite(bytes) && bytes > 1 << 20 && bytes <= lehr_control_group_bytes(""));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_lowest_limit_above_the_process_binds_it),
        scratch_test(so_does_one_of_version_1),
        scratch_test(threads_stay_within_the_quota_unless_they_are_chosen),
        cmocka_unit_test(the_machine_has_some_memory_within_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
