/* Runs of the command that are killed, run out of space, or meet what an earlier one left. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lehr/random.h>

#include "support/command.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", __VA_ARGS__)
#define ENDLESS "max_duration=1e9ba"

static scratch *with_recipe(void **state) {
    scratch_write_text(*state, "text",
                       "Pack my box with five dozen liquor jugs.\nSphinx of black quartz, judge my vow.\n"
                       "The quick brown fox jumps over the lazy dog.\n");
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: gpt2, vocab_size: 256, n_positions: 4, n_embd: 8, n_layer: 1, n_head: 2}\n"
                       "data: {name: text, path: text, max_length: 4, shuffle: true}\n"
                       "optimizer: {name: adamw, lr: 0.01}\n"
                       "scheduler: {name: cosine, t_max: 500ba, alpha_f: 0.5}\n"
                       "algorithms: {ema: {half_life: 5ba}}\n"
                       "batch_size: 6\n"
                       "microbatch_size: 3\n"
                       "max_duration: 12ba\n"
                       "save_interval: 2ba\n"
                       "backend: eager\n"
                       "out: run\n");
    return *state;
}

static void assert_as_unbroken(scratch *s, const char *max_duration) {
    expect_success(train(s, "out=unbroken", "save_interval=0", max_duration));
    assert_false(scratch_exists(s, "unbroken/checkpoints"));
    assert_true(same_files(s, "run/model.safetensors", "unbroken/model.safetensors"));
    assert_true(same_files(s, "run/metrics.jsonl", "unbroken/metrics.jsonl"));
    assert_true(same_files(s, "run/metrics.csv", "unbroken/metrics.csv"));
    assert_int_equal(scratch_find(s, "run/*.tmp", NULL) + scratch_find(s, "run/*/*.tmp", NULL), 0);
}

static off_t log_size(scratch *s) {
    struct stat status;
    return stat(scratch_path(s, "run/metrics.jsonl"), &status) == 0 ? status.st_size : 0;
}

static scratch_child start_endless(scratch *s, const char *more) {
    return scratch_start(
        s, (const char *const[]){LEHR_COMMAND, "train", "recipe.yaml", "resume=true", ENDLESS, more, NULL});
}

static void wait_for_log(scratch *s, scratch_child child, off_t size) {
    for (siginfo_t ended = {0}; log_size(s) < size; usleep(200)) {
        assert_int_equal(waitid(P_PID, (id_t)child.pid, &ended, WEXITED | WNOHANG | WNOWAIT), 0);
        if (ended.si_pid)
            fail_msg("the run ended by itself: %s", scratch_wait(s, child).err);
    }
}

/* A duration that the run has not yet reached. */
static const char *a_little_longer(scratch *s) {
    return lehr_format(&s->arena, "max_duration=%dba", count_lines(scratch_read(s, "run/metrics.jsonl", NULL)) + 3);
}

/* Every fifth comes while the run starts or resumes, and the others within a step, an evaluation or a save. */
static void fifty_kills_end_in_the_bits_of_the_unbroken_run(void **state) {
    scratch *s = with_recipe(state);
    lehr_random random = {.seed = 1};
    for (int round = 0; round < 50; round++) {
        const off_t size = round % 5 == 0 ? 0 : log_size(s) + 1 + lehr_random_below(&random, 150);
        const scratch_child child = start_endless(s, NULL);
        wait_for_log(s, child, size);
        usleep((useconds_t)lehr_random_below(&random, size ? 4000 : 30000));
        assert_int_equal(kill(child.pid, SIGKILL), 0);
        const scratch_result result = scratch_wait(s, child);
        assert_int_equal(result.status, 128 + SIGKILL);
        assert_null(strstr(result.err, "warning"));
    }
    const char *max_duration = a_little_longer(s);
    assert_contains(expect_success(train(s, "resume=true", max_duration)).err, "resuming after step");
    assert_as_unbroken(s, max_duration);
}

static void a_signal_saves_the_step_at_hand(void **state) {
    scratch *s = with_recipe(state);
    const scratch_child child = start_endless(s, "save_interval=0");
    wait_for_log(s, child, 1);
    assert_int_equal(kill(child.pid, SIGTERM), 0);
    assert_contains(scratch_wait(s, child).out, "add resume=true");
    assert_contains(scratch_read(s, "run/report.html", NULL), "Interrupted after step");
    assert_int_equal(scratch_find(s, "run/checkpoints/*", NULL), 1);
    const char *max_duration = a_little_longer(s);
    assert_contains(expect_success(train(s, "resume=true", max_duration)).err, "resuming after step");
    assert_as_unbroken(s, max_duration);
}

/* No file may grow past 16 KiB, which is less than a checkpoint. The kernel kills a process that tries, unless it
 * ignores SIGXFSZ: then the write fails, as on a full disk. */
static scratch_result resume_without_room(scratch *s, const char *trap) {
    const char *script =
        lehr_format(&s->arena, "%s ulimit -c 0; ulimit -f 32; exec \"$0\" train recipe.yaml resume=true", trap);
    return scratch_run(s, "sh", "-c", script, LEHR_COMMAND);
}

static void a_save_that_is_cut_short_leaves_the_last_checkpoint_whole(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "max_duration=4ba", "keep_checkpoints=1", "best_metric=none", "data.eval_fraction=0"));

    assert_int_equal(resume_without_room(s, "").status, 128 + SIGXFSZ);
    assert_int_equal(scratch_find(s, "run/checkpoints/step-00000006.*.tmp", NULL), 1);

    const scratch_result full = resume_without_room(s, "trap '' XFSZ;");
    assert_int_equal(full.status, 1);
    assert_contains(full.err, "resuming after step 4");
    assert_contains(
        full.err,
        "lehr: error: cannot write run/checkpoints/step-00000006.safetensors: File too large; free some space");
    assert_int_equal(scratch_find(s, "run/checkpoints/*", NULL), 1);

    assert_contains(expect_success(train(s, "resume=true")).err, "resuming after step 4");
    scratch_write_text(s, "recipe.yaml",
                       lehr_format(&s->arena, "%sdata.eval_fraction: 0\n", scratch_read(s, "recipe.yaml", NULL)));
    assert_as_unbroken(s, "max_duration=12ba");
}

static void a_damaged_checkpoint_gives_way_to_the_one_before(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "max_duration=10ba"));
    size_t size;
    char *bytes = scratch_read(s, "run/checkpoints/step-00000010.safetensors", &size);
    bytes[size - 100] ^= 1;
    scratch_write(s, "run/checkpoints/step-00000010.safetensors", bytes, size);
    const scratch_result result = expect_success(train(s, "resume=true"));
    assert_contains(result.err, "step-00000010.safetensors is damaged");
    assert_contains(result.err, "resuming after step 8");
    assert_true(scratch_exists(s, "run/checkpoints/step-00000010.safetensors.damaged"));
    assert_as_unbroken(s, "max_duration=12ba");
    assert_contains(expect_success(train(s, "resume=true")).err, "resuming after step 12");
    assert_as_unbroken(s, "max_duration=12ba");
}

static void another_recipe_is_refused_or_named(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "max_duration=12ba"));
    expect_one_line(train(s, "resume=true", "model.n_head=4"), 2, "model.n_head is 4, but run was trained with 2");
    expect_one_line(train(s, "resume_from=run/model.safetensors"), 1, "is no checkpoint");
    expect_one_line(train(s, "keep_checkpoints=0"), 2, "save_interval=0 for none");
    assert_as_unbroken(s, "max_duration=12ba");
    const scratch_result result =
        expect_success(train(s, "resume=true", "seed=5", "max_duration=13ba", "best_metric=bleu/eval"));
    assert_contains(result.err, "warning: seed was 0 for run/checkpoints/step-00000012.safetensors, and is 5 now");
    assert_contains(result.err, "the run logs no bleu/eval");
}

/* EMA would otherwise swap the zeros of a missing average into the model. */
static void a_callback_gets_all_of_its_state_back_or_none(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "max_duration=2ba", "model.freeze=*.ln_f"));
    expect_one_line(train(s, "resume=true", "model.freeze="), 1,
                    "lacks this run's callback/ema.twin.transformer.ln_f.weight");
    assert_contains(expect_success(train(s, "resume=true", "algorithms=[]", "max_duration=3ba")).err,
                    "has an unused callback/ema.");
}

static void results_are_overwritten_only_when_told(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "keep_checkpoints=-1"));
    scratch_write_text(s, "run/notes.1-2.tmp", "mine");
    expect_success(train(s, "resume_from=run/checkpoints/step-00000002.safetensors"));
    assert_true(same_files(s, "run/model.safetensors", "run/earlier/1/model.safetensors"));
    assert_true(scratch_exists(s, "run/earlier/1/checkpoints/step-00000002.safetensors"));
    assert_true(scratch_exists(s, "run/earlier/1/checkpoints/best.safetensors"));
    assert_int_equal(strncmp(scratch_read(s, "run/metrics.jsonl", NULL), "{\"step\": 3,", 11), 0);

    static const char *const own[] = {"run/checkpoints/mine.safetensors", "run/tensorboard/events.out.tfevents.1.mine",
                                      "run/tokenizer.json", "run/notes.1-2.tmp"};
    for (int i = 0; i < LEHR_LENGTH(own); i++)
        scratch_write_text(s, own[i], "mine");
    expect_success(train(s, "overwrite=true", "max_duration=1ba", "model={name: embedhead, hidden_size: 2}"));
    assert_false(scratch_exists(s, "run/earlier/2") || scratch_exists(s, "run/config.json"));
    assert_int_equal(scratch_find(s, "run/checkpoints/step-*", NULL), 1);
    assert_int_equal(scratch_find(s, "run/tensorboard/*", NULL), 2);
    for (int i = 0; i < LEHR_LENGTH(own); i++)
        assert_string_equal(scratch_read(s, own[i], NULL), "mine");

    scratch_write_text(s, "run/config.json", "in the way");
    expect_success(train(s, "overwrite=true", "max_duration=1ba"));
    assert_string_equal(scratch_read(s, "run/earlier/2/config.json", NULL), "in the way");
    assert_int_equal(scratch_find(s, "run/earlier/2/*", NULL), 1);

    scratch_write_text(s, "not a run/model.safetensors", "mine");
    expect_success(train(s, "overwrite=true", "max_duration=1ba", "out=not a run"));
    assert_string_equal(scratch_read(s, "not a run/earlier/1/model.safetensors", NULL), "mine");
}

static void the_resolved_recipe_repeats_the_run_from_any_folder(void **state) {
    scratch *s = with_recipe(state);
    scratch_write_text(s, "a \"text\": #1", scratch_read(s, "text", NULL));
    expect_success(train(s, "data.path=a \"text\": #1", "seed=3", "algorithms=[label_smoothing, channels_last]",
                         "algorithms.cutmix=false"));
    const char *resolved = scratch_read(s, "run/resolved.yaml", NULL);
    assert_contains(resolved, "\nseed: 3\n");
    assert_contains(resolved, "\n  betas: [0.9, 0.999]\n");
    assert_contains(resolved, "\n  label_smoothing:\n    smoothing: 0.1\n  channels_last: true\n  cutmix: false\n");
    expect_success(scratch_run(s, "sh", "-c", "cd run && exec \"$0\" train resolved.yaml out=again", LEHR_COMMAND));
    assert_true(same_files(s, "run/model.safetensors", "run/again/model.safetensors"));
}

static void a_run_keeps_its_precision_until_it_is_given_another(void **state) {
    scratch *s = with_recipe(state);
    expect_success(train(s, "out=wide", "max_duration=4ba"));
    expect_success(train(s, "out=narrow", "max_duration=4ba", "precision=bf16-mixed"));
    assert_false(same_files(s, "wide/model.safetensors", "narrow/model.safetensors"));
    expect_success(train(s, "max_duration=2ba", "precision=amp_bf16"));
    expect_success(train(s, "resume=true", "max_duration=4ba"));
    assert_true(same_files(s, "run/model.safetensors", "narrow/model.safetensors"));
    expect_success(train(s, "resume=true", "max_duration=6ba", "precision=f32"));
    expect_one_line(train(s, "out=other", "precision=16-mixed"), 2, "did you mean bf16-mixed?");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(fifty_kills_end_in_the_bits_of_the_unbroken_run),
        scratch_test(a_signal_saves_the_step_at_hand),
        scratch_test(a_save_that_is_cut_short_leaves_the_last_checkpoint_whole),
        scratch_test(a_damaged_checkpoint_gives_way_to_the_one_before),
        scratch_test(another_recipe_is_refused_or_named),
        scratch_test(a_run_keeps_its_precision_until_it_is_given_another),
        scratch_test(a_callback_gets_all_of_its_state_back_or_none),
        scratch_test(results_are_overwritten_only_when_told),
        scratch_test(the_resolved_recipe_repeats_the_run_from_any_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
