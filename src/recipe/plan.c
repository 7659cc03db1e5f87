#include "recipe/plan.h"

#include <string.h>

#include "base/text.h"
#include "recipe/data_source.h"
#include "recipe/migration.h"
#include "recipe/preprocessing.h"
#include "recipe/published.h"
#include "runtime/context.h"
#include "train/messages.h"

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

static void read_plain_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_trainer_options *options = &plan->options;
    lehr_read_loop_keys(plan, root);
    options->seed = (uint64_t)lehr_get_integer(root, "seed", 0, 0, INT64_MAX);
    lehr_read_results_keys(plan, root);
    lehr_read_job_keys(plan, root);
    lehr_read_device_keys(plan, root);
    const struct dynamic_choice *dynamic = lehr_get_choice(root, "dynamic", LEHR_CHOICES(dynamic_modes));
    lehr_set_dynamic(plan->context, dynamic->mode);
    lehr_set_fullgraph(plan->context, lehr_get_flag(root, "fullgraph", false));
    lehr_manual_seed(plan->context, options->seed);
}

/* The data comes last, so that an error in the recipe shows before any slow loading. */
static void build(lehr_run_plan *plan, lehr_setting *root) {
    lehr_setting *model = lehr_get_section(root, "model"), *data = lehr_get_section(root, "data");
    lehr_setting *optimizer = lehr_get_section(root, "optimizer"), *algorithms = lehr_get_section(root, "algorithms");
    lehr_setting *loss = lehr_get_section(root, "loss");
    lehr_ask_for_key(root, "metrics");
    read_plain_keys(plan, root);
    refuse_foreign_keys(root);
    if (!lehr_no_other_keys(root))
        return;
    lehr_require_key(root, "model", "mnist_model");
    if (!lehr_is_of_kind(data, "table")) { /* whose size gives them defaults */
        lehr_require_key(root, "batch_size", "128");
        lehr_require_key(root, "max_duration", "2ep");
    }
    lehr_find_published(plan, model);
    lehr_build_data_before_model(plan, data);
    lehr_build_model(plan, model);
    lehr_build_loss(plan, loss);
    lehr_build_optimizer(plan, optimizer);
    lehr_build_algorithms(plan, algorithms);
    if (plan->skips_data)
        return;
    lehr_build_metrics(plan, root);
    lehr_build_loop(plan, root);
    lehr_build_data(plan, data);
}

/* For a plan that skips its data. It comes before the model, which may depend on the number of classes. */
static void recall_preprocessing(lehr_run_plan *plan) {
    const char *path = lehr_record_path(&plan->context->arena, &plan->record, LEHR_PREPROCESSING_FILE);
    if (path)
        lehr_read_preprocessing(plan, path);
    for (const char *const *name = plan->record.class_names; !path && name && *name; name++)
        LEHR_PUSH(&plan->context->arena, plan->class_names, *name);
}

bool lehr_build_plan(lehr_run_plan *plan) {
    if (plan->skips_data)
        recall_preprocessing(plan);
    build(plan, plan->recipe);
    if (plan->skips_data && plan->options.per_token && !plan->tokenizer && !lehr_failed(plan->context))
        lehr_load_run_tokenizer(plan);
    if (!lehr_failed(plan->context))
        lehr_complete_record(plan);
    return !lehr_failed(plan->context);
}

/* Only then does the record describe the run's own data. */
static bool evaluates_as_stored(const lehr_request *request) {
    for (int i = 0; i < request->argument_count; i++)
        if (strncmp(request->arguments[i], "data", strlen("data")) == 0)
            return false;
    return request->purpose == LEHR_TO_EVALUATE && !request->weights;
}

bool lehr_plan_run(lehr_run_plan *plan, lehr_context *context, const lehr_request *request) {
    const bool is_read = lehr_read_plan(plan, context, request);
    const bool migrates = plan->record.resolved && !plan->record.knows_data && evaluates_as_stored(&plan->request);
    if (is_read && lehr_build_plan(plan) && migrates)
        lehr_store_migrated_record(plan);
    if (plan->kept_settings && !lehr_failed(context))
        lehr_say(context, "the run keeps its own%s", plan->kept_settings);
    LEHR_EACH (folder, plan->temporary_folders)
        lehr_remove_tree(*folder, &context->error);
    return !lehr_failed(context);
}

lehr_trainer *lehr_plan_trainer(lehr_run_plan *plan, lehr_callback *const *reports, int count) {
    for (int i = 0; i < count; i++)
        LEHR_PUSH(&plan->context->arena, plan->callbacks, reports[i]);
    plan->options.callbacks = plan->callbacks.at;
    plan->options.callback_count = plan->callbacks.count;
    return lehr_trainer_create(plan->context, &plan->options);
}
