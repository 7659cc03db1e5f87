#include <string.h>

#include "support/command.h"
#include "support/digits.h"

#define HEAD "model: mnist_model\ndata:\n  path: digits\nbatch_size: 16\nmax_duration: 2ba\n"
#define CLEAN                                                                                                          \
    HEAD "optimizer:\n  lr: 0.001\n  momentum: 0.5\n  nesterov: true\nalgorithms:\n  cutmix:\n    alpha: 0.5\n"

/* The metrics of a run, which show every setting's effect. */
static const char *metrics_of(scratch *s, const char *override) {
    expect_success(run_lehr(s, "train", "r.yaml", "backend=eager", override));
    return scratch_read(s, "runs/r/metrics.jsonl", NULL);
}

static void other_spellings_give_the_same_run(void **state) {
    static const struct {
        const char *text, *override;
    } cases[] = {
        {"\xef\xbb\xbf---\r\nmodel: {name: MNIST_model}\r\ndata.path: 'digits/'\r\nbatch_size: 1_6  # \xc3\xa9\r\n"
         "max_duration:\t2BA\r\noptimizer: {name: SGD, lr: 1e-3, momentum: &half .5, nesterov: Yes}\r\n"
         "algorithms:\r\n- cutmix: {alpha: *half}\r\n- channels_last\r\n---\r\n",
         NULL},
        {"{\"model\": \"mnist_model\", \"data\": {\"path\": \"~/digits\"}, \"batch_size\": 16.0, \"max_duration\": "
         "\"2ba\","
         "\"optimizer\": {\"lr\": 0.001, \"momentum\": 0.5, \"nesterov\": true}, \"algorithms\": [\"cutmix\"]}",
         "algorithms.cutmix.alpha=0.5"},
        {HEAD "optimizer: sgd\nalgorithms: {label_smoothing: off, cutmix.alpha: 0.5}",
         "optimizer={lr: 1E-3, momentum: 0.5, nesterov: True}"},
        {CLEAN, "data.path=~/digits"},
    };
    scratch *s = *state;
    write_digits_recipe(s);
    scratch_setenv(s, "HOME", s->path);
    scratch_write_text(s, "r.yaml", CLEAN);
    const char *clean = metrics_of(s, NULL);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        scratch_write_text(s, "r.yaml", cases[c].text);
        assert_string_equal(metrics_of(s, cases[c].override), clean);
    }
    char utf16[2 * sizeof CLEAN] = "\xff\xfe";
    for (size_t i = 0; i < strlen(CLEAN); i++)
        utf16[2 + 2 * i] = CLEAN[i];
    scratch_write(s, "r.yaml", utf16, sizeof utf16);
    assert_string_equal(metrics_of(s, NULL), clean);
}

static void every_key_has_an_effect(void **state) {
    static const char *const overrides[] = {
        "seed=3",
        "batch_size=15",
        "max_duration=1",
        "data.shuffle=true",
        "model.num_classes=4",
        "optimizer.lr=0.01",
        "optimizer.momentum=0.9",
        "optimizer.weight_decay=0.5",
        "optimizer.nesterov=false",
        "optimizer={lr: 0.001, momentum: 0.5, dampening: 0.5}",
        "algorithms=[]",
        "algorithms.cutmix.alpha=9",
        "algorithms.cutmix.uniform_sampling=true",
        "algorithms.label_smoothing=true",
        "algorithms.label_smoothing.smoothing=0.3",
    };
    scratch *s = *state;
    write_digits_recipe(s);
    scratch_write_text(s, "r.yaml", CLEAN);
    const char *seen[LEHR_LENGTH(overrides) + 1] = {metrics_of(s, NULL)};
    for (int c = 0; c < LEHR_LENGTH(overrides); c++) {
        seen[c + 1] = metrics_of(s, overrides[c]);
        for (int earlier = 0; earlier <= c; earlier++)
            if (strcmp(seen[c + 1], seen[earlier]) == 0)
                fail_msg("%s has no effect of its own", overrides[c]);
    }
}

static void a_wrong_recipe_gets_one_line(void **state) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {HEAD "sede: 1\n", "r.yaml:6: unknown key sede; did you mean seed?"},
        {"model: mnist_model\nbatchsize: 1\n", "r.yaml:2: unknown key batchsize; did you mean batch_size?"},
        {HEAD "optimizer:\n  momentun: 1\n",
         "r.yaml:7: unknown key optimizer.momentun; did you mean optimizer.momentum?"},
        {HEAD "algorithms: [LabelSmoothing]", "did you mean algorithms.label_smoothing?"},
        {HEAD "algorithms: [stochastic_depth]", "use blurpool, channels_last, cutmix, ema, "},
        {HEAD "algorithms: [cutmix, cutmix]", "lists cutmix twice"},
        {HEAD "algorithms: [[cutmix]]", "a list within a list"},
        {HEAD "algorithms: cutmix", "use a list"},
        {HEAD "algorithms: {channels_last: {x: 1}}", "algorithms.channels_last takes none"},
        {HEAD "algorithms: {label_smoothing: 0.1}", "use true, false, or indented"},
        {HEAD "epochs: 3\n", "did you mean max_duration?"},
        {HEAD "optimizer: [sgd]\n", "optimizer is a list"},
        {HEAD "optimizer: sdg\n", "r.yaml:6: optimizer is \"sdg\"; did you mean sgd?"},
        {HEAD "optimizer.lr: 0,1\n", "optimizer.lr is \"0,1\"; use a number"},
        {HEAD "seed:\n", "seed has no value"},
        {HEAD "seed: [1]\n", "seed is a list"},
        {HEAD "batch_size: 8\n", "r.yaml:6: batch_size is already set, at r.yaml:4"},
        {HEAD "optimizer:\n\tlr: 1\n", "r.yaml:7: YAML allows no tab here; indent with spaces"},
        {HEAD "optimizer:\n\u00a0\u00a0lr: 1\n", "no-break space"},
        {HEAD "backend: \u201ccpu\u201d\n", "curly quotes"},
        {HEAD "# caf\xe9\n\n", "r.yaml:6: this is not UTF-8 text"},
        {HEAD "seed:1\nout: x\n", "from line 6"},
        {HEAD "out: \"a\\0b\"\n", "zero byte"},
        {HEAD "out: &a [*a]\n", "*a has no &a before it"},
        {HEAD "---\nseed: 1\n", "a second YAML document"},
        {HEAD "\"\\e[2J\": 1\n", "unknown key ?[2J"},
        {"a: [[[[[[[[[[[[[[[[[[[[[[", "16 levels deep"},
        {"a: &a [1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\nd: "
         "[*c,*c,*c,*c,*c,*c,*c,*c]",
         "4096 settings"},
        {"\ufeff# \u00a0\nmodel:\u00a0mnist_model\n\nseed: 1\n",
         "r.yaml:2: this line is not valid YAML; it holds a no-break"},
        {"```yaml\n" HEAD "```\n", "r.yaml:1: this line is not valid YAML; it is a Markdown fence"},
        {"just words\n", "this is not a recipe"},
        {"", "r.yaml: model is missing"},
        {"model: mnist_model\nbatch_size: 1\n", "max_duration is missing"},
        {"model: mnist_model\nbatch_size: 1\nmax_duration: 1\n", "data.path is missing"},
    };
    scratch *s = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        scratch_write_text(s, "r.yaml", cases[c].text);
        expect_one_line(run_lehr(s, "train", "r.yaml"), 2, cases[c].message);
    }
    assert_false(scratch_exists(s, "runs"));
}

static void a_wrong_override_gets_one_line(void **state) {
    static const struct {
        const char *argument, *message;
    } cases[] = {
        {"optimiser.lr=1", "argument optimiser.lr=1: unknown key optimiser; did you mean optimizer?"},
        {"data.pth=x", "did you mean data.path?"},
        {"data=/some/folder", "did you mean data.path?"},
        {"lr=1", "did you mean optimizer.lr?"},
        {"seed", "argument seed is not KEY=VALUE"},
        {"out=", "out has no value"},
        {"out=~no-such-user/x", "that home folder is not known"},
        {"batch_size=0", "batch_size is \"0\"; use a whole number from 1"},
        {"batch_size=1.5", "use a whole number"},
        {"batch_size.x=1", "batch_size is a section"},
        {"seed=99999999999999999999", "use a whole number"},
        {"max_duration=0ep", "such as 2ep or 500ba"},
        {"optimizer.lr=nan", "use a number of 0 or more"},
        {"optimizer.nesterov=true", "nesterov"},
        {"data.shuffle=maybe", "use true or false"},
        {"backend=cuda", "use cpu or eager"},
        {"dynamic=sometimes", "use auto, true or false"},
        {"fullgraph=maybe", "use true or false"},
        {"model=mnist", "did you mean mnist_model?"},
        {"algorithms.label_smoothing.smoothing=2", "a number from 0 to 1"},
        {"algorithms=[cutmix", "not valid YAML"},
    };
    scratch *s = *state;
    scratch_write_text(s, "r.yaml", HEAD);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(run_lehr(s, "train", "r.yaml", cases[c].argument), 2, cases[c].message);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(other_spellings_give_the_same_run),
        scratch_test(every_key_has_an_effect),
        scratch_test(a_wrong_recipe_gets_one_line),
        scratch_test(a_wrong_override_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
