/* shard_parameters and rank_invariant, through the real launcher. */
#include <math.h>
#include <string.h>

#include "support/command.h"
#include "support/workspace.h"

#define train(s, ...) expect_success(run_lehr(s, "train", "recipe.yaml", __VA_ARGS__))
#define SHARDED "shard_parameters=true"

/* The batch of 5 leaves some ranks' shares and microbatches empty. */
static void write_recipe(scratch *s) {
    lehr_text text = {.arena = &s->arena};
    for (int i = 0; i < 300; i++)
        lehr_append(&text, "%d times %d is %d. ", i, i % 7, i * (i % 7));
    scratch_write_text(s, "text.txt", lehr_string(&text));
    scratch_write_text(s, "recipe.yaml",
                       "model: {name: llama, vocab_size: 256, hidden_size: 16, intermediate_size: 20,\n"
                       "        num_hidden_layers: 1, num_attention_heads: 2, tie_word_embeddings: true,\n"
                       "        attention_dropout: 0.1}\n"
                       "data: {name: text, path: text.txt, max_length: 12, shuffle: true}\n"
                       "optimizer: {name: adamw, lr: 0.01, eps: 1e-4}\n"
                       "algorithms: {gradient_clipping: {clipping_threshold: 0.5}, ema: {half_life: 2ba}}\n"
                       "batch_size: 5\nmicrobatch_size: 1\nmax_duration: 4ba\nlimit_eval_batches: 1\n"
                       "eval_interval: 2ba\nbackend: eager\n");
}

static const lehr_tensor *tensor_in(const workspace *w, const char *file, const char *name) {
    const lehr_tensor *tensor = lehr_find_tensor(lehr_read_safetensors(w->context, scratch_path(w->files, file)), name);
    assert_non_null(tensor);
    return tensor;
}

static void assert_close_in(const workspace *w, const char *file, const char *other, const char *name) {
    const lehr_tensor *a = tensor_in(w, file, name), *b = tensor_in(w, other, name);
    assert_int_equal(lehr_tensor_count(a), lehr_tensor_count(b));
    for (int64_t i = 0; i < lehr_tensor_count(a); i++)
        if (!(fabs(lehr_tensor_get(a, i) - lehr_tensor_get(b, i)) <= 1e-5))
            fail_msg("%s has %g at %d in %s, and %g in %s", name, lehr_tensor_get(a, i), (int)i, file,
                     lehr_tensor_get(b, i), other);
}

#define LAST "/checkpoints/step-00000004.safetensors"

static void a_run_moves_between_sharded_and_plain(void **state) {
    const workspace *w = *state;
    scratch *s = w->files;
    write_recipe(s);
    train(s, "out=plain");
    train(s, "out=moved", "max_duration=1ba", SHARDED, "-n", "3");
    train(s, "out=moved", "max_duration=2ba", "resume=true", "shard_parameters=false");
    const char *summary = train(s, "out=moved", "max_duration=4ba", "resume=true", SHARDED, "-n", "2").out;
    static const char *const names[] = {"model/lm_head.weight", "model/model.norm.weight",
                                        "optimizer/model.layers.0.mlp.up_proj.weight.exp_avg",
                                        "callback/ema.twin.model.layers.0.self_attn.k_proj.weight"};
    for (int i = 0; i < LEHR_LENGTH(names); i++)
        assert_close_in(w, "moved" LAST, "plain" LAST, names[i]);
    assert_close_in(w, "moved/model.safetensors", "plain/model.safetensors", "model.embed_tokens.weight");
    assert_contains(summary, expect_success(run_lehr(s, "eval", "moved", "-n", "3")).out);
    assert_contains(summary, expect_success(run_lehr(s, "eval", "moved")).out);
    expect_one_line(run_lehr(s, "eval", "moved", "-n", "2", "--weights", "text.txt"), 1, "text.txt");
}

static void lora_is_loaded_trained_and_merged_in_pieces(void **state) {
    const workspace *w = *state;
    scratch *s = w->files;
    write_recipe(s);
    train(s, "out=base", "max_duration=1ba");
#define TUNE "model={pretrained: base, lora: {rank: 3}}", "data.tokenizer=bytes", "max_duration=2ba"
    train(s, TUNE, "out=plain");
    train(s, TUNE, "out=sharded", SHARDED, "-n", "3");
    assert_close_in(w, "sharded/adapter/adapter_model.safetensors", "plain/adapter/adapter_model.safetensors",
                    "base_model.model.model.layers.0.mlp.down_proj.lora_B.weight");
    assert_close_in(w, "sharded/model.safetensors", "plain/model.safetensors", "model.layers.0.mlp.down_proj.weight");
    assert_false(same_files(s, "sharded/model.safetensors", "base/model.safetensors"));
}

static void expect_same_bits(scratch *s, const char *backend, const char *sharding, const char *first,
                             const char *second) {
#define INVARIANT "rank_invariant=true", "overwrite=true", "microbatch_size=2", backend, sharding
    train(s, INVARIANT, "out=alone");
    train(s, INVARIANT, "out=moved", "max_duration=2ba", "-n", first);
    train(s, "out=moved", "max_duration=4ba", "resume=true", "-n", second);
    assert_true(same_files(s, "alone/model.safetensors", "moved/model.safetensors"));
}

static void rank_invariant_runs_end_in_the_same_bits(void **state) {
    scratch *s = *state;
    write_recipe(s);
    expect_same_bits(s, "backend=cpu", "shard_parameters=false", "2", "1");
    expect_same_bits(s, "backend=eager", SHARDED, "4", "3");
    expect_success(run_lehr(s, "predict", "moved", "7 times", "--tokens", "1"));
    expect_one_line(run_lehr(s, "train", "recipe.yaml", "rank_invariant=true", "microbatch_size=auto"), 2,
                    "set microbatch_size to a number");
}

static void a_model_that_does_not_fit_is_told_of_sharding(void **state) {
    scratch *s = *state;
    write_recipe(s);
    expect_one_line(run_lehr(s, "train", "recipe.yaml", "microbatch_size=auto", "memory_budget=10kB"), 1,
                    "shard_parameters=true");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(a_run_moves_between_sharded_and_plain),
        workspace_test(lora_is_loaded_trained_and_merged_in_pieces),
        scratch_test(rank_invariant_runs_end_in_the_same_bits),
        scratch_test(a_model_that_does_not_fit_is_told_of_sharding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
