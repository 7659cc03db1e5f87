#include "recipe/plan.h"

#include <string.h>

#include "base/text.h"
#include "recipe/published.h"
#include "recipe/same_recipe.h"
#include "recipe/settings.h"
#include "runtime/context.h"

static const struct dynamic_choice {
    const char *name;
    lehr_dynamic mode;
} dynamic_modes[] = {{"auto", LEHR_DYNAMIC_AUTO}, {"true", LEHR_DYNAMIC_TRUE}, {"false", LEHR_DYNAMIC_FALSE}};

/* Keys that other trainers have, and whose counterpart no spelling would suggest. */
static const struct {
    const char *key, *counterpart;
} foreign_keys[] = {
    {"lr", "optimizer.lr"},
    {"learning_rate", "optimizer.lr"},
    {"epochs", "max_duration"},
    {"max_epochs", "max_duration"},
    {"max_steps", "max_duration"},
    {"accelerator", "device"},
    {"shuffle", "data.shuffle"},
    {"data_path", "data.path"},
    {"save_folder", "out"},
    {"autoresume", "resume"},
    {"load_path", "resume_from"},
    {"pretrained", "model.pretrained"},
    {"val_check_interval", "eval_interval"},
    {"limit_val_batches", "limit_eval_batches"},
    {"device_train_microbatch_size", "microbatch_size"},
    {"accumulate_grad_batches", "microbatch_size"},
    {"gradient_clip_val", "algorithms.gradient_clipping"},
    {"num_sanity_val_steps", "sanity_batches"},
};

static void refuse_foreign_keys(const lehr_setting *root) {
    for (int i = 0; i < LEHR_LENGTH(foreign_keys); i++) {
        const lehr_setting *setting = lehr_find_setting(root, foreign_keys[i].key);
        if (setting)
            lehr_refuse_setting(setting, "unknown key %s; did you mean %s?", setting->key, foreign_keys[i].counterpart);
    }
}

/* recipes/mnist.yaml gives runs/mnist. */
static const char *default_out(lehr_arena *arena, const char *recipe) {
    const char *slash = strrchr(recipe, '/'), *name = slash ? slash + 1 : recipe, *dot = strrchr(name, '.');
    return lehr_format(arena, "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
}

static void read_plain_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_trainer_options *options = &plan->options;
    lehr_read_loop_keys(plan, root);
    options->seed = (uint64_t)lehr_get_integer(root, "seed", 0, 0, INT64_MAX);
    plan->out = lehr_get_path(root, "out", default_out(&plan->context->arena, root->where));
    lehr_read_results_keys(plan, root);
    lehr_read_device_keys(plan, root);
    const struct dynamic_choice *dynamic = lehr_get_choice(root, "dynamic", LEHR_CHOICES(dynamic_modes));
    lehr_set_dynamic(plan->context, dynamic->mode);
    lehr_set_fullgraph(plan->context, lehr_get_flag(root, "fullgraph", false));
    lehr_manual_seed(plan->context, options->seed);
}

/* The data comes last, so that a fault in the recipe shows at once. */
static void build(lehr_run_plan *plan, lehr_setting *root) {
    lehr_setting *model = lehr_get_section(root, "model"), *data = lehr_get_section(root, "data");
    lehr_setting *optimizer = lehr_get_section(root, "optimizer"), *algorithms = lehr_get_section(root, "algorithms");
    lehr_setting *loss = lehr_get_section(root, "loss");
    read_plain_keys(plan, root);
    refuse_foreign_keys(root);
    if (!lehr_no_other_keys(root))
        return;
    lehr_require_key(root, "model", "mnist_model");
    lehr_require_key(root, "batch_size", "128");
    lehr_require_key(root, "max_duration", "2ep");
    lehr_find_published(plan, model);
    lehr_build_data_before_model(plan, data);
    lehr_build_model(plan, model);
    lehr_build_loss(plan, loss);
    lehr_build_optimizer(plan, optimizer);
    lehr_build_algorithms(plan, algorithms);
    if (plan->skips_data)
        return;
    lehr_build_loop(plan, root);
    lehr_build_data(plan, data);
}

/* So that a dotted key reaches an algorithm, however they were written. */
static void name_algorithms(const lehr_setting *root) { lehr_list_to_section(lehr_find_setting(root, "algorithms")); }

bool lehr_read_plan(lehr_run_plan *plan, lehr_context *context, const char *recipe, char *const *overrides, int count) {
    *plan = (lehr_run_plan){.context = context};
    lehr_setting *root = lehr_read_recipe(context, recipe);
    if (!root)
        return false;
    plan->recipe = root;
    name_algorithms(root);
    for (int i = 0; i < count && lehr_override(root, overrides[i]); i++)
        name_algorithms(root);
    return !lehr_failed(context) && lehr_require_same_recipe(root);
}

bool lehr_build_plan(lehr_run_plan *plan) {
    build(plan, plan->recipe);
    return !lehr_failed(plan->context);
}

bool lehr_plan_run(lehr_run_plan *plan, lehr_context *context, const char *recipe, char *const *overrides, int count) {
    return lehr_read_plan(plan, context, recipe, overrides, count) && lehr_build_plan(plan);
}

lehr_trainer *lehr_plan_trainer(lehr_run_plan *plan, lehr_callback *const *reports, int count) {
    for (int i = 0; i < count; i++)
        LEHR_PUSH(&plan->context->arena, plan->callbacks, reports[i]);
    plan->options.callbacks = plan->callbacks.at;
    plan->options.callback_count = plan->callbacks.count;
    return lehr_trainer_create(plan->context, &plan->options);
}
