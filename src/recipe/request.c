/* Builds a plan's settings from a command's request: the recipe, the arguments and a stored run's record. */
#include <string.h>

#include "recipe/data_source.h"
#include "recipe/find_record.h"
#include "recipe/fixed_settings.h"
#include "recipe/inherit.h"
#include "recipe/key_rules.h"
#include "recipe/plan.h"
#include "recipe/resolved.h"
#include "recipe/same_recipe.h"
#include "runtime/context.h"

static bool is_resolved(const char *recipe) { return strcmp(lehr_file_name(recipe), LEHR_RESOLVED_FILE) == 0; }

static bool names_weights(const char *path) {
    const char *suffix = path ? strrchr(path, '.') : NULL;
    return suffix && strcmp(suffix, ".safetensors") == 0;
}

/* An `overwrite` in a run's own recipe was meant for that run. */
static lehr_setting *read_recipe(lehr_context *context, const char *path) {
    lehr_setting *recipe = lehr_read_recipe(context, path);
    if (!recipe)
        return NULL;
    lehr_normalize_recipe(recipe);
    if (is_resolved(path))
        lehr_remove_setting(recipe, "overwrite");
    return recipe;
}

static bool take_recipe(lehr_run_plan *plan, const lehr_setting *recipe) {
    plan->recipe = recipe ? lehr_apply_arguments(recipe, &plan->request) : NULL;
    return plan->recipe && lehr_require_same_recipe(plan->recipe);
}

static bool find_record(lehr_run_plan *plan, const char *path, lehr_run_record *record) {
    lehr_find_record(plan->context, path, record);
    if (record->is_folder_temporary)
        LEHR_PUSH(&plan->context->arena, plan->temporary_folders, record->folder);
    return !lehr_failed(plan->context);
}

/* Reads a copy of the settings, so that they stay as they were given. */
static bool peek_at_results(lehr_run_plan *plan) {
    lehr_setting *copy = lehr_copy_recipe(plan->recipe);
    if (copy)
        lehr_read_results_keys(plan, copy);
    return !lehr_failed(plan->context);
}

static const char *pretrained_source(const lehr_run_plan *plan) {
    lehr_setting *model = lehr_find_setting(plan->recipe, "model");
    return model ? lehr_get_path(model, "pretrained", NULL) : NULL;
}

static void take_model_files(lehr_run_plan *plan, lehr_pretrained origin, const lehr_run_record *record) {
    lehr_arena *arena = &plan->context->arena;
    origin.folder = record->folder ? record->folder : record->name;
    origin.config = lehr_record_path(arena, record, LEHR_CONFIG_FILE);
    origin.tokenizer = lehr_record_path(arena, record, LEHR_TOKENIZER_FILE);
    plan->pretrained = lehr_arena_copy(arena, &origin, sizeof origin);
}

static void note_source_copy(lehr_run_plan *plan) {
    const lehr_run_record *record = &plan->record;
    const char *copy = record->model_file ? lehr_record_path(&plan->context->arena, record, record->model_file) : NULL;
    plan->source_copy = copy ? copy : plan->source_copy;
}

/* The model that the run started from is not fetched again, and need not exist any more. */
static bool follow_record(lehr_run_plan *plan) {
    plan->reads_as_0_1 = plan->record.reads_as_0_1;
    if (!plan->record.resolved || !lehr_enforce_fixed_settings(plan))
        return !lehr_failed(plan->context);
    note_source_copy(plan);
    plan->skips_pretrained_weights = true;
    /* Release 0.1 did not record the columns of a CSV, so its data has to tell them. */
    const bool needs_data = !plan->record.knows_data && lehr_is_of_kind(lehr_find_setting(plan->recipe, "data"), "csv");
    plan->skips_data = plan->request.purpose == LEHR_TO_PREDICT && !needs_data;
    if (pretrained_source(plan))
        take_model_files(plan, (lehr_pretrained){0}, &plan->record);
    return !lehr_failed(plan->context);
}

/* A checkpoint provides its run's config and tokenizer. If the record is damaged, the weights are still usable. */
static bool find_origin(lehr_run_plan *plan) {
    const char *source = plan->pretrained ? NULL : pretrained_source(plan);
    const lehr_run_record *origin = &plan->origin;
    if (!source || lehr_failed(plan->context))
        return !lehr_failed(plan->context);
    if (!find_record(plan, source, &plan->origin) && !names_weights(source))
        (void)lehr_take_status(plan->context);
    if (origin->resolved && origin->checkpoint && strcmp(origin->checkpoint, source) == 0)
        take_model_files(plan, (lehr_pretrained){.weights = source}, origin);
    return !lehr_failed(plan->context);
}

/* Training. */

/* A run that is resumed from its own recipe is the one in that folder, even if the folder has moved. */
static bool resume_in_place(lehr_run_plan *plan, lehr_setting *recipe) {
    if (!plan->results.resume || !is_resolved(plan->request.run) || lehr_is_argument(&plan->request, "out"))
        return true;
    lehr_setting *out = lehr_put_setting(recipe, "out", recipe->where);
    if (out)
        out->text = lehr_parent_folder(&plan->context->arena, plan->request.run);
    return take_recipe(plan, recipe) && peek_at_results(plan);
}

/* As lehr_run_folder chooses its checkpoint. */
static bool find_run_to_resume(lehr_run_plan *plan) {
    if (plan->results.resume && !find_record(plan, plan->out, &plan->record))
        return false;
    return plan->record.checkpoint || !plan->results.resume_from ||
           find_record(plan, plan->results.resume_from, &plan->record);
}

/* A run that has no checkpoint starts afresh, but still with its own settings. */
static bool read_to_train(lehr_run_plan *plan) {
    lehr_run_record *record = &plan->record;
    lehr_setting *recipe = read_recipe(plan->context, plan->request.run);
    if (!take_recipe(plan, recipe) || !peek_at_results(plan) || !resume_in_place(plan, recipe) ||
        !find_run_to_resume(plan))
        return false;
    const bool is_own_recipe = record->settings && is_resolved(plan->request.run);
    if (record->settings && !is_own_recipe && (record->checkpoint || record->recipe) &&
        !(plan->recipe = lehr_inherit_settings(plan, recipe)))
        return false;
    const char *base = is_own_recipe ? record->recipe : lehr_recipe_text(recipe);
    const char *settings = lehr_recipe_text(plan->recipe);
    if (!record->checkpoint)
        *record = (lehr_run_record){0};
    const bool ok = follow_record(plan);
    record->recipe = base;
    record->settings = settings;
    return ok;
}

/* Evaluating and predicting. */

/* A folder's resolved.yaml may have been edited, to say where the data lies now. */
static bool read_stored_run(lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const char *run = plan->request.run, *path = lehr_format(&context->arena, "%s/" LEHR_RESOLVED_FILE, run);
    if (!find_record(plan, run, &plan->record))
        return false;
    if (lehr_is_file(path))
        return take_recipe(plan, read_recipe(context, path));
    if (plan->record.resolved)
        return take_recipe(plan, lehr_parse_recipe(context, run, plan->record.resolved));
    return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s has no %s; name the out folder of lehr train, or a recipe", run,
                     lehr_is_folder(run) ? LEHR_RESOLVED_FILE : "record of a run");
}

static bool read_run_of_recipe(lehr_run_plan *plan) {
    const lehr_setting *recipe = read_recipe(plan->context, plan->request.run);
    if (!take_recipe(plan, recipe) || !peek_at_results(plan) || !find_record(plan, plan->out, &plan->record))
        return false;
    if (!plan->record.weights)
        plan->record = (lehr_run_record){0};
    return !plan->record.settings || (plan->recipe = lehr_inherit_settings(plan, recipe)) != NULL;
}

/* Weights that have their own record are interpreted by that record. */
static bool read_record_of_weights(lehr_run_plan *plan) {
    lehr_run_record record;
    if (!find_record(plan, plan->request.weights, &record))
        return false;
    note_source_copy(plan);
    if (record.resolved || !plan->record.name)
        plan->record = record;
    return true;
}

static bool read_trained(lehr_run_plan *plan) {
    lehr_request *request = &plan->request;
    if (is_resolved(request->run) && lehr_is_file(request->run))
        request->run = lehr_parent_folder(&plan->context->arena, request->run);
    const bool is_stored = lehr_is_folder(request->run) || names_weights(request->run);
    if (!(is_stored ? read_stored_run : read_run_of_recipe)(plan) ||
        (request->weights && !read_record_of_weights(plan)))
        return false;
    if (!request->weights && names_weights(request->run))
        request->weights = request->run;
    return follow_record(plan);
}

bool lehr_read_plan(lehr_run_plan *plan, lehr_context *context, const lehr_request *request) {
    *plan = (lehr_run_plan){.context = context, .request = *request};
    switch (request->purpose) {
    case LEHR_TO_EXPLAIN:
        return take_recipe(plan, read_recipe(context, request->run));
    case LEHR_TO_TRAIN:
        return read_to_train(plan) && find_origin(plan);
    case LEHR_TO_EVALUATE:
    case LEHR_TO_PREDICT:
        break;
    }
    return read_trained(plan) && find_origin(plan);
}
