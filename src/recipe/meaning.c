#include "recipe/meaning.h"

#include <string.h>

#include "base/text.h"
#include "recipe/key_rules.h"
#include "recipe/resolved.h"
#include "runtime/context.h"

const char *lehr_way_to_start_anew(const lehr_run_plan *plan) {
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
                     resumes ? lehr_way_to_start_anew(plan) : "");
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

/* The record knows the source itself, so it does not matter where that lies. */
static bool are_own_models(versions v) {
    return strcmp(v.path, "model.name") == 0 && v.own && lehr_is_source_file(v.now->text) &&
           lehr_is_source_file(v.own->text);
}

static void keep_section(lehr_run_plan *plan, versions section);

static void keep_key(lehr_run_plan *plan, versions section, const char *key) {
    const versions v = below(&plan->context->arena, section, key);
    const bool is_fixed = lehr_rule_of(v.path) > LEHR_KEY_FREE;
    if (!v.now) {
        if (is_fixed && !lehr_is_unset(v.own))
            lehr_inherit_setting(section.now, v.own);
    } else if (lehr_is_section(v.now) &&
               (is_fixed ? !lehr_is_unset(v.now) && !lehr_is_unset(v.own) && lehr_is_section(v.own) : true)) {
        keep_section(plan, v);
    } else if (!is_fixed || are_own_models(v)) {
        return;
    } else if (lehr_is_same_setting(v.now, v.own, true) || (v.given && lehr_is_same_setting(v.now, v.given, false))) {
        if (v.now->text && v.own && v.own->text) /* such as a name on the Hub, with its commit */
            v.now->text = v.own->text;
    } else if (!may_differ(plan, v.path)) {
        refuse(plan, v);
    }
}

static void keep_section(lehr_run_plan *plan, versions section) {
    const int count = section.now->children.count;
    for (int i = 0; i < count; i++)
        keep_key(plan, section, section.now->children.at[i]->key);
    for (int i = 0; lehr_is_section(section.own) && i < section.own->children.count; i++)
        if (!lehr_find_setting(section.now, section.own->children.at[i]->key))
            keep_key(plan, section, section.own->children.at[i]->key);
}

bool lehr_keep_meaning(lehr_run_plan *plan) {
    const lehr_run_record *record = &plan->record;
    const versions root = {plan->recipe, lehr_parse_recipe(plan->context, record->name, record->resolved),
                           lehr_parse_recipe(plan->context, record->name, record->settings), ""};
    lehr_get_section(plan->recipe, "optimizer");
    lehr_get_section(plan->recipe, "algorithms");
    if (!lehr_failed(plan->context))
        keep_section(plan, root);
    return !lehr_failed(plan->context);
}
