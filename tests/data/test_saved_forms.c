/* What is common to all readers: each encoding and line end gives the clean file's run, at any path. The forms that
 * only one kind of file has are in the test of its reader. */
#include <iconv.h>
#include <string.h>
#include <unistd.h>

#include "support/command.h"
#include "support/datasets.h"
#include "support/digits.h"

#define FOLDER "my \"new\" l'été 数据 $x *"
#define HEAD "batch_size: 2\nmax_duration: 2EP\nbackend: eager\nout: run\noverwrite: True\noptimizer.lr: 1e-3\n"

typedef struct {
    const char *encoding, *mark, *line_end;
} form;

static const form clean = {"UTF-8", "", "\n"};

static void write_as(scratch *s, form f, const char *name, const char *text) {
    lehr_text spelled = {.arena = &s->arena};
    lehr_append(&spelled, "%s", f.mark);
    for (; *text; text++)
        lehr_append(&spelled, "%s", *text == '\n' ? f.line_end : (char[]){*text, '\0'});
    size_t room = 4 * spelled.length;
    char *bytes = LEHR_NEW(&s->arena, char, room), *end = bytes;
    iconv_t converter = iconv_open(f.encoding, "UTF-8");
    assert_true(iconv(converter, &spelled.chars, &spelled.length, &end, &room) == 0 && iconv_close(converter) == 0);
    scratch_write(s, name, bytes, (size_t)(end - bytes));
}

static const char *repeated(scratch *s, const char *part, int times) {
    lehr_text text = {.arena = &s->arena};
    while (times-- > 0)
        lehr_append(&text, "%s", part);
    return lehr_string(&text);
}

/* The text is longer than what is converted at a time. */
static void write_texts(scratch *s, form f) {
    write_as(s, f, "table.yaml",
             HEAD "model: {name: mlp, widths: [2, 2]}\nloss: cross_entropy\ndata:\n  name: csv\n  path: t.csv\n"
                  "  targets: Größe\n");
    write_as(s, f, "t.csv", "Größe;a;b\n😀;1,5;2\nklein;1e-3;True\n");
    write_as(s, f, "text.yaml",
             HEAD "model.pretrained: model\ndata: {name: text, path: t.txt, max_length: 4}\n"
                  "limit_train_batches: 2\nlimit_eval_batches: 2\n");
    write_as(s, f, "t.txt", repeated(s, "é the\n😀\t12\n", 2000));
    write_as(s, f, "t.jsonl", "{\"text\": \"é the 😀\"}\n\n{\"text\":\t\"aa\"}\n");
    write_as(
        s, f, "model/config.json",
        "{\n\t\"model_type\": \"gpt2\", \"vocab_size\": 263, \"n_positions\": 4,\n\t\"n_embd\": 2, \"n_layer\": 1, "
        "\"n_head\": 1, \"layer_norm_epsilon\": 1e-3\n}\n");
    write_as(s, f, "model/tokenizer.json", scratch_read(s, write_tokenizer(s, "tokenizer.json", "{}"), NULL));
}

static scratch_result train(scratch *s, const char *recipe, const char *first, const char *second) {
    return run_lehr(s, "train", recipe, first, second);
}

static const char *losses_of(scratch *s, scratch_result result, const char *metrics) {
    expect_success(result);
    lehr_text losses = {.arena = &s->arena};
    for (const char *at = scratch_read(s, metrics, NULL); (at = strstr(at, "\"loss/")); at++)
        lehr_append(&losses, "%.*s\n", (int)strcspn(at, ",}"), at);
    assert_true(losses.length > 0);
    return lehr_string(&losses);
}

static void write_model(scratch *s, const char *name) {
    lehr_context *context = open_context(LEHR_BACKEND_EAGER);
    const lehr_gpt2_options sizes = {.vocab_size = 263, .n_positions = 4, .n_embd = 2, .n_layer = 1, .n_head = 1};
    assert_int_equal(lehr_save_state(context, lehr_gpt2(context, &sizes), scratch_write_text(s, name, "")), LEHR_OK);
    close_context(context);
}

static void each_encoding_and_line_end_gives_the_clean_run(void **state) {
    static const form forms[] = {{"UTF-8", "\ufeff", "\r\n"},
                                 {"UTF-16LE", "\ufeff", "\r\n"},
                                 {"UTF-16BE", "\ufeff", "\r"},
                                 {"UTF-32LE", "\ufeff", "\n"}};
    static const char *const runs[][3] = {
        {"table.yaml"}, {"text.yaml"}, {"text.yaml", "data.name=jsonl", "data.path=t.jsonl"}};
    scratch *s = *state;
    write_model(s, "model/model.safetensors");
    const char *wanted[LEHR_LENGTH(runs)];
    for (int f = -1; f < LEHR_LENGTH(forms); f++) {
        write_texts(s, f < 0 ? clean : forms[f]);
        for (int r = 0; r < LEHR_LENGTH(runs); r++) {
            const char *losses = losses_of(s, train(s, runs[r][0], runs[r][1], runs[r][2]), "run/metrics.jsonl");
            if (f < 0)
                wanted[r] = losses;
            assert_string_equal(losses, wanted[r]);
        }
    }
    write_texts(s, (form){"UTF-16LE", "", "\n"});
    expect_one_line(train(s, "table.yaml", NULL, NULL), 2, "UTF-16 without a byte order mark; save it as UTF-8");
}

static void any_path_will_do(void **state) {
    static const char *const runs[][2] = {
        {"model: {name: mlp, widths: [1, 2]}\nloss: cross_entropy\ndata.name: csv\n", "t.csv"},
        {"model: {name: mlp, widths: [1, 1]}\ndata.name: arrays\n", "a.npz"},
        {"model: mnist_model\ndata: {name: images, channels: 1, resize: 8}\n", "pictures"},
        {"model: mnist_model\nlimit_train_batches: 1\n", "digits"},
        {"model.pretrained: ~/" FOLDER "/model\ndata: {name: text, max_length: 4}\n", "t.csv"},
    };
    scratch *s = *state;
    scratch_setenv(s, "HOME", s->path);
    write_texts(s, clean);
    write_model(s, "model/model.safetensors");
    write_digits_recipe(s);
    scratch_write_text(s, "t.csv", "a,y\n1,0\n2,1\n");
    const lehr_span npy = npy_bytes(s, "'descr': '>i2', 'fortran_order': True, 'shape': (2, 1)", "\0\1\0\2", 4);
    scratch_write(s, "x.npy", npy.bytes, npy.size);
    scratch_write(s, "y.npy", npy.bytes, npy.size);
    write_archive(s, "a.npz", NAMES("x.npy", "y.npy"));
    for (int i = 0; i < 2; i++)
        write_jpeg(s, lehr_format(&s->arena, "pictures/" FOLDER "%d/" FOLDER ".JPG", i),
                   (test_image){1, 1, 1, .pixels = (uint8_t[]){(uint8_t)(200 * i)}});
    assert_int_equal(symlink(".", scratch_path(s, FOLDER)), 0);
    for (int r = 0; r < LEHR_LENGTH(runs); r++) {
        scratch_write_text(s, "r.yaml", lehr_format(&s->arena, HEAD "%s", runs[r][0]));
        const scratch_result plain = train(s, "r.yaml", lehr_format(&s->arena, "data.path=%s", runs[r][1]), NULL);
        const scratch_result odd =
            train(s, FOLDER "/r.yaml", lehr_format(&s->arena, "data.path=~/" FOLDER "/%s", runs[r][1]),
                  "out=~/" FOLDER "/" FOLDER "!");
        assert_string_equal(losses_of(s, odd, FOLDER "!/metrics.jsonl"), losses_of(s, plain, "run/metrics.jsonl"));
    }
    expect_success(run_lehr(s, "eval", scratch_path(s, FOLDER "!"), "data.eval_path=t.csv"));
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_encoding_and_line_end_gives_the_clean_run),
                                       scratch_test(any_path_will_do)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
