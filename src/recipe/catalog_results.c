/* The keys of a recipe that say what a run saves, and what it resumes from. */
#include <string.h>
#include <strings.h>

#include "data/chat/chat.h"
#include "data/support.h"
#include "pretrained/pretrained.h"
#include "recipe/catalog_lora.h"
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

/* recipes/mnist.yaml gives runs/mnist. */
static const char *default_out(lehr_arena *arena, const char *recipe) {
    const char *name = lehr_file_name(recipe), *dot = strrchr(name, '.');
    return lehr_format(arena, "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
}

void lehr_read_results_keys(lehr_run_plan *plan, lehr_setting *root) {
    plan->out = lehr_get_path(root, "out", default_out(&plan->context->arena, root->where));
    lehr_run_folder_options *o = &plan->results;
    o->save_interval = lehr_get_time(root, "save_interval", (lehr_time){1, LEHR_EPOCHS});
    o->no_checkpoints = o->save_interval.amount == 0;
    o->keep_checkpoints = get_kept_count(root);
    const char *best = lehr_get_text(root, "best_metric", "loss/eval");
    o->best_metric = strcasecmp(best, "none") == 0 ? "" : best;
    lehr_ask_for_key(root, "best_mode"); /* which the metrics settle */
    o->resume = lehr_get_flag(root, "resume", false);
    o->resume_from = lehr_get_path(root, "resume_from", NULL);
    o->overwrite = lehr_get_flag(root, "overwrite", false);
}

/* Returns the file of that name; NULL on failure. An entry without bytes keeps an earlier run's file from being
 * mistaken for this run's. */
static lehr_run_file *add_if_unlisted(lehr_context *context, lehr_run_files *files, const char *name) {
    LEHR_EACH (file, *files) {
        if (strcmp(file->name, name) == 0)
            return file;
    }
    return LEHR_PUSH(&context->arena, *files, {.name = name}) ? &files->at[files->count - 1] : NULL;
}

/* The pretrained model's files, but with the tokenizer that the run has used. */
static lehr_pretrained origin_of(const lehr_run_plan *plan) {
    lehr_pretrained origin = plan->pretrained ? *plan->pretrained : (lehr_pretrained){0};
    const char *path = plan->tokenizer_path;
    if (path) {
        origin.tokenizer =
            lehr_is_folder(path) ? lehr_format(&plan->context->arena, "%s/" LEHR_TOKENIZER_FILE, path) : path;
        origin.folder = lehr_parent_folder(&plan->context->arena, origin.tokenizer);
    } else if (plan->tokenizer) { /* of bytes */
        origin.tokenizer = NULL;
    }
    return origin;
}

static void list_model_files(const lehr_run_plan *plan, lehr_run_files *files) {
    const lehr_pretrained origin = origin_of(plan);
    const char *preprocessing = lehr_preprocessing_text(plan);
    if (preprocessing)
        LEHR_PUSH(&plan->context->arena, *files, {LEHR_PREPROCESSING_FILE, preprocessing, strlen(preprocessing)});
    const char *schema = plan->schema ? lehr_schema_text(plan->context, plan->schema) : NULL;
    if (schema)
        LEHR_PUSH(&plan->context->arena, *files, {LEHR_SCHEMA_FILE, schema, strlen(schema)});
    lehr_model_config config = plan->config;
    config.images = plan->images;
    config.class_names = plan->class_names.at;
    config.class_name_count = plan->class_names.count;
    lehr_list_model_files(plan->context, &config, &origin, files);
    lehr_run_file *template = plan->chat ? add_if_unlisted(plan->context, files, LEHR_CHAT_TEMPLATE_FILE) : NULL;
    if (template)
        *template = (lehr_run_file){LEHR_CHAT_TEMPLATE_FILE, plan->chat->source.bytes, .size = plan->chat->source.size};
}

/* Pins the commit, so that the resolved recipe names the same model after its branch moves. */
static void pin_commit(const lehr_run_plan *plan) {
    if (!plan->pretrained || !plan->pretrained->commit)
        return;
    lehr_setting *source = lehr_find_setting(lehr_find_setting(plan->recipe, "model"), "pretrained");
    source->text = lehr_pinned_source(&plan->context->arena, source->text, plan->pretrained->commit);
}

/* A stored run keeps the files that it has. */
void lehr_complete_record(lehr_run_plan *plan) {
    lehr_arena *arena = &plan->context->arena;
    lehr_run_record *record = &plan->record;
    const bool trains = plan->request.purpose == LEHR_TO_TRAIN;
    lehr_run_files files = {0};
    LEHR_EACH (file, record->files) {
        if (file->bytes && strncmp(file->name, LEHR_SOURCE_FOLDER "/", strlen(LEHR_SOURCE_FOLDER "/")) != 0)
            LEHR_PUSH(arena, files, *file);
    }
    if (trains && !record->resolved)
        list_model_files(plan, &files);
    LEHR_EACH (file, plan->source.files)
        LEHR_PUSH(arena, files, *file);
    record->files = files;
    record->model_file = plan->source.main;
    record->source_digest = plan->source.digest;
    record->tokenizer_digest = lehr_file_digest(lehr_record_file(record, LEHR_TOKENIZER_FILE));
    if (trains) {
        pin_commit(plan);
        record->resolved = lehr_resolved_recipe(plan->recipe);
    }
}

/* The record comes last, so that it never lists a file that is not there. */
lehr_callback *lehr_plan_run_folder(const lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    lehr_run_files files = {0};
    LEHR_EACH (file, plan->record.files)
        LEHR_PUSH(&context->arena, files, *file);
    const char *record = lehr_record_text(context, &plan->record);
    LEHR_PUSH(&context->arena, files, {LEHR_RECORD_FILE, record, record ? strlen(record) : 0});
    add_if_unlisted(context, &files, LEHR_PREPROCESSING_FILE);
    add_if_unlisted(context, &files, LEHR_CONFIG_FILE);
    for (const char *const *name = lehr_companion_files; *name; name++)
        add_if_unlisted(context, &files, *name);
    lehr_run_folder_options options = plan->results;
    lehr_plan_lora_results(plan, &options, &files);
    options.recipe = plan->record.resolved;
    options.files = files.at;
    options.file_count = files.count;
    return lehr_run_folder(context, plan->out, &options);
}
