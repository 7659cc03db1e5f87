/* The models and the losses that a recipe can name. A size of 0 stands for the model's default. */
#include <string.h>

#include "base/text.h"
#include "data/support.h"
#include "models/parts.h"
#include "pretrained/fields.h"
#include "recipe/catalog_lora.h"
#include "recipe/data_source.h"
#include "recipe/own_model.h"
#include "recipe/published.h"
#include "runtime/context.h"

static int64_t get_size(lehr_setting *section, const char *key, int64_t fallback) {
    return lehr_get_integer(section, key, fallback, 1, LEHR_MAX_MODEL_SIZE);
}

/* A missing key leaves its option as it is. */
static void get_fields(lehr_setting *section, const lehr_model_field *fields, void *options) {
    for (const lehr_model_field *f = fields; f->key; f++) {
        void *place = (char *)options + f->offset;
        if (f->type == LEHR_FIELD_INTEGER)
            *(int64_t *)place = lehr_get_integer(section, f->key, *(int64_t *)place, (int64_t)f->low, (int64_t)f->high);
        else if (f->type == LEHR_FIELD_NUMBER)
            *(double *)place = lehr_get_number(section, f->key, *(double *)place, f->low, f->high);
        else
            *(bool *)place = lehr_get_flag(section, f->key, *(bool *)place);
    }
}

static int64_t get_classes(lehr_run_plan *plan, lehr_setting *section, int64_t fallback) {
    plan->classes_key = "num_classes";
    return plan->classes = get_size(section, plan->classes_key, plan->folder_classes ? plan->folder_classes : fallback);
}

static void note_vocabulary(lehr_run_plan *plan, int64_t size) {
    plan->options.per_token = true;
    plan->classes_key = "vocab_size";
    plan->classes = size;
}

static void mnist_model(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t classes = get_classes(plan, section, 10);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_mnist_model(plan->context, classes);
}

/* The name of a config's model, in a recipe. */
static const char *name_of(lehr_context *context, const lehr_model_config *config) {
    return config->architecture == LEHR_GPT2    ? "gpt2"
           : config->architecture == LEHR_VIT   ? "vit"
           : config->architecture == LEHR_LLAMA ? lehr_llama_names[config->llama.variant]
                                                : lehr_format(&context->arena, "resnet%d", config->resnet_depth);
}

/* What the keys start from: the pretrained model's config, if there is one, and else `defaults`. */
static lehr_model_config *start_from(lehr_run_plan *plan, lehr_setting *section, lehr_model_config defaults) {
    plan->config = defaults;
    if (!plan->pretrained || !plan->pretrained->config)
        return &plan->config;
    plan->config = lehr_read_model_config(plan->context, plan->pretrained);
    const char *named = name_of(plan->context, &defaults), *found = name_of(plan->context, &plan->config);
    if (strcmp(named, found) != 0)
        lehr_refuse_setting(section, "the model is %s, but %s describes a %s; set model.name=%s", named,
                            plan->pretrained->config, found, found);
    return &plan->config;
}

/* Skips random initialisation where it can: it takes longer than loading, and a step that is only compiled needs no
 * weights. A ResNet may keep its own head. */
static void build_from_config(lehr_run_plan *plan, lehr_setting *section) {
    plan->context->skips_draws = plan->only_compiles || (plan->pretrained && plan->config.architecture != LEHR_RESNET &&
                                                         !lehr_is_set(section, "reinitialize"));
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_model_from_config(plan->context, &plan->config);
    plan->context->skips_draws = false;
}

static void resnet(lehr_run_plan *plan, lehr_setting *section, int depth) {
    lehr_model_config defaults = {.architecture = LEHR_RESNET, .resnet_depth = depth};
    lehr_settle_resnet(plan->context, &defaults.resnet);
    lehr_resnet_options *o = &start_from(plan, section, defaults)->resnet;
    o->num_classes = get_classes(plan, section, o->num_classes);
    o->in_channels = get_size(section, "in_channels", o->in_channels);
    o->width = get_size(section, "width", o->width);
    build_from_config(plan, section);
}

static void resnet18(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 18); }
static void resnet34(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 34); }
static void resnet50(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 50); }
static void resnet101(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 101); }
static void resnet152(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 152); }

static void vit(lehr_run_plan *plan, lehr_setting *section) {
    lehr_model_config defaults = {.architecture = LEHR_VIT};
    lehr_settle_vit(plan->context, &defaults.vit);
    defaults.vit.intermediate_size = 0; /* it follows from hidden_size */
    lehr_vit_options *o = &start_from(plan, section, defaults)->vit;
    o->num_classes = get_classes(plan, section, o->num_classes);
    get_fields(section, lehr_vit_fields, o);
    o->no_qkv_bias = !lehr_get_flag(section, "qkv_bias", !o->no_qkv_bias);
    build_from_config(plan, section);
    if (plan->pretrained && plan->options.model) /* no weight was drawn, and the head may not be loaded */
        lehr_with_normal_weight(lehr_get_module(plan->options.model, lehr_published_head(plan)), LEHR_VIT_DEVIATION);
}

static void mlp(lehr_run_plan *plan, lehr_setting *section) {
    const lehr_ints widths = lehr_get_integers(section, "widths", 1, LEHR_MAX_MODEL_SIZE);
    const lehr_mlp_options options = {.no_activation = !lehr_get_flag(section, "relu", true)};
    plan->options.loss = lehr_score_mse;
    plan->classes = widths.count > 0 ? widths.at[widths.count - 1] : 0;
    lehr_no_other_keys(section);
    lehr_require_key(section, "widths", "[320, 1024, 320]");
    plan->options.model = lehr_mlp(plan->context, widths, &options);
}

static void tabular(lehr_run_plan *plan, lehr_setting *section) {
    lehr_tabular_options options = {.hidden_size = get_size(section, "hidden_size", 128)};
    options.num_layers = lehr_get_integer(section, "num_layers", 2, 1, LEHR_MAX_LAYERS);
    options.dropout = lehr_get_number(section, "dropout", 0.1, 0, 1);
    plan->classes = plan->folder_classes;
    if (lehr_no_other_keys(section) && plan->schema)
        plan->options.model =
            lehr_tabular(plan->context, lehr_input_width(plan->schema), lehr_output_width(plan->schema), &options);
    else
        lehr_refuse_setting(section, "the model tabular takes its sizes from a table; set data.name=table, or use mlp");
}

static void spatialnet(lehr_run_plan *plan, lehr_setting *section) {
    lehr_spatialnet_options options = {.input_size = get_size(section, "input_size", 0)};
    options.hidden_size = get_size(section, "hidden_size", 0);
    options.num_heads = get_size(section, "num_heads", 0);
    options.num_layers = lehr_get_integer(section, "num_layers", 0, 1, LEHR_MAX_LAYERS);
    options.num_sources = get_size(section, "num_sources", 0);
    plan->options.loss = lehr_score_complex_l1;
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_spatialnet(plan->context, &options);
}

static void embedhead(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t vocabulary = get_size(section, "vocab_size", 4096), hidden = get_size(section, "hidden_size", 2048);
    note_vocabulary(plan, vocabulary);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_embedhead(plan->context, vocabulary, hidden);
}

static void llama_variant(lehr_run_plan *plan, lehr_setting *section, lehr_llama_variant variant) {
    lehr_model_config defaults = {.architecture = LEHR_LLAMA, .llama.variant = variant};
    lehr_settle_llama(plan->context, &defaults.llama);
    defaults.llama.num_key_value_heads = defaults.llama.head_dim = 0; /* they follow from other keys */
    lehr_llama_options *o = &start_from(plan, section, defaults)->llama;
    get_fields(section, lehr_llama_fields, o);
    lehr_setting *scaling = lehr_get_section(section, "rope_scaling");
    if (scaling && lehr_is_null(scaling)) {
        memset(&o->rope_scaling, 0, sizeof o->rope_scaling);
    } else if (scaling) {
        get_fields(scaling, lehr_llama3_rope_fields, &o->rope_scaling);
        lehr_no_other_keys(scaling);
    }
    note_vocabulary(plan, o->vocab_size);
    build_from_config(plan, section);
}

static void llama(lehr_run_plan *plan, lehr_setting *section) { llama_variant(plan, section, LEHR_PLAIN_LLAMA); }
static void qwen2(lehr_run_plan *plan, lehr_setting *section) { llama_variant(plan, section, LEHR_QWEN2); }
static void qwen3(lehr_run_plan *plan, lehr_setting *section) { llama_variant(plan, section, LEHR_QWEN3); }

static void gpt2(lehr_run_plan *plan, lehr_setting *section) {
    lehr_model_config defaults = {.architecture = LEHR_GPT2,
                                  .gpt2 = {.embd_pdrop = 0.1, .attn_pdrop = 0.1, .resid_pdrop = 0.1}};
    lehr_settle_gpt2(plan->context, &defaults.gpt2);
    defaults.gpt2.n_inner = 0; /* it follows from n_embd */
    lehr_gpt2_options *o = &start_from(plan, section, defaults)->gpt2;
    get_fields(section, lehr_gpt2_fields, o);
    note_vocabulary(plan, o->vocab_size);
    plan->positions = o->n_positions;
    build_from_config(plan, section);
}

static const lehr_kind models[] = {
    {"mnist_model", mnist_model},
    {"resnet18", resnet18},
    {"resnet34", resnet34},
    {"resnet50", resnet50},
    {"resnet101", resnet101},
    {"resnet152", resnet152},
    {"mlp", mlp},
    {"tabular", tabular},
    {"spatialnet", spatialnet},
    {"embedhead", embedhead},
    {"llama", llama},
    {"gpt2", gpt2},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"vit", vit},
};

static void name_after_config(lehr_run_plan *plan, lehr_setting *section) {
    if (!plan->pretrained->config)
        lehr_refuse_setting(
            section, "model.name is missing, and %s has no config.json to tell it; add it, as in \"name: resnet18\"",
            plan->pretrained->folder);
    const lehr_model_config config = lehr_read_model_config(plan->context, plan->pretrained);
    section->text = name_of(plan->context, &config);
}

static void build_architecture(lehr_run_plan *plan, lehr_setting *section) {
    const char *name = lehr_kind_name(section);
    if (lehr_is_source_file(name)) {
        lehr_build_own_model(plan, section, lehr_get_path(section, "name", name));
        return;
    }
    if (name && strchr(name, '/'))
        lehr_refuse_setting(section,
                            "the model is \"%.200s\"; name a .c file, or write such a name as model.pretrained", name);
    if (!name && plan->pretrained)
        name_after_config(plan, section);
    lehr_build_kind(plan, section, LEHR_CHOICES(models));
    lehr_require_key(section, "name", models[0].name);
}

void lehr_build_model(lehr_run_plan *plan, lehr_setting *section) {
    const lehr_texts fresh = lehr_get_texts(section, "reinitialize");
    const lehr_texts frozen = lehr_get_texts(section, "freeze"), thawed = lehr_get_texts(section, "unfreeze");
    if (!plan->pretrained && fresh.count > 0)
        lehr_refuse_setting(section, "model.reinitialize needs model.pretrained; add that, or leave it out");
    plan->options.loss = lehr_score_cross_entropy;
    build_architecture(plan, section);
    lehr_load_published(plan, fresh);
    if (lehr_predicts_as_published(plan))
        return;
    LEHR_EACH (pattern, frozen)
        lehr_freeze_matching(plan->options.model, *pattern, true);
    LEHR_EACH (pattern, thawed)
        lehr_freeze_matching(plan->options.model, *pattern, false);
}

static const lehr_metric losses[] = {
    {"cross_entropy", lehr_score_cross_entropy},
    {"mse", lehr_score_mse},
    {"l1", lehr_score_l1},
    {"bce_with_logits", lehr_score_bce_with_logits},
    {"complex_l1", lehr_score_complex_l1},
};

void lehr_build_loss(lehr_run_plan *plan, lehr_setting *section) {
    const bool is_named = section->text || section->children.count > 0 || section->is_list;
    if (is_named) {
        const lehr_metric *chosen = lehr_get_kind(section, LEHR_CHOICES(losses));
        plan->options.loss = chosen->score;
        plan->has_own_loss = false;
        lehr_no_other_keys(section);
    }
    if (plan->schema)
        lehr_fit_loss_to_table(plan, section, is_named);
}
