/* The optimizers that a recipe can name: their keys, and runs that stop and resume. */
#include "support/command.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", __VA_ARGS__)

static scratch *with_recipe(void **state) {
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: mlp, widths: [5, 12, 9, 2]}\n"
                       "data: {name: synthetic, count: 12, input_shape: [5], target_shape: [2]}\n"
                       "loss: mse\nbatch_size: 6\nmax_duration: 3ba\nbackend: eager\n");
    return *state;
}

static bool have_same_weights(scratch *s, const char *a, const char *b) {
    return same_files(s, lehr_format(&s->arena, "%s/model.safetensors", a),
                      lehr_format(&s->arena, "%s/model.safetensors", b));
}

static void every_key_has_an_effect(void **state) {
    static const struct {
        const char *optimizer, *keys[12];
    } cases[] = {
        {"sgd", {"maximize=true", "groups.up={match: '*.bias', maximize: true}"}},
        {"{name: adam, betas: [0.9, 0.1]}", {"amsgrad=true", "maximize=true"}},
        {"rmsprop", {"alpha=0", "eps=0.1", "weight_decay=1", "momentum=0.5", "centered=true", "maximize=true"}},
        {"adagrad", {"lr_decay=1", "weight_decay=1", "initial_accumulator_value=1", "eps=0.1", "maximize=true"}},
        {"muon",
         {"weight_decay=0", "momentum=0", "nesterov=false", "ns_coefficients=[2,-1,0]", "ns_steps=2", "eps=10",
          "adjust_lr_fn=spectral_unclamped", "match=*", "adamw.lr=0.1", "adamw.betas=[0.5,0.5]"}},
    };
    scratch *s = with_recipe(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *optimizer = lehr_format(&s->arena, "optimizer=%s", cases[c].optimizer);
        expect_success(train(s, optimizer, "out=plain", "overwrite=true"));
        for (const char *const *key = cases[c].keys; *key; key++) {
            expect_success(
                train(s, optimizer, lehr_format(&s->arena, "optimizer.%s", *key), "out=keyed", "overwrite=true"));
            if (have_same_weights(s, "plain", "keyed"))
                fail_msg("%s has no effect on %s", *key, cases[c].optimizer);
        }
    }
}

/* The run resumes on another number of ranks, each time with other pieces of the state. */
static void a_resumed_run_has_the_bits_of_the_unbroken_one(void **state) {
    static const char *const optimizers[] = {
        "optimizer={name: rmsprop, centered: true, momentum: 0.5}",
        "optimizer={name: adagrad, lr_decay: 0.1, initial_accumulator_value: 0.5}",
        "optimizer={name: adamw, amsgrad: true, betas: [0.9, 0.1]}",
        "optimizer={name: muon, lr: 0.02}",
    };
#define INVARIANT "rank_invariant=true", "microbatch_size=3"
    scratch *s = with_recipe(state);
    for (int i = 0; i < LEHR_LENGTH(optimizers); i++) {
        expect_success(train(s, optimizers[i], INVARIANT, "out=unbroken", "overwrite=true"));
        expect_success(train(s, optimizers[i], INVARIANT, "out=run", "overwrite=true", "max_duration=1ba"));
        expect_success(train(s, "out=run", "resume=true", "max_duration=3ba", "-n", "2",
                             i % 2 ? "shard_parameters=true" : "shard_parameters=false"));
        assert_true(have_same_weights(s, "run", "unbroken"));
    }
}

/* The checkpoint has no state for them. An accumulator of 1e30 keeps Adagrad from moving any weight. */
static void layers_that_thaw_on_resuming_start_with_fresh_state(void **state) {
    scratch *s = with_recipe(state);
#define FROZEN "model.freeze=['layers.0.*', 'layers.2.*']", "max_duration=1ba"
#define THAWED "resume=true", "model.freeze=[]", "max_duration=2ba"
    expect_success(train(s, "optimizer=muon", "out=muon", FROZEN));
    expect_success(train(s, "out=muon", THAWED));
    expect_success(train(s, "optimizer={name: adagrad, initial_accumulator_value: 1e30}", "out=run", FROZEN));
    expect_success(train(s, "out=run", THAWED));
    expect_success(train(s, "optimizer.lr=0", "out=untrained"));
    assert_true(have_same_weights(s, "run", "untrained"));
}

static void the_resolved_recipe_repeats_a_group_that_spans_muon_and_adamw(void **state) {
    scratch *s = with_recipe(state);
    expect_success(
        train(s, "optimizer={name: muon, lr: 0.02, groups: [{match: 'layers.0.*', weight_decay: 0}]}", "out=run"));
    assert_contains(scratch_read(s, "run/metrics.jsonl", NULL), "lr/group3");
    expect_success(run_lehr(s, "train", "run/resolved.yaml", "out=again"));
    assert_true(have_same_weights(s, "run", "again"));
}

static void a_wrong_setting_gets_one_line(void **state) {
    static const struct {
        const char *optimizer, *other, *message;
    } cases[] = {
        {"{name: sgd, amsgrad: true}", NULL, "optimizer.amsgrad"},
        {"{name: adagrad, momentum: 0.9}", NULL, "optimizer.momentum"},
        {"{name: decoupled_adamw, maximize: true}", NULL, "optimizer.maximize"},
        {"{name: rmsprop, alpha: 2}", NULL, "a number from 0 to 1"},
        {"{name: muon, adamw: {momentum: 0.5}}", NULL, "optimizer.adamw.momentum"},
        {"{name: muon, adamw: 0.1}", NULL, "optimizer.adamw is \"0.1\""},
        {"{name: muon, groups: [{match: '*', maximize: true}]}", NULL, "maximize"},
        {"{name: muon, adjust_lr_fn: match_rms_adam}", NULL, "did you mean match_rms_adamw?"},
        {"muon", "model.widths=[5,2]", "has no 2-D weight but for embeddings and its last layer"},
        {"adagrad", "scheduler=one_cycle", "set scheduler.cycle_momentum=false"},
    };
    scratch *s = with_recipe(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(train(s, "out=run", lehr_format(&s->arena, "optimizer=%s", cases[c].optimizer), cases[c].other),
                        2, cases[c].message);
    assert_false(scratch_exists(s, "run"));
}

static void resuming_with_other_state_gets_one_line(void **state) {
    scratch *s = with_recipe(state);
#define RESUME "out=run", "resume=true", "max_duration=4ba"
    expect_success(train(s, "optimizer=rmsprop", "out=run"));
    expect_one_line(train(s, RESUME, "optimizer=adagrad"), 2, "rmsprop");
    const scratch_result result = train(s, RESUME, "optimizer.centered=true");
    assert_int_not_equal(result.status, 0);
    assert_contains(result.err, "lacks this run's optimizer/layers.0.weight.grad_avg");
    expect_success(train(s, RESUME));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_key_has_an_effect),
        scratch_test(a_resumed_run_has_the_bits_of_the_unbroken_one),
        scratch_test(layers_that_thaw_on_resuming_start_with_fresh_state),
        scratch_test(the_resolved_recipe_repeats_a_group_that_spans_muon_and_adamw),
        scratch_test(a_wrong_setting_gets_one_line),
        scratch_test(resuming_with_other_state_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
