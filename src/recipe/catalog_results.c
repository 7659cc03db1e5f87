/* The keys of a recipe that say what a run keeps, and what it goes on from. */
#include <string.h>
#include <strings.h>

#include "data/support.h"
#include "pretrained/pretrained.h"
#include "recipe/preprocessing.h"
#include "recipe/resolved.h"
#include "runtime/context.h"

static int get_kept_count(lehr_setting *root) {
    const int64_t count = lehr_get_integer(root, "keep_checkpoints", 2, -1, INT32_MAX);
    if (count == 0)
        lehr_refuse_setting(lehr_find_setting(root, "keep_checkpoints"),
                            "keep_checkpoints is 0; use 1 or more, -1 for all, or save_interval=0 for none");
    return (int)count;
}

static void read_best(lehr_run_folder_options *o, lehr_setting *root) {
    static const struct mode {
        const char *name;
        int direction;
    } modes[] = {{"auto", 0}, {"min", -1}, {"max", 1}};
    const char *metric = lehr_get_text(root, "best_metric", "loss/eval");
    const struct mode *mode = lehr_get_choice(root, "best_mode", LEHR_CHOICES(modes));
    o->best_metric = strcasecmp(metric, "none") == 0 ? "" : metric;
    o->higher_is_better = mode->direction ? mode->direction > 0 : strstr(metric, "accuracy") != NULL;
}

void lehr_read_results_keys(lehr_run_plan *plan, lehr_setting *root) {
    lehr_run_folder_options *o = &plan->results;
    o->save_interval = lehr_get_time(root, "save_interval", (lehr_time){1, LEHR_EPOCHS});
    o->no_checkpoints = o->save_interval.amount == 0;
    o->keep_checkpoints = get_kept_count(root);
    read_best(o, root);
    o->resume = lehr_get_flag(root, "resume", false);
    o->resume_from = lehr_get_path(root, "resume_from", NULL);
    o->overwrite = lehr_get_flag(root, "overwrite", false);
}

/* So that no file of an earlier run's model stays to be taken for this one's. */
static void add_if_unlisted(lehr_context *context, lehr_run_files *files, const char *name) {
    LEHR_EACH (file, *files) {
        if (strcmp(file->name, name) == 0)
            return;
    }
    LEHR_PUSH(&context->arena, *files, {.name = name});
}

/* The pretrained model's files, but with the tokenizer that the run has used. */
static lehr_pretrained origin_of(const lehr_run_plan *plan) {
    lehr_pretrained origin = plan->pretrained ? *plan->pretrained : (lehr_pretrained){0};
    const char *path = plan->tokenizer_path;
    if (path) {
        origin.tokenizer =
            lehr_is_folder(path) ? lehr_format(&plan->context->arena, "%s/" LEHR_TOKENIZER_FILE, path) : path;
        origin.folder = lehr_parent_folder(&plan->context->arena, origin.tokenizer);
    }
    return origin;
}

lehr_callback *lehr_plan_run_folder(const lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const lehr_pretrained origin = origin_of(plan);
    const char *preprocessing = lehr_preprocessing_text(plan);
    lehr_run_files files = {0};
    LEHR_PUSH(&context->arena, files,
              {LEHR_PREPROCESSING_FILE, preprocessing, preprocessing ? strlen(preprocessing) : 0});
    lehr_model_config config = plan->config;
    config.images = plan->images;
    config.class_names = plan->class_names.at;
    config.class_name_count = plan->class_names.count;
    lehr_list_model_files(context, &config, &origin, &files);
    add_if_unlisted(context, &files, LEHR_CONFIG_FILE);
    for (const char *const *name = lehr_companion_files; *name; name++)
        add_if_unlisted(context, &files, *name);
    lehr_run_folder_options options = plan->results;
    options.recipe = lehr_resolved_recipe(plan->recipe);
    options.files = files.at;
    options.file_count = files.count;
    return lehr_run_folder(context, plan->out, &options);
}
