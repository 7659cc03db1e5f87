/* LoRA, from C and from a recipe. tests/python/test_published_models.py compares it with PEFT. */
#include <stdlib.h>
#include <string.h>

#include "data/formats/safetensors.h"
#include "pretrained/pretrained.h"
#include "support/command.h"
#include "support/datasets.h"
#include "support/generation.h"

#define train(w, ...) expect_success(run_lehr((w)->files, "train", "recipe.yaml", __VA_ARGS__))

static lehr_tensor *logits_of(lehr_module *model) {
    lehr_context *context = lehr_module_context(model);
    lehr_set_training(model, false);
    lehr_graph *g = lehr_begin(context);
    const lehr_value tokens = lehr_unsqueeze(g, lehr_input(g, random_prompt(context, 5, 0)), 0);
    lehr_tensor *logits = output_of(g, lehr_call(g, model, tokens));
    run_step(g);
    return logits;
}

static bool are_close(const lehr_tensor *a, const lehr_tensor *b) {
    bool close = true;
    for (int64_t i = 0; i < lehr_tensor_count(a); i++)
        close &= is_close(lehr_tensor_get(a, i), lehr_tensor_get(b, i), 1e-4);
    return close;
}

static bool shake_and_count(void *count, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    assert_int_equal(lehr_is_frozen(tensor), !strstr(name, ".lora_"));
    if (!lehr_is_frozen(tensor)) {
        lehr_tensor_fill_normal(tensor, 0, 0.2);
        ++*(int *)count;
    }
    return true;
}

static void adapters_start_as_no_change_and_merge_into_the_weights(void **state) {
    lehr_module *const models[] = {tiny_gpt2(*state, 8), tiny_llama(*state, LEHR_QWEN2)};
    const int adapted_layers[] = {2 * 4, 2 * 7};
    for (int m = 0; m < LEHR_LENGTH(models); m++) {
        const lehr_tensor *before = logits_of(models[m]);
        lehr_set_all_frozen(models[m], true);
        lehr_apply_lora(models[m], &(lehr_lora_options){.rank = 3, .alpha = 5, .dropout = 0.5});
        assert_true(are_close(logits_of(models[m]), before));
        int trained = 0;
        lehr_visit_state(models[m], shake_and_count, &trained);
        assert_int_equal(trained, 2 * adapted_layers[m]);
        const lehr_tensor *adapted = logits_of(models[m]);
        assert_false(are_close(adapted, before));

        lehr_merge_lora(models[m]);
        trained = 0;
        lehr_visit_state(models[m], shake_and_count, &trained);
        assert_int_equal(trained, 0);
        assert_true(are_close(logits_of(models[m]), adapted));
    }
}

static void targets_that_cannot_be_adapted_are_refused(void **state) {
    lehr_module *model = tiny_gpt2(*state, 8);
    lehr_apply_lora(model, NULL);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "no frozen linear layer");
    lehr_set_all_frozen(model, true);
    lehr_apply_lora(model, &(lehr_lora_options){.targets = NAMES("q_proj"), .target_count = 1});
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "\"q_proj\" matches no linear layer", "transformer.h.0.attn.c_attn");
    lehr_apply_lora(model, &(lehr_lora_options){.targets = NAMES("lm_head"), .target_count = 1});
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "lm_head shares its weight");
}

static bool draw(void *unused, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)unused, (void)name, (void)is_parameter;
    lehr_tensor_fill_normal(tensor, lehr_tensor_shape(tensor).count == 1, 0.3);
    return true;
}

/* A Llama whose matrices are bf16. */
static void publish(const workspace *w) {
    const lehr_model_config config = {LEHR_LLAMA, .llama = {256, 8, 8, 1, 2, .attention_bias = true}};
    lehr_module *model = lehr_model_from_config(w->context, &config);
    expect_ok(w, lehr_save_pretrained(w->context, model, &config, NULL, scratch_path(w->files, "base")));
    lehr_set_all_frozen(model, true);
    lehr_narrow_frozen_weights(model, LEHR_BF16);
    lehr_visit_state(model, draw, NULL);
    expect_ok(w, lehr_save_state(w->context, model, scratch_path(w->files, "base/model.safetensors")));
    scratch_write_text(w->files, "text.txt", "All work and no play makes a dull model.");
    scratch_write_text(
        w->files, "recipe.yaml",
        "model: {pretrained: ./base, lora: {rank: 2, dropout: 0.1}}\n"
        "data: {name: text, path: text.txt, max_length: 6, eval_fraction: 0.3}\n"
        "optimizer: {name: adamw, lr: 0.03}\nbatch_size: 2\nmax_duration: 4ba\nbackend: eager\nout: run\n");
}

/* "" if the file has no such tensor. */
static const char *dtype_in(const workspace *w, const char *path, const char *name) {
    lehr_safetensors file;
    assert_true(lehr_safetensors_open(&file, w->context, scratch_path(w->files, path)));
    const char *dtype = "";
    LEHR_EACH (stored, file.tensors)
        if (strcmp(stored->name, name) == 0)
            dtype = lehr_arena_string(&w->files->arena, stored->dtype);
    lehr_safetensors_close(&file);
    return dtype;
}

static double loss_of(scratch *s, const char *run) {
    const char *loss = strstr(expect_success(run_lehr(s, "eval", run, "--json")).out, "\"loss/eval\":");
    assert_non_null(loss);
    return strtod(strchr(loss, ':') + 1, NULL);
}

#define LAYER "model.layers.0.self_attn.q_proj"
#define LAST "run/checkpoints/step-00000004.safetensors"

static void a_run_keeps_its_base_narrow_and_resumes_to_the_same_bits(void **state) {
    const workspace *w = *state;
    scratch *s = w->files;
    publish(w);
    train(w, "out=whole");
    train(w, "max_duration=2ba");
    scratch_remove(s, "base");
    train(w, "resume=true");
    assert_true(same_files(s, "run/model.safetensors", "whole/model.safetensors"));
    assert_true(same_files(s, "run/adapter/adapter_model.safetensors", "whole/adapter/adapter_model.safetensors"));
    assert_contains(scratch_read(s, "run/adapter/adapter_config.json", NULL), "\"base_model_name_or_path\": \"/");

    assert_string_equal(dtype_in(w, LAST, "model/" LAYER ".weight"), "BF16");
    assert_string_equal(dtype_in(w, LAST, "optimizer/" LAYER ".weight.exp_avg"), "");
    assert_string_equal(dtype_in(w, LAST, "optimizer/" LAYER ".lora_B.weight.exp_avg"), "F32");
    assert_string_equal(dtype_in(w, "run/model.safetensors", LAYER ".weight"), "F32");
    assert_string_equal(dtype_in(w, "run/model.safetensors", LAYER ".lora_B.weight"), "");

    assert_true(is_close(loss_of(s, LAST), loss_of(s, "run"), 1e-5)); /* merging rounds otherwise */
    assert_string_equal(expect_success(run_lehr(s, "predict", LAST, "All", "--json", "--tokens=5")).out,
                        expect_success(run_lehr(s, "predict", "run", "All", "--json", "--tokens=5")).out);
    expect_one_line(run_lehr(s, "train", "recipe.yaml", "resume=true", "model.lora.alpha=1"), 2, "was trained with 4");
}

static void no_adapter_outlives_its_run(void **state) {
    const workspace *w = *state;
    publish(w);
    scratch_write_text(w->files, "run/adapter/adapter_config.json", "mine");
    train(w, "overwrite=true", "model.lora=true");
    assert_string_equal(scratch_read(w->files, "run/earlier/1/adapter/adapter_config.json", NULL), "mine");
    assert_contains(scratch_read(w->files, "run/adapter/adapter_config.json", NULL), "\"lora_alpha\": 16,");
    train(w, "model.lora=false");
    assert_false(scratch_exists(w->files, "run/adapter"));
    assert_true(scratch_exists(w->files, "run/earlier/2/adapter/adapter_model.safetensors"));
}

static void wrong_keys_are_refused_before_training(void **state) {
    static const char *const cases[][2] = {
        {"model.lora.rnak=4", "did you mean model.lora.rank?"},
        {"model.lora=8", "model.lora is \"8\""},
        {"model.lora.base_dtype=f16", "the weights are loaded as bf16"},
        {"model.unfreeze=*.bias", "PEFT cannot load"},
        {"model={name: llama, lora: true}", "model.lora needs model.pretrained"},
    };
    const workspace *w = *state;
    publish(w);
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        expect_one_line(run_lehr(w->files, "train", "recipe.yaml", cases[c][0]), 2, cases[c][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(adapters_start_as_no_change_and_merge_into_the_weights),
        context_test(targets_that_cannot_be_adapted_are_refused),
        workspace_test(a_run_keeps_its_base_narrow_and_resumes_to_the_same_bits),
        workspace_test(no_adapter_outlives_its_run),
        workspace_test(wrong_keys_are_refused_before_training),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
