#include "recipe/migration.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <lehr/dist.h>

#include "base/printable.h"
#include "pretrained/images.h"
#include "recipe/fixed_settings.h"
#include "recipe/key_rules.h"
#include "recipe/resolved.h"
#include "runtime/context.h"
#include "train/messages.h"

#define FIRST_WORDS "# The recipe as lehr "

enum { MAX_RECIPE_BYTES = 1 << 20 };

static const lehr_setting *find_in(const lehr_setting *root, const char *section, const char *key) {
    const lehr_setting *parent = root ? lehr_find_setting(root, section) : NULL;
    return parent ? lehr_find_setting(parent, key) : NULL;
}

static bool starts_with(const char *text, const char *start) { return strncasecmp(text, start, strlen(start)) == 0; }

/* The run's stored files. */

/* Lists only the files that release 0.1 wrote for such a recipe. Other files with those names are the user's. */
static void list_files(const lehr_setting *root, const char *folder, lehr_run_files *files) {
    static const char *const of_tokenizers[] = {LEHR_TOKENIZER_FILE, "tokenizer_config.json", "special_tokens_map.json",
                                                "chat_template.jinja", "generation_config.json"};
    lehr_arena *arena = &root->context->arena;
    const lehr_setting *name = find_in(root, "model", "name");
    const char *model = name && name->text && !lehr_is_source_file(name->text) ? name->text : "";
    lehr_names names = {0};
    LEHR_PUSH(arena, names, LEHR_PREPROCESSING_FILE);
    if (starts_with(model, "gpt2") || starts_with(model, "llama") || starts_with(model, "resnet"))
        LEHR_PUSH(arena, names, LEHR_CONFIG_FILE);
    for (int i = 0; i < LEHR_LENGTH(of_tokenizers); i++)
        if (find_in(root, "model", "pretrained") || find_in(root, "data", "tokenizer"))
            LEHR_PUSH(arena, names, of_tokenizers[i]);
    LEHR_EACH (each, names) {
        if (lehr_is_file(lehr_format(arena, "%s/%s", folder, *each)))
            LEHR_PUSH(arena, *files, {.name = *each});
    }
}

/* The resolved recipe gives each group all the numbers of the optimizer, which it is to go on following. */
static void drop_group_defaults(const lehr_setting *root) {
    const lehr_setting *groups = find_in(root, "optimizer", "groups");
    for (int g = 0; groups && g < groups->children.count; g++) {
        lehr_setting *group = groups->children.at[g];
        for (int i = group->children.count - 1; i >= 0; i--) {
            const lehr_setting *own = group->children.at[i];
            if (own->key && lehr_is_same_setting(own, find_in(root, "optimizer", own->key), true))
                lehr_remove_setting(group, own->key);
        }
    }
}

bool lehr_migrate_folder(lehr_context *context, const char *folder, const lehr_checkpoint_summary *latest,
                         lehr_run_record *record) {
    const char *path = lehr_format(&context->arena, "%s/" LEHR_RESOLVED_FILE, folder);
    const bool has_weights =
        latest->is_checkpoint || lehr_is_file(lehr_format(&context->arena, "%s/" LEHR_WEIGHTS_FILE, folder));
    if (lehr_failed(context) || !has_weights || !lehr_is_file(path))
        return false;
    char *bytes = lehr_read_file(path, MAX_RECIPE_BYTES, NULL, &context->error);
    const char *text = lehr_format(&context->arena, "%.64s", bytes ? bytes : "");
    free(bytes);
    if (starts_with(text, FIRST_WORDS) && !starts_with(text, FIRST_WORDS "0.1."))
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s has lost its " LEHR_RECORD_FILE
                         ", which says what its weights mean; put that back, or start from them with model.pretrained",
                         folder);
    lehr_setting *root = latest->has_header_checksum ? NULL : lehr_read_recipe(context, path);
    if (!root)
        return false;
    lehr_normalize_recipe(root);
    record->resolved = lehr_recipe_text(root);
    drop_group_defaults(root);
    record->settings = lehr_recipe_text(root);
    record->reads_as_0_1 = true;
    record->split.count = latest->sample_count;
    list_files(root, folder, &record->files);
    return !lehr_failed(context);
}

bool lehr_migrate_checkpoint(const lehr_checkpoint_summary *checkpoint, lehr_run_record *record) {
    record->reads_as_0_1 = !checkpoint->has_header_checksum;
    record->split.count = checkpoint->sample_count;
    return record->reads_as_0_1;
}

/* Its data. */

/* An evaluation set that is named only now was not there to take the place of a split. */
static bool had_eval_set(const lehr_run_plan *plan, bool has_eval_set) {
    const lehr_run_record *record = &plan->record;
    if (!record->resolved)
        return has_eval_set;
    return find_in(lehr_parse_recipe(plan->context, record->name, record->resolved), "data", "eval_path") ||
           (has_eval_set && !find_in(plan->recipe, "data", "eval_path"));
}

/* Release 0.1 stored class names only for images, and in printable form. */
static bool has_its_classes(lehr_run_plan *plan, const lehr_dataset *data) {
    lehr_arena *arena = &plan->context->arena;
    const char *path = lehr_record_path(arena, &plan->record, LEHR_PREPROCESSING_FILE);
    lehr_names names = {0};
    if (!path || !data->class_names || !lehr_read_run_images(plan->context, path, &(lehr_image_options){0}, &names))
        return !lehr_failed(plan->context);
    for (int i = 0; names.count > 0 && (i < names.count || i < data->classes); i++) {
        const char *then = i < names.count ? names.at[i] : "none";
        const char *now = i < data->classes ? lehr_printable(arena, data->class_names[i]) : "none";
        if (i >= names.count || i >= data->classes || strcmp(then, now) != 0)
            return lehr_refuse_change(plan, "the class %d of %s is %.100s, but that of %s is now %.100s", i,
                                      plan->record.name, then, data->name, now);
    }
    return true;
}

/* The release held out the end of a permutation that followed from the number of samples alone. */
static void hold_out_by_position(lehr_sides *sides, int64_t held) {
    const int64_t count = sides->data->count;
    int64_t *order = LEHR_NEW(&sides->arena, int64_t, count);
    if (!order)
        return;
    lehr_random_permutation(&(lehr_random){.stream = UINT64_MAX}, order, count);
    for (int64_t i = count - held; i < count; i++)
        sides->is_held[order[i]] = true;
}

bool lehr_migrate_split(lehr_run_plan *plan, lehr_sides *sides, bool has_eval_set, bool is_random) {
    const lehr_dataset *data = sides->data;
    lehr_data_split *split = &plan->record.split;
    const bool splits = sides->fraction > 0 && !had_eval_set(plan, has_eval_set);
    const int64_t held = splits ? lehr_held_count(sides->fraction, data->count) : 0;
    if (!has_its_classes(plan, data))
        return false;
    if (split->count > 0 && split->count != data->count - held && (splits || data->input_names))
        return lehr_refuse_change(plan,
                                  "%s was trained on %" PRId64 " samples, and %s now gives %" PRId64
                                  "; lehr 0.1 did not record which they were",
                                  plan->record.name, split->count, data->name, data->count - held);
    split->is_by_hash = splits && is_random;
    if (split->is_by_hash)
        hold_out_by_position(sides, held);
    else if (splits)
        lehr_hold_out_end(sides);
    return !lehr_failed(plan->context);
}

/* The record comes last, so that it never lists a file that is not there. */
static bool add_files(const lehr_run_plan *plan, const char *folder) {
    lehr_run_files files = {0};
    LEHR_EACH (file, plan->source.files)
        LEHR_PUSH(&plan->context->arena, files, *file);
    const char *text = lehr_record_text(plan->context, &plan->record);
    return text && LEHR_PUSH(&plan->context->arena, files, {LEHR_RECORD_FILE, text, strlen(text)}) &&
           lehr_write_files(plan->context, folder, files.at, files.count);
}

void lehr_store_migrated_record(const lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const char *folder = plan->record.name;
    if (lehr_rank(context) > 0 || lehr_failed(context))
        return;
    lehr_lock lock = {.descriptor = -1};
    if (lehr_claim_folder(context, folder, &(lehr_run_folder_options){0}, &lock) &&
        !lehr_is_file(lehr_format(&context->arena, "%s/" LEHR_RECORD_FILE, folder)) && add_files(plan, folder))
        lehr_say(context, "%s is a run of lehr 0.1, and now has a " LEHR_RECORD_FILE " too", folder);
    lehr_release_lock(&lock);
    (void)lehr_take_status(context);
}
