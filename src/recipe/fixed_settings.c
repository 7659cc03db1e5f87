#include "recipe/fixed_settings.h"

#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "recipe/key_rules.h"
#include "recipe/resolved.h"
#include "runtime/context.h"

const char *lehr_new_run_advice(const lehr_run_plan *plan) {
    return lehr_format(&plan->context->arena,
                       "start a new run from its weights with model.pretrained=%s and another out",
                       plan->record.checkpoint ? plan->record.checkpoint : plan->record.name);
}

bool lehr_refuse_change(const lehr_run_plan *plan, const char *format, ...) {
    char line[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    const bool resumes = plan->request.purpose == LEHR_TO_TRAIN;
    return lehr_fail(plan->context, LEHR_ERROR_ARGUMENT, "%s; undo the change%s%s", line, resumes ? ", or " : "",
                     resumes ? lehr_new_run_advice(plan) : "");
}

static bool may_differ(const lehr_run_plan *plan, const char *path) {
    const bool resumes = plan->request.purpose == LEHR_TO_TRAIN;
    switch (lehr_rule_of(path)) {
    case LEHR_KEY_OF_THE_CALL:
    case LEHR_KEY_FREE:
        return true;
    case LEHR_KEY_FIXED_TO_RESUME:
        return !resumes;
    case LEHR_KEY_FIXED_UNLESS_ASKED:
        return !resumes && lehr_is_argument(&plan->request, path);
    case LEHR_KEY_FIXED:
        break;
    }
    return false;
}

/* One key in the plan's recipe, in the run's resolved settings, and in those as they were given. Each may be NULL. */
typedef struct {
    lehr_setting *now;
    const lehr_setting *own, *given;
    const char *path;
} versions;

static versions below(lehr_arena *arena, versions parent, const char *key) {
    return (versions){lehr_find_setting(parent.now, key), parent.own ? lehr_find_setting(parent.own, key) : NULL,
                      parent.given ? lehr_find_setting(parent.given, key) : NULL,
                      lehr_path_below(arena, parent.path, key)};
}

static void refuse(const lehr_run_plan *plan, versions v) {
    const char *now = lehr_is_unset(v.now) ? "off" : lehr_setting_text(v.now);
    if (lehr_is_unset(v.own))
        lehr_refuse_change(plan, "%s: %s is %.200s, but %s was trained without it", v.now->where, v.path, now,
                           plan->record.name);
    else
        lehr_refuse_change(plan, "%s: %s is %.200s, but %s was trained with %.200s", v.now->where, v.path, now,
                           plan->record.name, lehr_setting_text(v.own));
}

/* The record has a hash of the source, so its location may change. */
static bool are_own_models(versions v) {
    return strcmp(v.path, "model.name") == 0 && v.own && lehr_is_source_file(v.now->text) &&
           lehr_is_source_file(v.own->text);
}

/* If two spellings are equal, the run's own is used: for a name on the Hub, it includes the commit. */
static void keep_value(const lehr_run_plan *plan, versions v) {
    const bool is_same =
        lehr_is_same_setting(v.now, v.own, true) || (v.given && lehr_is_same_setting(v.now, v.given, false));
    if (is_same && v.now->text && v.own && v.own->text)
        v.now->text = v.own->text;
    if (!is_same && !are_own_models(v) && !may_differ(plan, v.path))
        refuse(plan, v);
}

static void keep_section(lehr_run_plan *plan, versions section);

/* A section that may change can hold a key that may not. */
static void keep_key(lehr_run_plan *plan, versions section, const char *key) {
    const versions v = below(&plan->context->arena, section, key);
    const bool is_fixed = lehr_rule_of(v.path) > LEHR_KEY_FREE;
    const bool is_left_open = !v.now || (lehr_is_null(v.now) && v.given && lehr_is_null(v.given));
    if (is_left_open && is_fixed && !lehr_is_unset(v.own))
        lehr_inherit_setting(section.now, v.own);
    else if (v.now && (is_fixed ? lehr_has_keys(v.now) && lehr_has_keys(v.own) : lehr_is_section(v.now)))
        keep_section(plan, v);
    else if (v.now && is_fixed)
        keep_value(plan, v);
}

static void keep_section(lehr_run_plan *plan, versions section) {
    const int count = section.now->children.count;
    for (int i = 0; i < count; i++)
        keep_key(plan, section, section.now->children.at[i]->key);
    for (int i = 0; section.own && !section.own->is_list && i < section.own->children.count; i++)
        if (!lehr_find_setting(section.now, section.own->children.at[i]->key))
            keep_key(plan, section, section.own->children.at[i]->key);
}

bool lehr_enforce_fixed_settings(lehr_run_plan *plan) {
    const lehr_run_record *record = &plan->record;
    const versions root = {plan->recipe, lehr_parse_recipe(plan->context, record->name, record->resolved),
                           lehr_parse_recipe(plan->context, record->name, record->settings), ""};
    lehr_get_section(plan->recipe, "optimizer");
    lehr_get_section(plan->recipe, "algorithms");
    if (!lehr_failed(plan->context))
        keep_section(plan, root);
    return !lehr_failed(plan->context);
}

/* A new run from a stored one's weights. */

/* The first of the `count` names that the run had in another place; NULL if there is none. */
static const char *first_moved(lehr_arena *arena, const char *const *stored, const char *const *names, int64_t count) {
    lehr_map places = {.arena = arena};
    for (const char *const *name = stored; name && *name; name++) {
        void **slot = lehr_map_slot(&places, *name, strlen(*name));
        if (slot)
            *slot = (void *)name;
    }
    for (int64_t i = 0; stored && names && i < count && names[i]; i++) {
        const char *const *place = lehr_map_find(&places, names[i], strlen(names[i]));
        if (place && place - stored != i)
            return names[i];
    }
    return NULL;
}

static void refuse_moved(const lehr_run_plan *plan, const lehr_setting *data, const char *key, const char *name) {
    if (name && !lehr_is_set(data, key))
        lehr_refuse_setting(
            data,
            "%.100s has another place among the %s than the weights of %s were trained with; give their "
            "order as data.%s, which that run's " LEHR_RECORD_FILE " has too",
            name, key, plan->origin.name, key);
}

void lehr_check_origin_columns(const lehr_run_plan *plan, const lehr_setting *data, const lehr_dataset *table) {
    lehr_arena *arena = &plan->context->arena;
    const lehr_run_record *origin = &plan->origin;
    if (!origin->name || lehr_is_set(lehr_find_setting(plan->recipe, "model"), "reinitialize"))
        return;
    refuse_moved(plan, data, "inputs", first_moved(arena, origin->input_names, table->input_names, INT64_MAX));
    refuse_moved(plan, data, "classes", first_moved(arena, origin->class_names, table->class_names, table->classes));
}
