/* Each kind of data, through a recipe. */
#include <stdlib.h>
#include <string.h>

#include "support/command.h"
#include "support/datasets.h"
#include "support/digits.h"
#include "support/server.h"

#define RECIPE(name) (LEHR_SOURCE_DIR "/recipes/" name ".yaml")
#define SMALL_RESNET "model.width=2", "algorithms.blurpool.min_channels=4", "batch_size=4"
#define LINEAR(widths) "model={name: mlp, widths: " widths "}"
#define TOKENS "model={name: embedhead, vocab_size: 263, hidden_size: 2}"
#define TRAIN(s, ...) run_lehr(s, "train", "r.yaml", __VA_ARGS__)

static void write_pictures(scratch *s, const char *folder, int count) {
    uint8_t pixels[20 * 20 * 3];
    lehr_random random = {.seed = (uint64_t)count};
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < LEHR_LENGTH(pixels); k++)
            pixels[k] = (uint8_t)lehr_random_bits(&random);
        const char *name =
            lehr_format(&s->arena, "%s/%s/%d.%s", folder, i % 2 ? "car" : "train", i, i % 3 ? "JPG" : "png");
        (i % 3 ? write_jpeg : write_png)(s, name, (test_image){10 + i, 20 - i, 3, .pixels = pixels});
    }
}

static void write_npy(scratch *s, const char *name, const char *descr, const char *shape, const char *elements) {
    const char *header = lehr_format(&s->arena, "'descr': '%s', 'fortran_order': False, 'shape': %s", descr, shape);
    const lehr_span bytes = npy_bytes(s, header, elements, strlen(elements));
    scratch_write(s, name, bytes.bytes, bytes.size);
}

static scratch *with_files(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "r.yaml", "model: mnist_model\nbatch_size: 4\nmax_duration: 2ba\nbackend: eager\nout: run\n");
    write_digits_recipe(s);
    write_pictures(s, "my pictures", 10);
    write_npy(s, "arrays/x.npy", "|i1", "(4, 2)", "\1\2\3\1\2\2\1\3");
    write_npy(s, "arrays/y.npy", "|i1", "(4,)", "\1\2\2\1");
    write_npy(s, "arrays/z.npy", "|i1", "(4,)", "\2\2\2\1");
    write_npy(s, "arrays/w.npy", "|i1", "(4, 2)", "\3\2\3\1\2\1\1\3");
    scratch_write_text(s, "t.csv", "a;b;c\n1;2;0\n3;12,5;1\n0;2;1\n1;1;0\n2;0;1\n");
    scratch_write_text(s, "t.jsonl", "{\"text\": \"aa the 12\", \"b\": \"x\"}\n{\"text\": \"he\", \"b\": \"yz\"}\n");
    write_tokenizer(s, "tok/tokenizer.json", "{}");
    return s;
}

static const char *metrics_of(scratch *s, scratch_result result) {
    expect_success(result);
    return scratch_read(s, "run/metrics.jsonl", NULL);
}

/* Only the losses, as a line may hold times too. */
static const char *scores_in(scratch *s, const char *metrics) {
    lehr_text scores = {.arena = &s->arena};
    for (const char *at = metrics; (at = strstr(at, "\"loss/")); at++)
        lehr_append(&scores, "%.*s\n", (int)strcspn(at, ",}"), at);
    return lehr_string(&scores);
}

static void every_key_has_an_effect_of_its_own(void **state) {
    enum { MAX_KEYS = 12 };
    static const struct {
        const char *model, *loss, *data, *keys[MAX_KEYS];
    } cases[] = {
        {"mnist_model",
         "cross_entropy",
         "{path: digits, mean: 0, std: 1}",
         {"resize=10", "resize=[10,8]", "crop=10", "padding=2", "min_area=0.5", "flip=true", "mean=0.5", "std=0.5"}},
        {"mnist_model",
         "cross_entropy",
         "{name: images, path: my pictures, channels: 1, resize: 8}",
         {"shuffle=false", "crop=6", "flip=true", "eval_fraction=0.3", "eval_path=my pictures"}},
        {"{name: mlp, widths: [2, 3]}",
         "cross_entropy",
         "{name: arrays, path: arrays}",
         {"inputs=w", "targets=z", "eval_fraction=0.5", "eval_path=arrays"}},
        {"{name: mlp, widths: [2, 1]}",
         "mse",
         "{name: arrays, path: arrays, eval_inputs: x, eval_targets: y}",
         {"eval_inputs=w", "eval_targets=z"}},
        {"{name: mlp, widths: [2, 1]}",
         "mse",
         "{name: csv, path: t.csv, mean: [0, 0], std: [1, 1]}",
         {"targets=a", "inputs=[b,a]", "mean=[0,1]", "eval_fraction=0.2", "eval_path=t.csv"}},
        {"{name: embedhead, vocab_size: 263, hidden_size: 2}",
         "cross_entropy",
         "{name: text, path: t.csv, max_length: 8}",
         {"tokenizer=tok", "pack=true", "eval_path=t.jsonl"}},
        {"{name: embedhead, vocab_size: 263, hidden_size: 2}",
         "cross_entropy",
         "{name: jsonl, path: t.jsonl}",
         {"tokenizer=tok/tokenizer.json", "pack=true", "field=b", "max_length=2"}},
    };
    scratch *s = with_files(state);
    lehr_arena *arena = &s->arena;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *seen[MAX_KEYS];
        for (int k = 0; k == 0 || cases[c].keys[k - 1]; k++) {
            const char *key = k > 0 ? lehr_format(arena, "data.%s", cases[c].keys[k - 1]) : NULL;
            seen[k] = scores_in(s, metrics_of(s, TRAIN(s, lehr_format(arena, "model=%s", cases[c].model),
                                                       lehr_format(arena, "loss=%s", cases[c].loss),
                                                       lehr_format(arena, "data=%s", cases[c].data), key)));
            for (int earlier = 0; earlier < k; earlier++)
                if (strcmp(seen[k], seen[earlier]) == 0)
                    fail_msg("%s has no effect of its own on %s", key, cases[c].data);
        }
    }
}

static void the_shipped_recipes_train(void **state) {
    scratch *s = *state;
    write_cifar10(s, "datasets/cifar/cifar-10-batches-py", true);
    scratch_setenv(s, "HOME", s->path);
    scratch_result result = expect_success(run_lehr(s, "train", RECIPE("resnet18"), SMALL_RESNET, "backend=eager"));
    assert_contains(result.out, "trained 6 steps");
    assert_contains(result.out, "accuracy/eval");

    write_pictures(s, "images/train", 6);
    write_pictures(s, "images/val", 1);
    result =
        expect_success(run_lehr(s, "train", RECIPE("images"), "model.width=2", "max_duration=2ep", "backend=eager"));
    assert_contains(result.out, "accuracy/eval");
    assert_contains(scratch_read(s, "runs/images/model.safetensors", NULL) + sizeof(uint64_t),
                    "\"fc.bias\":{\"dtype\":\"F32\",\"shape\":[2]");
}

#define AUGMENTED                                                                                                      \
    "data={name: images, path: my pictures, channels: 1, resize: 8, min_area: 0.3, flip: true}", "save_interval=1ba"

static void augmented_samples_are_the_same_with_any_workers_and_after_a_resume(void **state) {
    scratch *s = with_files(state);
    expect_success(TRAIN(s, AUGMENTED, "max_duration=7ba", "out=whole", "data.workers=0"));
    expect_success(TRAIN(s, AUGMENTED, "max_duration=4ba", "out=parts", "data.workers=3"));
    assert_false(same_files(s, "whole/model.safetensors", "parts/model.safetensors"));
    const scratch_result rest = expect_success(TRAIN(s, AUGMENTED, "max_duration=7ba", "out=parts", "resume=true"));
    assert_contains(rest.err, "step 4");
    assert_true(same_files(s, "whole/model.safetensors", "parts/model.safetensors"));
}

/* Microbatches give BatchNorm the same samples as ranks do. */
static void augmented_samples_are_the_same_on_two_ranks(void **state) {
    scratch *s = with_files(state);
    const char *one = metrics_of(
        s, TRAIN(s, AUGMENTED, "data.eval_fraction=0", "max_duration=2ep", "microbatch_size=2", "drop_last=true"));
    const char *two =
        metrics_of(s, TRAIN(s, AUGMENTED, "data.eval_fraction=0", "max_duration=2ep", "-n", "2", "drop_last=true"));
    for (int step = 0; step < 4; step++) {
        one = strstr(one, "loss/train\":") + strlen("loss/train\":");
        two = strstr(two, "loss/train\":") + strlen("loss/train\":");
        assert_true(is_close(strtod(one, NULL), strtod(two, NULL), 1e-5));
    }
}

static void a_download_from_a_mirror_must_be_the_real_dataset(void **state) {
    scratch *s = with_files(state);
    server *serving = server_start(s, "");
    const char *mirror = lehr_format(&s->arena, "data.mirror=%s/digits", server_address(serving));
    expect_success(TRAIN(s, "data.path=digits", "data.download=true", mirror));
    const scratch_result result = TRAIN(s, "data.path=new", "data.download=true", mirror);
    assert_contains(server_stop(serving), "GET /digits/train-images-idx3-ubyte.gz");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "fetching train-images-idx3-ubyte.gz\n");
    assert_contains(result.err, ", not 440fcabf");
    assert_int_equal(scratch_find(s, "new/*", NULL), 0);
}

static void wrong_data_gets_one_line(void **state) {
    static const struct {
        const char *model, *data;
        int status;
        const char *message;
    } cases[] = {
        {NULL, "data={name: cifar100, path: none, coarse: true}", 1, "no CIFAR-100 at none"},
        {NULL, "data={name: cifar}", 2, "did you mean cifar10?"},
        {NULL, "data={name: images}", 2, "data.path is missing"},
        {NULL, "data={name: images, path: none}", 1, "cannot list none"},
        {NULL, "data={name: images, path: my pictures, channels: 1}", 1, "set resize"},
        {NULL, "data={name: images, path: my pictures, channels: 2}", 2, "channels must be 1 or 3"},
        {NULL, "data={path: digits, resize: [1, 2, 3]}", 2, "data.resize is no size"},
        {NULL, "data={path: digits, mean: [0.5]}", 2, "data.mean and data.std have 1 and 0 numbers"},
        {NULL, "data={path: digits, mean: [0, 0], std: [1, 1]}", 1, "give one for each channel"},
        {NULL, "data={path: digits, mean: 0, std: 0}", 2, "data.std is \"0\""},
        {LINEAR("[2, 1]"), "data={name: arrays, path: arrays, flip: true}", 1,
         "is f32[4,2]; only u8 or f32 of [N,C,H,W]"},
        {LINEAR("[2, 1]"), "data={name: arrays, path: arrays, eval_inputs: w}", 2, "name both"},
        {LINEAR("[2, 1]"), "data={name: csv, path: t.csv, header: false}", 1, "t.csv:1: column 1 has \"a\""},
        {LINEAR("[2, 1]"), "data={name: csv, path: t.csv, input_shape: [3]}", 1, "change input_shape"},
        {TOKENS, "data={name: jsonl, path: t.jsonl, tokenizer: arrays}", 1, "cannot read arrays/tokenizer.json"},
    };
    scratch *s = with_files(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(TRAIN(s, cases[c].data, cases[c].model), cases[c].status, cases[c].message);
    const char *one_output = LINEAR("[2, 1]");
    expect_one_line(TRAIN(s, "data={name: csv, path: t.csv}", one_output, "loss=cross_entropy"), 1,
                    "go up to 1, but the model has the classes 0 to 0; give it more");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_key_has_an_effect_of_its_own),
        scratch_test(the_shipped_recipes_train),
        scratch_test(augmented_samples_are_the_same_with_any_workers_and_after_a_resume),
        scratch_test(augmented_samples_are_the_same_on_two_ranks),
        scratch_test(a_download_from_a_mirror_must_be_the_real_dataset),
        scratch_test(wrong_data_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
