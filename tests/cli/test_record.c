/* A run's record decides what eval, predict and resume do. test_random_runs.c tries these things in any order. */
#include <stdio.h>
#include <string.h>

#include "support/command.h"
#include "support/datasets.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", __VA_ARGS__)
#define output_of_lehr(s, ...) expect_success(run_lehr(s, __VA_ARGS__)).out
#define COMMON "batch_size: 4\nmax_duration: 2ba\nbackend: eager\nout: run\n"
#define FROM_ITS_WEIGHTS "model.pretrained=run/checkpoints/step-00000002.safetensors"

static void append(scratch *s, const char *name, const char *text) {
    scratch_write_text(s, name, lehr_format(&s->arena, "%s%s", scratch_read(s, name, NULL), text));
}

static void write_lines(scratch *s, const char *name, const char *head, const char *before, const char *after,
                        int first, int last) {
    lehr_text text = {.arena = &s->arena};
    lehr_append(&text, "%s", head);
    for (int i = first; i <= last; i++)
        lehr_append(&text, "%s%d%s%d\"%s\n", before, i, after, i % 2, *before == '{' ? "}" : "");
    scratch_write_text(s, name, lehr_string(&text));
}

static void write_table(scratch *s, const char *name, int first, int last) {
    write_lines(s, name, "x,y\n", "0.", "1,\"c", first, last);
}

static scratch *with_table(void **state) {
    write_table(*state, "table.csv", 1, 40);
    scratch_write_text(*state, "recipe.yaml",
                       "model: {name: mlp, widths: [1, 2]}\nloss: cross_entropy\n"
                       "data: {name: csv, path: table.csv, eval_fraction: 0.3}\n"
                       "optimizer: {name: adam, lr: 0.5}\n" COMMON);
    return *state;
}

static scratch *with_text(void **state) {
    write_lines(*state, "text", "", "the ", " \"", 1, 40);
    write_tokenizer(*state, "tokenizer.json", "{}");
    scratch_write_text(
        *state, "recipe.yaml",
        "model: {name: gpt2, vocab_size: 263, n_positions: 8, n_embd: 4, n_layer: 1, n_head: 1}\n"
        "data: {name: text, path: text, tokenizer: tokenizer.json, max_length: 8, eval_fraction: 0.2}\n" COMMON);
    return *state;
}

static void assert_resolved(scratch *s, const char *part) {
    assert_contains(scratch_read(s, "run/resolved.yaml", NULL), part);
}

static void settings_stay_until_they_are_changed_on_purpose(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "optimizer.lr=0.001", "algorithms=[mixup, label_smoothing]", "scheduler=step",
                         "scheduler.step_size=1ba", "max_duration=1ba", "batch_size=2"));
    assert_contains(expect_success(train(s, "resume=true", "optimizer=adam")).err, "run keeps its own batch_size=2");
    assert_resolved(s, "lr: 0.001\n");
    assert_resolved(s, "max_duration: 2ba\n"); /* as it had reached its own */
    assert_resolved(s, "algorithms:\n  mixup:");

    expect_success(train(s, "resume=true", "scheduler.name=cosine", "algorithms.mixup=null"));
    expect_success(run_lehr(s, "train", "run/resolved.yaml", "resume=true", "keep_checkpoints=7"));
    char *recipe = scratch_read(s, "recipe.yaml", NULL);
    strstr(recipe, "lr: 0.5")[strlen("lr: 0.")] = '2';
    scratch_write_text(s, "recipe.yaml", recipe);
    expect_success(train(s, "resume=true"));
    static const char *const parts[] = {"lr: 0.2\n", "name: cosine\n", "mixup: false\n", "keep_checkpoints: 7\n",
                                        "batch_size: 2\n"};
    for (int i = 0; i < LEHR_LENGTH(parts); i++)
        assert_resolved(s, parts[i]);
}

static void a_run_that_was_cut_short_keeps_its_duration(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "max_duration=5ba", "save_interval=1ba", "keep_checkpoints=-1"));
    scratch_remove(s, "run/checkpoints/step-00000005.safetensors");
    scratch_remove(s, "run/model.safetensors");
    assert_contains(expect_success(run_lehr(s, "eval", "run")).err, "those of run/checkpoints/step-00000004");
    assert_contains(expect_success(train(s, "resume=true")).out, "trained 5 steps");
}

static void what_cannot_be_continued_is_refused(void **state) {
    static const char *const changes[][2] = {
        {"model.relu=false", "model.relu is false, but run was trained with true"},
        {"optimizer.name=adamw", "optimizer.name is adamw, but run was trained with adam"},
        {"loss=mse", "loss.name is mse"},
        {"algorithms.blurpool=true", "trained without it"},
        {"data.eval_fraction=0.1", "was trained with 0.3"},
        {"data.path=other.csv", "other.csv is other data than run was trained on: it has 25% of those samples"},
    };
    scratch *s = with_table(state);
    write_table(s, "other.csv", 31, 70);
    expect_success(train(s, "seed=0"));
    const char *record = scratch_read(s, "run/run_record.json", NULL);
    for (int i = 0; i < LEHR_LENGTH(changes); i++) {
        const scratch_result result = train(s, "resume=true", changes[i][0]);
        expect_one_line(result, 2, changes[i][1]);
        assert_contains(result.err, FROM_ITS_WEIGHTS);
        expect_one_line(train(s, "resume_from=run/checkpoints/best.safetensors", "out=other", changes[i][0]), 2,
                        "undo the change");
    }
    assert_string_equal(scratch_read(s, "run/run_record.json", NULL), record);
    expect_success(train(s, "resume=true", "model.relu=YES", "data.eval_fraction=3e-1", "device=cpu", "tf32=false"));
    expect_success(train(s, FROM_ITS_WEIGHTS, "out=other", "data.path=other.csv"));
}

static void a_checkpoint_describes_itself(void **state) {
    scratch *s = with_text(state);
    expect_success(train(s, "seed=0"));
    const char *loss = output_of_lehr(s, "eval", "run"),
               *text = output_of_lehr(s, "predict", "run", "the 12", "--json");
    expect_success(train(s, "out=unbroken", "max_duration=4ba"));
    scratch_remove(s, "tokenizer.json");
    scratch_write_text(s, "run/tokenizer.json", "{}");
    expect_one_line(run_lehr(s, "eval", "run"), 1, "run/tokenizer.json is not the one");
    scratch_remove(s, "run/run_record.json");
    assert_string_equal(output_of_lehr(s, "eval", "run"), loss);

    assert_int_equal(
        rename(scratch_path(s, "run/checkpoints/step-00000002.safetensors"), scratch_path(s, "one.safetensors")), 0);
    expect_one_line(run_lehr(s, "eval", "run"), 1, "run has lost its run_record.json");
    scratch_remove(s, "run");
    scratch_write_text(s, "tmp/none", "");
    scratch_setenv(s, "TMPDIR", scratch_path(s, "tmp"));
    assert_string_equal(output_of_lehr(s, "eval", "one.safetensors", "-n", "2"), loss);
    assert_string_equal(output_of_lehr(s, "predict", "one.safetensors", "the 12", "--json"), text);
    assert_string_equal(output_of_lehr(s, "predict", "recipe.yaml", "model={pretrained: one.safetensors}",
                                       "data.tokenizer=", "the 12", "--json"),
                        text);
    expect_success(train(s, "resume_from=one.safetensors", "max_duration=4ba"));
    assert_true(same_files(s, "run/model.safetensors", "unbroken/model.safetensors"));
    assert_int_equal(scratch_find(s, "tmp/lehr-run*", NULL), 0);
}

static void other_weights_mean_what_their_own_run_says(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "data.classes=[c1, c0]"));
    const char *first = output_of_lehr(s, "eval", "run");
    expect_success(train(s, "seed=1"));
    assert_string_equal(output_of_lehr(s, "eval", "run", "--weights", "run/earlier/1/model.safetensors"), first);
    expect_success(train(s, "model.relu=false"));
    expect_one_line(run_lehr(s, "eval", "run", "--weights", "run/earlier/1/checkpoints/best.safetensors"), 2,
                    "model.relu is false, but run/earlier/1/checkpoints/best.safetensors was trained with true");
}

static void a_new_run_from_its_weights_must_number_the_classes_alike(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "data.classes=[c1, c0]"));
    const char *loss = output_of_lehr(s, "eval", "run");
    expect_one_line(run_lehr(s, "eval", "recipe.yaml", "model.pretrained=run", "out=next"), 2,
                    "c0 has another place among the classes than the weights of run");
    expect_one_line(train(s, "model.pretrained=run", "out=next", "data.classes=null", "model.reinitialize=null"), 2,
                    "c0 has another place");
    assert_string_equal(
        output_of_lehr(s, "eval", "recipe.yaml", "model.pretrained=run", "out=next", "data.classes=[c1, c0]"), loss);
    scratch_write_text(s, "run/run_record.json", "{");
    expect_one_line(run_lehr(s, "eval", "run"), 1, "run/run_record.json is damaged");
    expect_success(train(s, "model.pretrained=run", "out=next"));
}

static void a_new_run_starts_from_weights_with_blurpool(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "recipe.yaml",
                       "model: {name: resnet18, width: 1, num_classes: 2}\nalgorithms: {blurpool: {min_channels: 1}}\n"
                       "data: {name: synthetic, count: 16, input_shape: [3, 8, 8], eval_fraction: 0.5}\n" COMMON);
    expect_success(train(s, "seed=0"));
    assert_string_equal(output_of_lehr(s, "eval", "recipe.yaml", FROM_ITS_WEIGHTS, "out=next", "--json"),
                        output_of_lehr(s, "eval", "run", "--json"));
    expect_one_line(run_lehr(s, "eval", "recipe.yaml", FROM_ITS_WEIGHTS, "out=next", "algorithms=[]"), 1,
                    "which the model lacks");
}

static void a_text_may_grow_but_not_shift(void **state) {
    scratch *s = with_text(state);
    expect_success(train(s, "seed=0"));
    append(s, "text", "and some more of the text, which is trained on\n");
    assert_contains(expect_success(train(s, "resume=true", "max_duration=3ba")).err, "resuming after step 2");
    char *text = scratch_read(s, "text", NULL);
    const int late = (int)(strstr(text, "the 28") - text);
    scratch_write_text(s, "text", lehr_format(&s->arena, "%.*sx%s", late, text, text + late));
    expect_one_line(run_lehr(s, "eval", "run"), 1, "samples that run held out; name data to evaluate on");
    expect_one_line(train(s, "resume=true"), 2, "samples that run held out; undo the change");
    assert_int_equal(rename(scratch_path(s, "text"), scratch_path(s, "other")), 0);
    expect_success(run_lehr(s, "eval", "run", "data.eval_path=other", "data.max_length=6"));
}

static void write_grey(scratch *s, const char *name, uint8_t level) {
    uint8_t pixels[6 * 6];
    write_png(s, name, (test_image){6, 6, 1, .pixels = memset(pixels, level, sizeof pixels)});
}

static void a_damaged_image_can_be_removed_and_the_run_goes_on(void **state) {
    scratch *s = *state;
    for (int i = 0; i < 12; i++)
        write_grey(s,
                   lehr_format(&s->arena, "pets/%s/%s/%d.png", i < 10 ? "train" : "valid", i % 2 ? "dogs" : "cats", i),
                   (uint8_t)(20 * i));
    size_t size;
    const char *whole = scratch_read(s, "pets/train/dogs/9.png", &size);
    scratch_write(s, "pets/train/dogs/9.png", whole, size - 20);
    scratch_write_text(s, "recipe.yaml",
                       "model: mnist_model\ndata: {name: images, path: pets, channels: 1, shuffle: false}\n" COMMON);
    const scratch_result failure = train(s, "max_duration=4ba", "save_interval=0");
    assert_int_equal(failure.status, 1);
    assert_contains(failure.err, "saved step 2 in run/checkpoints");
    scratch_remove(s, "pets/train/dogs/9.png");
    assert_contains(expect_success(train(s, "resume=true")).out, "trained 4 steps");

    const char *loss = output_of_lehr(s, "eval", "run");
    scratch_remove(s, "pets/train/cats");
    write_grey(s, "pets/train/birds/0.png", 7);
    write_grey(s, "pets/val/cats/0.png", 0);
    assert_string_equal(output_of_lehr(s, "eval", "run"), loss);
}

static void overwrite_is_asked_for_each_time(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "overwrite=true", "resume=true"));
    assert_null(strstr(scratch_read(s, "run/resolved.yaml", NULL), "overwrite"));
    append(s, "run/resolved.yaml", "overwrite: true\n");
    expect_success(run_lehr(s, "train", "run/resolved.yaml", "seed=1"));
    assert_true(scratch_exists(s, "run/earlier/1/model.safetensors"));
}

static void null_and_false_mean_off(void **state) {
    static const char *const off[] = {
        "algorithms: {label_smoothing: null, ema: ~, mixup: false}\n", "algorithms: [label_smoothing: null]\n",
        "algorithms: false\nscheduler: false\n",
        "algorithms: null\nscheduler: null\nearly_stopping: null\nmodel_summary: null\n",
        "resume_from: null\nmemory_budget: null\nmicrobatch_size: null\ndata.eval_path: null\ndata.mean: null\n"};
    scratch *s = with_table(state);
    const char *recipe = scratch_read(s, "recipe.yaml", NULL);
    expect_success(train(s, "out=plain"));
    for (int i = 0; i < LEHR_LENGTH(off); i++) {
        scratch_write_text(s, "recipe.yaml", lehr_format(&s->arena, "%s%s", recipe, off[i]));
        expect_success(train(s, "seed=0"));
        assert_true(same_files(s, "run/model.safetensors", "plain/model.safetensors"));
        assert_null(strstr(scratch_read(s, "run/resolved.yaml", NULL), "patience"));
        expect_success(run_lehr(s, "train", "run/resolved.yaml"));
        assert_true(same_files(s, "run/model.safetensors", "plain/model.safetensors"));
    }
    expect_success(train(s, "algorithms={label_smoothing: {}}"));
    assert_false(same_files(s, "run/model.safetensors", "plain/model.safetensors"));
    expect_one_line(train(s, "algorithms={label_smoothing: }"), 2, "algorithms.label_smoothing has no value; use true");
}

static void null_as_an_argument_unsets_its_key(void **state) {
    scratch *s = with_table(state);
    expect_success(train(s, "out=plain"));
    append(s, "recipe.yaml", "model.pretrained: ./missing\nmodel.freeze: '*'\ndata.mean: 5\nmicrobatch_size: 1\n");
    expect_success(train(s, "model.pretrained=null", "model.freeze=Null", "data.mean=NULL", "microbatch_size=null",
                         "data.eval_path=null", "resume_from=null"));
    assert_true(same_files(s, "run/model.safetensors", "plain/model.safetensors"));
    expect_success(train(s, "resume=true", "max_duration=3ba"));
    expect_success(run_lehr(s, "eval", "run"));
    expect_one_line(run_lehr(s, "train", "run/resolved.yaml", "out=null"), 2, "out has no value");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(settings_stay_until_they_are_changed_on_purpose),
        scratch_test(a_run_that_was_cut_short_keeps_its_duration),
        scratch_test(what_cannot_be_continued_is_refused),
        scratch_test(a_checkpoint_describes_itself),
        scratch_test(other_weights_mean_what_their_own_run_says),
        scratch_test(a_new_run_from_its_weights_must_number_the_classes_alike),
        scratch_test(a_new_run_starts_from_weights_with_blurpool),
        scratch_test(a_text_may_grow_but_not_shift),
        scratch_test(a_damaged_image_can_be_removed_and_the_run_goes_on),
        scratch_test(overwrite_is_asked_for_each_time),
        scratch_test(null_and_false_mean_off),
        scratch_test(null_as_an_argument_unsets_its_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
