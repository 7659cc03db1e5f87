/* Configs and weights, as they are published. scripts/check_pretrained.py compares with Transformers itself. */
#include <math.h>
#include <string.h>

#include "data/formats/safetensors.h"
#include "support/command.h"
#include "support/messages.h"
#include "support/workspace.h"

#define TINY_GPT2 "'model_type':'gpt2','vocab_size':7,'n_positions':4,'n_embd':4,'n_layer':2,'n_head':2"
#define TINY_LLAMA                                                                                                     \
    "'model_type':'llama','vocab_size':7,'hidden_size':16,'intermediate_size':4,'num_hidden_layers':1,'num_attention_" \
    "heads':2"
#define QWEN_SIZES                                                                                                     \
    ",'vocab_size':7,'hidden_size':4,'intermediate_size':4,'num_hidden_layers':1,'num_attention_heads':2,'num_key_"    \
    "value_heads':1"
#define LLAMA3                                                                                                         \
    "'rope_type':'llama3','factor':8.0,'low_freq_factor':1.0,'high_freq_factor':4.0,'original_max_position_"           \
    "embeddings':16"

/* The text has ' in place of ". */
static const char *write_json(const workspace *w, const char *name, const char *text) {
    char *json = lehr_arena_string(&w->files->arena, text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return scratch_write_text(w->files, name, json);
}

static lehr_model_config config_of(const workspace *w, const char *entries) {
    const char *path = write_json(w, "source/config.json", lehr_format(&w->files->arena, "\ufeff{%s}\r\n", entries));
    return lehr_read_model_config(w->context, &(lehr_pretrained){.config = path});
}

typedef const char *renamer(lehr_arena *arena, const char *name);

typedef struct {
    lehr_arena *arena;
    renamer *rename;
    LEHR_LIST(lehr_named_tensor) tensors;
} publication;

static bool add_renamed(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    publication *p = user;
    const char *published = p->rename(p->arena, lehr_arena_string(p->arena, name));
    lehr_tensor_fill_uniform(tensor, 1, 2);
    return !published || LEHR_PUSH(p->arena, p->tensors, {published, tensor});
}

/* Draws the model's state anew, and writes it in two shards, with one more tensor if `extra` names it. */
static const lehr_pretrained *publish(const workspace *w, lehr_module *model, renamer *rename, const char *extra) {
    publication p = {.arena = &w->files->arena, .rename = rename};
    assert_true(lehr_visit_state(model, add_renamed, &p));
    if (extra)
        LEHR_PUSH(p.arena, p.tensors, {extra, vector_of(w->context, 1)});
    write_json(w, "source/model.safetensors.index.json",
               "{'weight_map':{'x':'a.safetensors','y':'b.safetensors','z':'a.safetensors'}}");
    lehr_safetensors_write(w->context, scratch_path(w->files, "source/a.safetensors"), p.tensors.at, 3);
    lehr_safetensors_write(w->context, scratch_path(w->files, "source/b.safetensors"), p.tensors.at + 3,
                           p.tensors.count - 3);
    return lehr_find_pretrained(w->context, scratch_path(w->files, "source"));
}

static bool have_same_state(const workspace *w, lehr_module *a, lehr_module *b) {
    expect_ok(w, lehr_save_state(w->context, a, scratch_path(w->files, "a")));
    expect_ok(w, lehr_save_state(w->context, b, scratch_path(w->files, "b")));
    return same_files(w->files, "a", "b");
}

static const char *as_it_is(lehr_arena *arena, const char *name) {
    (void)arena;
    return name;
}

static const char *body_alone(lehr_arena *arena, const char *name) {
    (void)arena;
    return strcmp(name, "lm_head.weight") == 0 ? NULL : strchr(name, '.') + 1;
}

static const char *wrapped(lehr_arena *arena, const char *name) {
    return lehr_format(arena, "module._orig_mod.%s", name);
}

static void language_models_load_under_their_published_names(void **state) {
    static const struct {
        const char *config;
        renamer *rename;
        const char *extra;
    } cases[] = {
        {TINY_GPT2, body_alone, "h.0.attn.bias"},
        {TINY_GPT2, wrapped, "transformer.h.1.attn.masked_bias"},
        {TINY_LLAMA ",'tie_word_embeddings':true", body_alone, NULL},
        {TINY_LLAMA ",'attention_bias':true,'mlp_bias':true", as_it_is, "model.layers.0.self_attn.rotary_emb.inv_freq"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_model_config config = config_of(w, cases[c].config);
        lehr_module *source = lehr_model_from_config(w->context, &config),
                    *model = lehr_model_from_config(w->context, &config);
        expect_ok(
            w, lehr_load_pretrained(w->context, model, publish(w, source, cases[c].rename, cases[c].extra), NULL, 0));
        assert_true(have_same_state(w, source, model));
        assert_error(
            w->context,
            lehr_load_pretrained(w->context, model, publish(w, source, cases[c].rename, "score.weight"), NULL, 0),
            LEHR_ERROR_SHAPE, "has score.weight, which the model lacks");
    }
}

static const char *transformers_resnet_name(lehr_arena *arena, const char *name) {
    const char *last = strrchr(name, '.') + 1;
    const char *part = strstr(name, "conv") || strstr(name, "downsample.0") ? "convolution" : "normalization";
    if (strncmp(name, "fc.", 3) == 0)
        return lehr_format(arena, "classifier.1.%s", last);
    if (strncmp(name, "layer", 5) != 0)
        return lehr_format(arena, "resnet.embedder.embedder.%s.%s", part, last);
    const char *within = strstr(name, "downsample") ? "shortcut" : lehr_format(arena, "layer.%d", last[-2] - '1');
    return lehr_format(arena, "resnet.encoder.stages.%d.layers.%c.%s.%s.%s", name[5] - '1', name[7], within, part,
                       last);
}

static void a_resnet_gets_a_new_head_for_other_classes(void **state) {
    const workspace *w = *state;
    lehr_text messages = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, collect_message, &messages);
    lehr_model_config config =
        config_of(w, "'model_type':'resnet','embedding_size':1,'id2label':{'0':'a','1':'b','2':'c'}");
    assert_true(config.resnet_depth == 50 && config.resnet.num_classes == 3);
    lehr_module *source = lehr_model_from_config(w->context, &config),
                *model = lehr_model_from_config(w->context, &config);
    const lehr_pretrained *pretrained = publish(w, source, transformers_resnet_name, NULL);
    expect_ok(w, lehr_load_pretrained(w->context, model, pretrained, NULL, 0));
    assert_true(have_same_state(w, source, model) && messages.length == 0);

    config.resnet.num_classes = 2;
    config.resnet.in_channels = 1;
    model = lehr_model_from_config(w->context, &config);
    assert_error(w->context, lehr_load_pretrained(w->context, model, pretrained, NULL, 0), LEHR_ERROR_SHAPE,
                 "F32[1,3,7,7]", "reinitialize");
    assert_error(w->context, lehr_load_pretrained(w->context, model, pretrained, (const char *[]){"conv"}, 1),
                 LEHR_ERROR_ARGUMENT, "\"conv\" matches nothing");
    expect_ok(w, lehr_load_pretrained(w->context, model, pretrained, (const char *[]){"conv1"}, 1));
    assert_contains(lehr_string(&messages), "have 3 classes and the model has 2, so fc is new");
    assert_true(lehr_tensor_get(lehr_get_tensor(model, "fc.bias"), 0) < 1);
    assert_true(have_same_state(w, lehr_get_module(source, "layer1"), lehr_get_module(model, "layer1")));
}

static void patterns_freeze_modules_and_tensors(void **state) {
    const workspace *w = *state;
    lehr_module *model = lehr_gpt2(w->context, &(lehr_gpt2_options){.vocab_size = 2, .n_embd = 12, .n_layer = 11});
    lehr_freeze_matching(model, "transformer.h.[01]", true);
    lehr_freeze_matching(model, "*.bias", false);
    assert_true(lehr_is_frozen(lehr_get_tensor(model, "transformer.h.1.mlp.c_fc.weight")));
    assert_false(lehr_is_frozen(lehr_get_tensor(model, "transformer.h.1.mlp.c_fc.bias")));
    assert_false(lehr_is_frozen(lehr_get_tensor(model, "transformer.h.10.mlp.c_fc.weight")));
    lehr_freeze_matching(model, "h.0", true);
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "\"h.0\" matches nothing", "transformer.wte.weight");
}

static void a_config_that_asks_for_more_is_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {"'model_type':'bert'", "model_type is \"bert\""},
        {"", "model_type is missing"},
        {TINY_GPT2 ",'activation_function':'gelu'", "activation_function is \"gelu\""},
        {TINY_GPT2 ",'scale_attn_by_inverse_layer_idx':true", "scale_attn_by_inverse_layer_idx is true"},
        {TINY_GPT2 ",'tie_word_embeddings':false", "tie_word_embeddings is false"},
        {TINY_GPT2 ",'n_inner':'8'", "n_inner is \"8\""},
        {TINY_GPT2 ",'attn_pdrop':2", "attn_pdrop is 2; make it a number from 0 to 1"},
        {TINY_LLAMA ",'rms_norm_eps':0", "rms_norm_eps is 0"},
        {TINY_GPT2 ",'n_head':4", "duplicate"},
        {TINY_LLAMA ",'rope_scaling':{'type':'dynamic','factor':2.0}", "type is \"dynamic\""},
        {TINY_LLAMA ",'rope_parameters':{'rope_type':'yarn'}", "rope_type is \"yarn\""},
        {TINY_LLAMA ",'rope_scaling':{'rope_type':'llama3','factor':2.0}", "low_freq_factor is missing"},
        {TINY_LLAMA ",'partial_rotary_factor':0.5", "partial_rotary_factor is 0.5"},
        {TINY_LLAMA ",'quantization_config':{}", "quantization_config"},
        {"'model_type':'resnet','depths':[1,1,1,1]", "depths is [1,1,1,1]"},
        {"'model_type':'resnet','downsample_in_bottleneck':true", "downsample_in_bottleneck"},
        {"'architecture':'resnet50d'", "architecture is \"resnet50d\""},
        {"'architecture':'resnet50','model_args':{'output_stride':8}", "output_stride is 8"},
        {"'architecture':'resnet18','model_args':{'global_pool':'max'}", "global_pool is \"max\""},
        {"'architecture':'resnet18','pretrained_cfg':{'label_offset':1}", "label_offset is 1"},
        {TINY_LLAMA ",'is_causal':false", "is_causal is false; lehr does not implement that"},
        {"'model_type':'qwen2','use_sliding_window':true", "use_sliding_window is true"},
        {TINY_GPT2 ",'sliding_window':2", "sliding_window is 2"},
        {TINY_LLAMA ",'layer_types':['sliding_attention']", "layer_types"},
        {TINY_LLAMA ",'rope_parameters':{'full_attention':{'rope_theta':2}}", "full_attention"},
        {TINY_LLAMA ",'auto_map':{'AutoModel':'own.Model'}", "auto_map"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_int_equal(config_of(w, cases[c][0]).architecture, LEHR_NO_ARCHITECTURE);
        assert_pending(w->context, LEHR_ERROR_FILE, "config.json", cases[c][1]);
    }
}

static void the_other_spellings_of_a_key_count(void **state) {
    const workspace *w = *state;
    assert_int_equal(config_of(w, TINY_GPT2 ",'num_attention_heads':4,'is_causal':true,'unknown':null").gpt2.n_head, 4);
    const lehr_llama_options llama =
        config_of(w,
                  TINY_LLAMA ",'rope_scaling':{},'original_max_position_embeddings':8,'rope_parameters':{" LLAMA3 "}")
            .llama;
    assert_true(llama.rope_scaling.factor == 8 && llama.rope_scaling.original_max_position_embeddings == 8);
    const lehr_resnet_options resnet =
        config_of(
            w,
            "'architecture':'resnet18','model_args':{'num_classes':3,'in_chans':1,'global_pool':'avg','drop_rate':0.0}")
            .resnet;
    assert_true(resnet.num_classes == 3 && resnet.in_channels == 1);
    assert_int_equal(config_of(w, "'architecture':'resnet18','num_classes':0,'global_pool':''").resnet_depth, 18);

    write_json(w, "source/generation_config.json", "{'eos_token_id':[5,6]}");
    const lehr_pretrained chat = {scratch_path(w->files, "source"),
                                  .config = write_json(w, "source/config.json", "{" TINY_LLAMA ",'eos_token_id':2}")};
    assert_int_equal(lehr_read_model_config(w->context, &chat).end_tokens.count, 2);
}

static void missing_files_are_named(void **state) {
    const workspace *w = *state;
    lehr_find_pretrained(w->context, scratch_path(w->files, "source"));
    assert_pending(w->context, LEHR_ERROR_FILE, "source: No such file");
    scratch_write_text(w->files, "source/pytorch_model.bin", "");
    lehr_find_pretrained(w->context, scratch_path(w->files, "source"));
    assert_pending(w->context, LEHR_ERROR_FILE, "does not read .bin");
    lehr_module *model = lehr_nn_linear(w->context, 1, 1, true);
    static const char *const cases[][2] = {{"{'weight_map':{'bias':'../x'}}", "not a file beside the index"},
                                           {"{'weight_map':{'bias':'gone'}}", "source/gone: No such file"},
                                           {"{}", "has no weight_map"}};
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *index = write_json(w, "source/model.safetensors.index.json", cases[c][0]);
        assert_error(w->context,
                     lehr_load_pretrained(w->context, model, lehr_find_pretrained(w->context, index), NULL, 0),
                     LEHR_ERROR_FILE, cases[c][1]);
    }
}

static lehr_tensor *logits_of(const workspace *w, const lehr_model_config *config) {
    lehr_manual_seed(w->context, 1);
    lehr_module *model = lehr_model_from_config(w->context, config);
    lehr_tensor_fill_normal(lehr_get_tensor(model, "model.layers.0.self_attn.q_proj.weight"), 0, 3);
    lehr_graph *g = lehr_begin(w->context);
    lehr_tensor *tokens = tensor_of(w->context, LEHR_I64, LEHR_INTS(1, 5), NUMBERS(1, 2, 3, 4, 5));
    lehr_tensor *logits = output_of(g, lehr_call(g, model, lehr_input(g, tokens)));
    run_step(g);
    return logits;
}

static double distance(const lehr_tensor *a, const lehr_tensor *b) {
    double largest = 0;
    for (int64_t i = 0; i < lehr_tensor_count(a); i++)
        largest = fmax(largest, fabs(lehr_tensor_get(a, i) - lehr_tensor_get(b, i)));
    return largest;
}

/* Llama 3's scaling is none where every wave is short, and linear where every wave is long. */
static void rope_scaling_meets_its_limits(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_model_config config = config_of(w, TINY_LLAMA);
    const lehr_tensor *plain = logits_of(w, &config);
    config = config_of(w, TINY_LLAMA ",'rope_scaling':{'type':'linear','factor':8}");
    const lehr_tensor *linear = logits_of(w, &config);
    config = config_of(w, TINY_LLAMA ",'rope_scaling':{" LLAMA3 "}");
    const lehr_tensor *blended = logits_of(w, &config);
    assert_true(distance(blended, plain) > 1e-4 && distance(blended, linear) > 1e-4);
    config.llama.rope_scaling.original_max_position_embeddings = 1;
    assert_true(distance(logits_of(w, &config), linear) < 1e-6);
    config.llama.rope_scaling.original_max_position_embeddings = 1000000;
    assert_true(distance(logits_of(w, &config), plain) < 1e-6);
}

static void each_qwen_has_its_own_attention(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_model_config config = config_of(w, "'model_type':'qwen2','sliding_window':9,'max_window_layers':1" QWEN_SIZES);
    lehr_module *model = lehr_model_from_config(w->context, &config);
    assert_shape(lehr_get_tensor(model, "model.layers.0.self_attn.k_proj.bias"), 2);
    expect_ok(w, lehr_save_pretrained(w->context, model, &config, NULL, scratch_path(w->files, "saved")));
    assert_contains(scratch_read(w->files, "saved/config.json", NULL), "Qwen2ForCausalLM");
    assert_null(strstr(scratch_read(w->files, "saved/model.safetensors", NULL) + sizeof(uint64_t), "o_proj.bias"));

    config = config_of(w, "'model_type':'qwen3','layer_types':['full_attention']" QWEN_SIZES);
    assert_shape(lehr_get_tensor(lehr_model_from_config(w->context, &config), "model.layers.0.self_attn.k_norm.weight"),
                 128);
    const lehr_tensor *normed = logits_of(w, &config);
    config.llama.variant = LEHR_PLAIN_LLAMA;
    assert_true(distance(logits_of(w, &config), normed) > 1e-4);
}

static void a_saved_folder_reads_back_with_what_it_came_with(void **state) {
    const workspace *w = *state;
    lehr_model_config config =
        config_of(w, TINY_LLAMA ",'eos_token_id':[2,5],'pad_token_id':3,'torch_dtype':'bfloat16',"
                                "'rope_parameters':{'rope_theta':500000.0," LLAMA3 "}");
    config.llama.attention_dropout = 0.1;
    scratch_write_text(w->files, "source/tokenizer.json", "tokens");
    lehr_module *model = lehr_model_from_config(w->context, &config);
    const char *folder = scratch_path(w->files, "saved/here");
    expect_ok(w, lehr_save_pretrained(w->context, model, &config, publish(w, model, as_it_is, NULL), folder));
    assert_null(strstr(scratch_read(w->files, "saved/here/config.json", NULL), "bfloat16"));

    const lehr_pretrained *saved = lehr_find_pretrained(w->context, folder);
    assert_string_equal(scratch_read(w->files, saved->tokenizer, NULL), "tokens");
    const lehr_model_config read = lehr_read_model_config(w->context, saved);
    assert_true(read.llama.rope_theta == 500000 && read.llama.rms_norm_eps == 1e-6 &&
                read.llama.attention_dropout == 0.1);
    assert_true(read.llama.rope_scaling.factor == 8 && read.llama.rope_scaling.original_max_position_embeddings == 16);
    assert_true(*read.llama.pad_token_id == 3 && read.end_tokens.count == 2 && read.end_tokens.at[1] == 5);
    lehr_module *again = lehr_model_from_config(w->context, &read);
    expect_ok(w, lehr_load_pretrained(w->context, again, saved, NULL, 0));
    assert_true(have_same_state(w, model, again));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(language_models_load_under_their_published_names),
        workspace_test(a_resnet_gets_a_new_head_for_other_classes),
        workspace_test(patterns_freeze_modules_and_tensors),
        workspace_test(a_config_that_asks_for_more_is_refused_by_name),
        workspace_test(the_other_spellings_of_a_key_count),
        workspace_test(missing_files_are_named),
        workspace_test(rope_scaling_meets_its_limits),
        workspace_test(each_qwen_has_its_own_attention),
        workspace_test(a_saved_folder_reads_back_with_what_it_came_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
