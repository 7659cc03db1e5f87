/* The models and the losses that a recipe can name. A size that the recipe leaves out is 0: the model's default. */
#include <math.h>

#include <lehr/models.h>

#include "cli/catalog.h"

enum { MAX_SIZE = 1 << 24, MAX_LAYERS = 1024 };

static int64_t get_size(lehr_setting *section, const char *key, int64_t fallback) {
    return lehr_get_integer(section, key, fallback, 1, MAX_SIZE);
}

static int64_t get_layers(lehr_setting *section, const char *key) {
    return lehr_get_integer(section, key, 0, 1, MAX_LAYERS);
}

static double get_positive(lehr_setting *section, const char *key) {
    return lehr_get_number(section, key, 0, 1e-30, INFINITY);
}

static int64_t get_classes(lehr_run_plan *plan, lehr_setting *section, const char *key, int64_t fallback) {
    plan->classes_key = key;
    return plan->classes = get_size(section, key, fallback);
}

static int64_t get_vocabulary(lehr_run_plan *plan, lehr_setting *section, int64_t fallback) {
    plan->options.per_token = true;
    return get_classes(plan, section, "vocab_size", fallback);
}

static void mnist_model(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t classes = get_classes(plan, section, "num_classes", 10);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_mnist_model(plan->context, classes);
}

static void resnet(lehr_run_plan *plan, lehr_setting *section, int depth) {
    lehr_resnet_options options = {.num_classes = get_classes(plan, section, "num_classes", 1000)};
    options.in_channels = get_size(section, "in_channels", 0);
    options.width = get_size(section, "width", 0);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_resnet(plan->context, depth, &options);
}

static void resnet18(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 18); }
static void resnet34(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 34); }
static void resnet50(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 50); }
static void resnet101(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 101); }
static void resnet152(lehr_run_plan *plan, lehr_setting *section) { resnet(plan, section, 152); }

static void mlp(lehr_run_plan *plan, lehr_setting *section) {
    const lehr_ints widths = lehr_get_integers(section, "widths", 1, MAX_SIZE);
    plan->options.loss = lehr_score_mse;
    plan->classes = widths.count > 0 ? widths.at[widths.count - 1] : 0;
    lehr_no_other_keys(section);
    lehr_require_key(section, "widths", "[320, 1024, 320]");
    plan->options.model = lehr_mlp(plan->context, widths);
}

static void spatialnet(lehr_run_plan *plan, lehr_setting *section) {
    lehr_spatialnet_options options = {.input_size = get_size(section, "input_size", 0)};
    options.hidden_size = get_size(section, "hidden_size", 0);
    options.num_heads = get_size(section, "num_heads", 0);
    options.num_layers = get_layers(section, "num_layers");
    options.num_sources = get_size(section, "num_sources", 0);
    plan->options.loss = lehr_score_complex_l1;
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_spatialnet(plan->context, &options);
}

static void embedhead(lehr_run_plan *plan, lehr_setting *section) {
    const int64_t vocabulary = get_vocabulary(plan, section, 4096);
    const int64_t hidden = get_size(section, "hidden_size", 2048);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_embedhead(plan->context, vocabulary, hidden);
}

static void llama(lehr_run_plan *plan, lehr_setting *section) {
    lehr_llama_options options = {.vocab_size = get_vocabulary(plan, section, 8192)};
    options.hidden_size = get_size(section, "hidden_size", 0);
    options.intermediate_size = get_size(section, "intermediate_size", 0);
    options.num_hidden_layers = get_layers(section, "num_hidden_layers");
    options.num_attention_heads = get_size(section, "num_attention_heads", 0);
    options.num_key_value_heads = get_size(section, "num_key_value_heads", 0);
    options.head_dim = get_size(section, "head_dim", 0);
    options.rms_norm_eps = get_positive(section, "rms_norm_eps");
    options.rope_theta = get_positive(section, "rope_theta");
    options.tie_word_embeddings = lehr_get_flag(section, "tie_word_embeddings", false);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_llama(plan->context, &options);
}

static void gpt2(lehr_run_plan *plan, lehr_setting *section) {
    lehr_gpt2_options options = {.vocab_size = get_vocabulary(plan, section, 50257)};
    options.n_positions = plan->positions = get_size(section, "n_positions", 1024);
    options.n_embd = get_size(section, "n_embd", 0);
    options.n_layer = get_layers(section, "n_layer");
    options.n_head = get_size(section, "n_head", 0);
    options.n_inner = get_size(section, "n_inner", 0);
    options.layer_norm_epsilon = get_positive(section, "layer_norm_epsilon");
    options.embd_pdrop = lehr_get_number(section, "embd_pdrop", 0.1, 0, 1);
    options.attn_pdrop = lehr_get_number(section, "attn_pdrop", 0.1, 0, 1);
    options.resid_pdrop = lehr_get_number(section, "resid_pdrop", 0.1, 0, 1);
    if (lehr_no_other_keys(section))
        plan->options.model = lehr_gpt2(plan->context, &options);
}

static const lehr_kind models[] = {
    {"mnist_model", mnist_model}, {"resnet18", resnet18},   {"resnet34", resnet34}, {"resnet50", resnet50},
    {"resnet101", resnet101},     {"resnet152", resnet152}, {"mlp", mlp},           {"spatialnet", spatialnet},
    {"embedhead", embedhead},     {"llama", llama},         {"gpt2", gpt2},
};

void lehr_build_model(lehr_run_plan *plan, lehr_setting *section) {
    plan->options.loss = lehr_score_cross_entropy;
    lehr_build_kind(plan, section, LEHR_CHOICES(models));
    lehr_require_key(section, "name", models[0].name);
}

static const lehr_metric losses[] = {
    {"cross_entropy", lehr_score_cross_entropy},
    {"mse", lehr_score_mse},
    {"l1", lehr_score_l1},
    {"bce_with_logits", lehr_score_bce_with_logits},
    {"complex_l1", lehr_score_complex_l1},
};

void lehr_build_loss(lehr_run_plan *plan, lehr_setting *section) {
    static const lehr_metric accuracy = {"accuracy", lehr_score_accuracy};
    if (section->text || section->children.count > 0 || section->is_list) {
        const lehr_metric *chosen = lehr_get_kind(section, LEHR_CHOICES(losses));
        plan->options.loss = chosen->score;
        lehr_no_other_keys(section);
    }
    plan->options.metrics = &accuracy;
    plan->options.metric_count = plan->options.loss == lehr_score_cross_entropy;
}
