/* Several ranks, each with a GPU of its own and NCCL between them. */
#include <string.h>

#include "support/command.h"
#include "support/gpu_sim.h"
#include "support/mpirun.h"

#define TRAIN LEHR_COMMAND, "train", "recipe.yaml"

/* With buckets this small, several transfers are in flight at once, and the last shards are short or empty. */
static scratch *with_recipe(void **state) {
    use_gpu_sim();
    if (!gpu_sim_counters_now())
        skip();
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: mlp, widths: [5, 70, 9, 2]}\n"
                       "data: {name: synthetic, count: 12, input_shape: [5], target_shape: [2]}\n"
                       "optimizer: {name: adamw, lr: 0.01}\n"
                       "batch_size: 5\n"
                       "bucket_cap_mb: 0.0001\n"
                       "max_duration: 4ba\n"
                       "save_interval: 1ba\n"
                       "device: cuda\n"
                       "out: run\n");
    return *state;
}

static void nccl_gives_the_bits_of_the_way_through_the_host(void **state) {
    scratch *s = with_recipe(state);
    expect_success(scratch_run(s, TRAIN, "-n", "3"));
    scratch_setenv(s, "GPU_SIM_NCCL_FAILS_AT", "1");
    expect_success(scratch_run(s, "env", "LEHR_NCCL=0", "GPU_SIM_DEVICES=1", TRAIN, "-n", "3", "out=host"));
    assert_true(same_files(s, "run/model.safetensors", "host/model.safetensors"));
}

/* One GPU needs no NCCL for its transfers. Muon adds transfers of its own, and leaves the last layer to AdamW. */
static void sharded_weights_give_the_same_bits_on_one_gpu_and_on_three(void **state) {
    scratch *s = with_recipe(state);
#define INVARIANT                                                                                                      \
    TRAIN, "optimizer={name: muon, ns_steps: 1}", "shard_parameters=true", "rank_invariant=true", "microbatch_size=2", \
        "max_duration=2ba"
    expect_success(scratch_run(s, INVARIANT, "-n", "3"));
    expect_success(scratch_run(s, INVARIANT, "out=alone"));
    assert_true(same_files(s, "run/model.safetensors", "alone/model.safetensors"));
}

static void ranks_that_would_share_a_gpu_are_refused(void **state) {
    scratch *s = with_recipe(state);
    expect_one_line(scratch_run(s, "env", "CUDA_VISIBLE_DEVICES=1,3", TRAIN, "-n", "3"), 2,
                    "ranks 0 and 2 would share one GPU, on a host that has 2 GPUs");
    expect_one_line(scratch_run(s, TRAIN, "-n", "2", "device=cuda:1"), 2, "ranks 0 and 1 would share one GPU");
    assert_false(scratch_exists(s, "run"));
}

/* As under Slurm with --gpus-per-task=1. */
static void each_rank_may_see_only_its_own_gpu(void **state) {
    expect_success(mpirun(with_recipe(state), "-n", "1", "env", "CUDA_VISIBLE_DEVICES=2", TRAIN, ":", "-n", "1", "env",
                          "CUDA_VISIBLE_DEVICES=1", TRAIN));
}

static void ranks_must_find_one_kind_of_device(void **state) {
    const scratch_result result = mpirun(with_recipe(state), "-n", "1", TRAIN, "device=auto", ":", "-n", "1", "env",
                                         "GPU_SIM_DEVICES=0", TRAIN, "device=auto");
    assert_int_equal(result.status, 2);
    assert_contains(result.err, "the device is cuda on rank 0, but cpu on rank 1");
}

static void an_error_of_nccl_ends_all_ranks_and_spares_the_checkpoint(void **state) {
    scratch *s = with_recipe(state);
    expect_success(scratch_run(s, TRAIN, "-n", "2", "out=unbroken"));
    const scratch_result result = mpirun(s, "-n", "1", TRAIN, ":", "-n", "1", "env", "GPU_SIM_NCCL_FAILS_AT=30", TRAIN);
    const char *line = strstr(result.err, "lehr: error: ");
    assert_int_equal(result.status, 75);
    assert_contains(line, "NCCL failed to finish a transfer");
    assert_null(strstr(line + 1, "lehr: error: "));
    assert_contains(expect_success(scratch_run(s, TRAIN, "-n", "2", "resume=true")).err, "resuming after step");
    assert_true(same_files(s, "run/model.safetensors", "unbroken/model.safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(nccl_gives_the_bits_of_the_way_through_the_host),
        scratch_test(sharded_weights_give_the_same_bits_on_one_gpu_and_on_three),
        scratch_test(ranks_that_would_share_a_gpu_are_refused),
        scratch_test(each_rank_may_see_only_its_own_gpu),
        scratch_test(ranks_must_find_one_kind_of_device),
        scratch_test(an_error_of_nccl_ends_all_ranks_and_spares_the_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
