/* The shipped recipes, shrunk by overrides, and the keys of the models, data and optimizers in them. */
#include <string.h>

#include "support/command.h"

enum { MAX_OVERRIDES = 8 };

#define SMALL_RESNET                                                                                                   \
    "model.width=2", "data={name: synthetic, count: 4, input_shape: [3,9,9]}", "algorithms.blurpool.min_channels=4"
#define SMALL_SPATIALNET "model.hidden_size=8", "data.input_shape=[3,5,12]", "data.target_shape=[2,3,5]"
#define SMALL_MLP "model.widths=[320,3,320]"
#define SMALL_TEXT "data.path=text", "data.max_length=8"
#define SMALL_LLAMA "model={name: llama, vocab_size: 256, hidden_size: 8, intermediate_size: 4, num_hidden_layers: 1}"
#define SMALL_GPT2 "model={name: gpt2, vocab_size: 256, n_positions: 8, n_embd: 12, n_layer: 1}"

typedef struct {
    const char *recipe, *overrides[MAX_OVERRIDES];
} variant;

static scratch *with_text(void **state) {
    scratch_write_text(*state, "text",
                       "Pack my box with five dozen liquor jugs.\nSphinx of black quartz, judge my vow.\n"
                       "The quick brown fox jumps over the lazy dog.\n");
    return *state;
}

/* Three steps on the eager backend, unless the overrides say otherwise. `last` may be NULL. */
static scratch_result train(scratch *s, const variant *v, const char *last) {
    const char *recipe = lehr_format(&s->arena, "%s/recipes/%s.yaml", LEHR_SOURCE_DIR, v->recipe);
    const char *arguments[2 * MAX_OVERRIDES] = {LEHR_COMMAND,    "train",   recipe,
                                                "backend=eager", "out=run", "max_duration=3ba"};
    int count = 6;
    for (int i = 0; i < MAX_OVERRIDES && v->overrides[i]; i++)
        arguments[count++] = v->overrides[i];
    arguments[count] = last;
    return scratch_wait(s, scratch_start(s, arguments));
}

static void each_recipe_trains_with_one_graph(void **state) {
    static const struct {
        variant variant;
        const char *name;
        bool evaluates;
    } cases[] = {
        {{"resnet18", {SMALL_RESNET}}, "layer3.0.downsample.0.blur_filter", false},
        {{"spatialnet", {SMALL_SPATIALNET, "backend=cpu"}}, "layers.1.1.in_proj_weight", false},
        {{"mlp", {SMALL_MLP, "backend=cpu"}}, "layers.1.bias", false},
        {{"embedhead", {"model.hidden_size=4", SMALL_TEXT}}, "vocab_embed.weight", true},
        {{"llama", {SMALL_LLAMA, SMALL_TEXT}}, "lm_head.weight", true},
        {{"llama", {SMALL_GPT2, SMALL_TEXT, "backend=cpu"}}, "transformer.wpe.weight", true},
        {{"embedhead", {"model.hidden_size=4", "model.vocab_size=256", "max_duration=1ba"}}, "head.bias", true},
    };
    scratch *s = with_text(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const scratch_result result = expect_success(train(s, &cases[c].variant, NULL));
        assert_contains(result.out, "with 1 training graph and");
        assert_int_equal(strstr(result.out, "accuracy/eval") != NULL, cases[c].evaluates);
        assert_null(strstr(result.err, "warning"));
        assert_contains(scratch_read(s, "run/model.safetensors", NULL) + sizeof(uint64_t), cases[c].name);
    }
}

static uint64_t digest_of_weights(scratch *s) {
    size_t size;
    const char *bytes = scratch_read(s, "run/model.safetensors", &size);
    uint64_t digest = 0;
    for (size_t i = 0; i < size; i++)
        digest = digest * 1000003 + (uint8_t)bytes[i];
    return digest;
}

static void every_key_has_an_effect_of_its_own(void **state) {
    enum { MAX_KEYS = 16 };
    static const struct {
        variant variant;
        const char *keys[MAX_KEYS];
    } cases[] = {
        {{"resnet18", {SMALL_RESNET, "max_duration=1ba"}},
         {"model.name=resnet34", "model.num_classes=3", "model.width=3", "algorithms.blurpool.replace_convs=false",
          "algorithms.blurpool.replace_maxpools=false", "algorithms.blurpool.blur_first=false",
          "algorithms.blurpool.min_channels=2", "algorithms.blurpool.keep_names=true"}},
        {{"spatialnet", {SMALL_SPATIALNET}}, {"model.num_heads=2", "model.num_layers=1"}},
        {{"mlp", {SMALL_MLP, "optimizer=adamw"}},
         {"loss=l1", "loss=bce_with_logits", "data.count=2", "optimizer=adam", "optimizer.lr=0.1",
          "optimizer.betas=[0.5,0.999]", "optimizer.betas=[0.9,0.5]", "optimizer.eps=0.1", "optimizer.weight_decay=1"}},
        {{"llama", {SMALL_LLAMA, SMALL_TEXT, "model.head_dim=4"}},
         {"model.num_attention_heads=2", "model.num_key_value_heads=2", "model.head_dim=6", "model.rms_norm_eps=0.1",
          "model.rope_theta=5", "model.tie_word_embeddings=true", "data.min_length=8", "data.max_length=7",
          "data.eval_fraction=0", "algorithms=[label_smoothing]"}},
        {{"llama", {SMALL_GPT2, SMALL_TEXT}},
         {"model.n_head=2", "model.n_inner=5", "model.layer_norm_epsilon=0.1", "model.embd_pdrop=0",
          "model.attn_pdrop=0", "model.resid_pdrop=0"}},
    };
    scratch *s = with_text(state);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        uint64_t seen[MAX_KEYS];
        for (int k = 0; k == 0 || cases[c].keys[k - 1]; k++) {
            expect_success(train(s, &cases[c].variant, k > 0 ? cases[c].keys[k - 1] : NULL));
            seen[k] = digest_of_weights(s);
            for (int earlier = 0; earlier < k; earlier++)
                if (seen[k] == seen[earlier])
                    fail_msg("%s has no effect of its own", cases[c].keys[k - 1]);
        }
    }
}

static void a_wrong_setting_gets_one_line(void **state) {
    static const struct {
        variant variant;
        int status;
        const char *message;
    } cases[] = {
        {{"mlp", {"model.widths=3"}}, 2, "model.widths is \"3\"; use a list in brackets"},
        {{"mlp", {"model.widths=[3,x]"}}, 2, "model.widths is \"x\"; use a whole number"},
        {{"mlp", {"model.widths.1=3"}}, 2, "model.widths is a list, into which no dotted key reaches"},
        {{"mlp", {"model=mlp"}}, 2, "model.widths is missing"},
        {{"mlp", {SMALL_MLP, "loss=mes"}}, 2, "did you mean mse?"},
        {{"mlp", {SMALL_MLP, "data.input_shape=[1,1,1,1,1,1,1,1,1,1]"}}, 2, "has 10 axes; use at most 9"},
        {{"mlp", {SMALL_MLP, "data.target_shape=[1]"}}, 1, "mse_loss"},
        {{"spatialnet", {SMALL_SPATIALNET, "data.target_shape=[1,3,5]"}}, 1, "l1_loss"},
        {{"spatialnet", {"loss=cross_entropy", "data.target_shape=[]"}}, 2, "no classes"},
        {{"spatialnet", {"optimizer.betas=[0.9]"}}, 2, "optimizer.betas is a list of 1; give 2 numbers"},
        {{"spatialnet", {"optimizer.betas=[0,0]"}}, 2, "are both 0"},
        {{"llama", {"model.num_key_value_heads=3"}}, 2, "num_key_value_heads is 3"},
        {{"llama", {SMALL_LLAMA, "data.min_length=321"}}, 2, "from 1 to 320"},
        {{"llama", {SMALL_LLAMA, "model.vocab_size=128"}}, 1, "set model.vocab_size=256"},
        {{"llama", {SMALL_LLAMA, "data.path=none"}}, 1, "cannot read none"},
        {{"llama", {SMALL_GPT2}}, 2, "data.max_length is 320, but model.n_positions is 8"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(train(*state, &cases[c].variant, NULL), cases[c].status, cases[c].message);
    assert_false(scratch_exists(*state, "run"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_recipe_trains_with_one_graph),
        scratch_test(every_key_has_an_effect_of_its_own),
        scratch_test(a_wrong_setting_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
