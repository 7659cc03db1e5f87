#include "support/command.h"

static void help_and_version_go_to_standard_output(void **state) {
    scratch *s = *state;
    assert_contains(expect_success(run_lehr(s, "--help")).out, "lehr train RECIPE.yaml");
    assert_contains(expect_success(run_lehr(s, "eval", "--help")).out, "--weights FILE");
    assert_contains(expect_success(run_lehr(s, "predict", "-h")).out, "--tokens N");
    assert_contains(expect_success(run_lehr(s, "train", "--help")).out, "optimizer.lr=");
    assert_contains(expect_success(run_lehr(s, "bench", "mnist", "-h")).out, "--batches");
    assert_string_equal(expect_success(run_lehr(s, "--version")).out, "lehr " LEHR_VERSION "\n");
    const scratch_result bare = scratch_run(s, LEHR_COMMAND);
    assert_int_equal(bare.status, 2);
    assert_contains(bare.err, "usage:");
}

static void wrong_usage_gets_one_line(void **state) {
    static const struct {
        const char *words[4], *message;
    } cases[] = {
        {{"trian"}, "did you mean train?"},
        {{"--verbose"}, "see lehr --help"},
        {{"train"}, "needs a recipe"},
        {{"train", "none.yaml"}, "cannot read none.yaml: No such file"},
        {{"train", "--", "-n"}, "cannot read -n"},
        {{"train", "r.yaml", "--seed=1"}, "no option --seed=1; write a setting as KEY=VALUE"},
        {{"train", "r.yaml", "-n"}, "-n needs a value"},
        {{"train", "r.yaml", "-n", "60000"}, "-n is 60000, but this host has"},
        {{"train", "r.yaml", ":", "-n2"}, "an argument is \":\""},
        {{"bench", "-n0", "mnist"}, "-n is \"0\""},
        {{"bench", "mnist", "--device", "gpu"}, "device is \"gpu\"; use cpu, cuda, cuda:N or auto"},
        {{"bench", "mnist", "gpu_arch=sm_80"}, "gpu_arch is only for"},
        {{"doctor", "cuda"}, "\"cuda\" is one argument too many"},
        {{"bench", "mnist", "--rounds", "x"}, "--rounds is \"x\""},
        {{"bench", "mnist", "more"}, "\"more\" is one argument too many"},
        {{"bench", "gpt\n"}, "no workload \"gpt?\"; choose from mnist"},
    };
    scratch *s = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *const *words = cases[c].words;
        expect_one_line(run_lehr(s, words[0], words[1], words[2], words[3]), 2, cases[c].message);
    }
}

static void a_result_that_cannot_be_written_fails(void **state) {
    scratch *s = *state;
    expect_one_line(scratch_run(s, "sh", "-c", "\"$0\" --version > /dev/full", LEHR_COMMAND), 1, "standard output");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(help_and_version_go_to_standard_output),
        scratch_test(wrong_usage_gets_one_line),
        scratch_test(a_result_that_cannot_be_written_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
