/* The recipe keys of the loop, the optimizers, the schedules and the algorithms. */
#include <string.h>

#include "support/command.h"
#include "support/digits.h"

enum { MAX_ARGUMENTS = 16, MAX_KEYS = 16 };

/* Four steps of a tiny model, on 12 images of 8 x 8 or on 12 sequences of 8 tokens. */
static scratch *with_recipes(void **state) {
    static const char common[] = "batch_size: 6\nmax_duration: 2ep\nbackend: eager\nout: run\nsave_interval: 1ba\n";
    scratch *s = *state;
    write_digits(s, "digits", "train", "", (digits){.count = 12, .side = 8, .classes = 2});
    write_digits(s, "digits", "t10k", "", (digits){.count = 7, .side = 8, .classes = 2});
    scratch_write_text(s, "images.yaml",
                       lehr_format(&s->arena, "%smodel: mnist_model\ndata: {path: digits}\n", common));
    scratch_write_text(s, "tokens.yaml",
                       lehr_format(&s->arena,
                                   "%smodel: {name: embedhead, vocab_size: 5, hidden_size: 2}\n"
                                   "data: {name: synthetic, count: 12, input_shape: [8], target_shape: [8]}\n",
                                   common));
    return s;
}

/* Each of the two holds arguments with spaces between them. */
static scratch_result train(scratch *s, const char *recipe_and_keys, const char *more) {
    char *rest = lehr_arena_string(&s->arena, lehr_format(&s->arena, "%s %s", recipe_and_keys, more));
    const char *arguments[MAX_ARGUMENTS] = {LEHR_COMMAND, "train"};
    int count = 2;
    for (const char *argument; count < MAX_ARGUMENTS - 1 && (argument = strsep(&rest, " "));)
        if (*argument)
            arguments[count++] = argument;
    assert_null(rest);
    return scratch_wait(s, scratch_start(s, arguments));
}

static void every_key_has_an_effect_of_its_own(void **state) {
    static const struct {
        const char *base, *keys[MAX_KEYS];
    } cases[] = {
        {"images.yaml batch_size=5",
         {"drop_last=true", "limit_train_batches=1", "microbatch_size=3", "max_duration=17sp"}},
        {"tokens.yaml optimizer.weight_decay=0.1",
         {"optimizer.name=decoupled_sgdw", "optimizer.name=adamw", "optimizer.name=decoupled_adamw",
          "max_duration=100tok", "algorithms.gradient_clipping.clipping_threshold=0.01",
          "algorithms.gradient_clipping.clipping_threshold=0.01 algorithms.gradient_clipping.clipping_type=value"}},
        {"tokens.yaml optimizer.groups.g.match=*.bias",
         {"optimizer.groups.g.lr=1", "optimizer.groups.g.weight_decay=1", "optimizer.groups.g.momentum=0.5",
          "optimizer.groups.g.lr=1 optimizer.groups.g.match=[head.*,vocab*]", "optimizer.name=adam",
          "optimizer.name=adam optimizer.groups.g.betas=[0.5,0.5]", "optimizer.name=adam optimizer.groups.g.eps=1"}},
        {"tokens.yaml",
         {"scheduler.t_warmup=2ba", "scheduler=linear", "scheduler=cosine", "scheduler=cosine scheduler.alpha_f=0.5",
          "scheduler=cosine scheduler.t_max=1ep", "scheduler=step scheduler.step_size=1ep",
          "scheduler=step scheduler.milestones=[1ba,0.75dur]",
          "scheduler=step scheduler.step_size=1ep scheduler.gamma=0.5"}},
        {"tokens.yaml scheduler=one_cycle scheduler.t_warmup=2ba",
         {"scheduler.t_warmup=3ba", "scheduler.t_max=2dur", "scheduler.div_factor=2", "scheduler.final_div_factor=2",
          "scheduler.cycle_momentum=false", "scheduler.base_momentum=0.1", "scheduler.max_momentum=0.9"}},
        {"tokens.yaml algorithms=[ema]",
         {"algorithms=[]", "algorithms.ema.half_life=2ba", "algorithms.ema.smoothing=0.1",
          "algorithms.ema.ema_start=2ba", "algorithms.ema.update_interval=3ba"}},
        {"tokens.yaml "
         "algorithms={seq_length_warmup:\t{duration:\t1dur,min_seq_length:\t1,max_seq_length:\t8,step_size:\t1}}",
         {"algorithms=[]", "algorithms.seq_length_warmup.duration=1ep", "algorithms.seq_length_warmup.min_seq_length=3",
          "algorithms.seq_length_warmup.max_seq_length=5", "algorithms.seq_length_warmup.step_size=3"}},
        {"images.yaml algorithms=[mixup]", {"algorithms=[]", "algorithms.mixup.alpha=5"}},
        {"images.yaml algorithms=[progressive_resizing] algorithms.progressive_resizing.initial_scale=0.6 "
         "algorithms.progressive_resizing.size_increment=1",
         {"algorithms.progressive_resizing.initial_scale=0.9", "algorithms.progressive_resizing.delay_fraction=0",
          "algorithms.progressive_resizing.finetune_fraction=0.5", "algorithms.progressive_resizing.size_increment=6",
          "algorithms.progressive_resizing.mode=crop"}},
    };
    scratch *s = with_recipes(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *weights[MAX_KEYS];
        for (int k = 0; k == 0 || cases[c].keys[k - 1]; k++) {
            const char *key = k > 0 ? cases[c].keys[k - 1] : "";
            expect_success(train(s, cases[c].base, lehr_format(&s->arena, "%s save_interval=0 out=%d.%d", key, c, k)));
            weights[k] = lehr_format(&s->arena, "%d.%d/model.safetensors", c, k);
            for (int earlier = 0; earlier < k; earlier++)
                if (same_files(s, weights[k], weights[earlier]))
                    fail_msg("%s has no effect of its own", key);
        }
    }
}

#define EVERYTHING                                                                                                     \
    "images.yaml data.shuffle=true microbatch_size=4 max_duration=3ep optimizer=decoupled_adamw scheduler=one_cycle "  \
    "algorithms=[ema,mixup,cutmix,label_smoothing,gradient_clipping,progressive_resizing] "                            \
    "algorithms.progressive_resizing.initial_scale=0.7 algorithms.progressive_resizing.size_increment=1 "              \
    "early_stopping.patience=9"

static void a_run_with_every_algorithm_resumes_to_the_bit_and_from_its_resolved_recipe(void **state) {
    scratch *s = with_recipes(state);
    assert_contains(expect_success(train(s, EVERYTHING, "keep_checkpoints=-1 out=whole")).out,
                    "with 2 training graphs and 1 ev");
    for (int step = 1; step <= 4; step++) {
        expect_success(
            train(s, EVERYTHING, lehr_format(&s->arena, "resume_from=whole/checkpoints/step-%08d.safetensors", step)));
        assert_true(same_files(s, "run/model.safetensors", "whole/model.safetensors"));
    }
    expect_success(train(s, "whole/resolved.yaml", "out=again"));
    assert_true(same_files(s, "again/model.safetensors", "whole/model.safetensors"));
}

static void the_loop_says_what_it_does(void **state) {
    scratch *s = with_recipes(state);
    const scratch_result result = expect_success(train(
        s,
        "images.yaml model_summary=true sanity_batches=1 microbatch_size=auto memory_budget=1.5gib eval_interval=1ba",
        "early_stopping={monitor:\taccuracy/eval,patience:\t2,min_delta:\t1} limit_eval_batches=1.0"));
    assert_contains(result.err, "has 21,610 parameters");
    assert_contains(result.err, "lehr: microbatch_size is 6, to stay within 1536 MiB");
    assert_contains(result.err, "sanity check  loss/eval ");
    assert_contains(result.err, "lehr: stopping early: accuracy/eval has not improved");
    assert_contains(result.out, "trained 3 steps");
    assert_int_equal(count_lines(scratch_read(s, "run/metrics.jsonl", NULL)), 6);
}

static void a_wrong_key_gets_one_line(void **state) {
    static const char *const cases[][2] = {
        {"max_duration=0.5dur", "a share of itself"},
        {"max_duration=1.5ep", "only the last two may be fractions"},
        {"eval_interval=1e3tok", "the model is no language model"},
        {"microbatch_size=automatic", "use a whole number, or auto"},
        {"memory_budget=512", "a size with its unit"},
        {"limit_train_batches=2.5", "use a count of 1 or more, or a share"},
        {"val_check_interval=2", "did you mean eval_interval?"},
        {"scheduler=cosin", "did you mean cosine?"},
        {"scheduler=step", "a step_size or milestones"},
        {"scheduler=cosine scheduler.gamma=2", "unknown key scheduler.gamma"},
        {"optimizer.groups.g.lr=1", "optimizer.groups.g.match is missing"},
        {"optimizer.groups.g.match=bias", "no parameter's name matches \"bias\""},
        {"optimizer.groups.g.match=* optimizer.groups.g.betas=[0,1]", "unknown key optimizer.groups.g.betas"},
        {"algorithms.ema.half_life=0ba", "use a time above 0"},
        {"algorithms.gradient_clipping.clipping_type=adaptive", "use norm or value"},
        {"algorithms=[seq_length_warmup]", "takes a language model"},
    };
    scratch *s = with_recipes(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(train(s, "images.yaml", cases[c][0]), 2, cases[c][1]);
    assert_false(scratch_exists(s, "run"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_key_has_an_effect_of_its_own),
        scratch_test(a_run_with_every_algorithm_resumes_to_the_bit_and_from_its_resolved_recipe),
        scratch_test(the_loop_says_what_it_does),
        scratch_test(a_wrong_key_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
