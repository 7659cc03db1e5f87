/* A three-way merge. The base is the recipe as it was when the run last started, one side is the run's own settings,
 * and the other is the recipe as it is now. Where both sides have changed, the recipe wins. */
#include "recipe/inherit.h"

#include <string.h>

#include "base/text.h"
#include "recipe/key_rules.h"
#include "recipe/resolved.h"
#include "runtime/context.h"

enum { MAX_TOLD = 6 };

/* A stored setting that overrode the recipe's. */
typedef struct {
    const char *path, *value;
    const char *displaced, *where; /* NULL if the recipe has none */
} kept_setting;

typedef struct {
    const lehr_run_plan *plan;
    lehr_arena *arena;
    bool knows_base; /* otherwise the current recipe serves as the base */
    LEHR_LIST(kept_setting) kept;
} merge;

static lehr_setting *child_of(const lehr_setting *parent, const char *key) {
    return parent ? lehr_find_setting(parent, key) : NULL;
}

static bool has_reached(const lehr_position *at, const lehr_setting *duration) {
    const double amounts[] = {
        [LEHR_EPOCHS] = (double)at->epoch,  [LEHR_BATCHES] = (double)at->step, [LEHR_SAMPLES] = (double)at->samples,
        [LEHR_TOKENS] = (double)at->tokens, [LEHR_SECONDS] = at->seconds,      [LEHR_DURATION] = 0,
    };
    lehr_time time;
    return duration && duration->text && lehr_parse_time(duration->text, &time) && amounts[time.unit] >= time.amount;
}

/* A run that has reached its own max_duration continues to the recipe's, if that is later. */
static bool is_spent(const merge *m, const char *path, const lehr_setting *own, const lehr_setting *now) {
    const lehr_position *at = &m->plan->record.position;
    return strcmp(path, "max_duration") == 0 && now && has_reached(at, own) && !has_reached(at, now);
}

static void keep_own(merge *m, lehr_setting *parent, const char *key, const char *path, const lehr_setting *own) {
    const lehr_setting *now = lehr_find_setting(parent, key);
    const bool displaces = !lehr_is_unset(now);
    LEHR_PUSH(m->arena, m->kept,
              {path, lehr_is_unset(own) ? "null" : lehr_setting_text(own), displaces ? lehr_setting_text(now) : NULL,
               displaces ? now->where : NULL});
    if (lehr_is_unset(own))
        lehr_remove_setting(parent, key);
    else
        lehr_inherit_setting(parent, own);
}

static void merge_sections(merge *m, lehr_setting *now, const lehr_setting *base, const lehr_setting *own,
                           const char *path);

static void merge_key(merge *m, lehr_setting *parent, const char *key, const lehr_setting *base,
                      const lehr_setting *own, const char *path) {
    lehr_setting *now = lehr_find_setting(parent, key);
    if (lehr_rule_of(path) == LEHR_KEY_OF_THE_CALL || lehr_is_same_setting(base, own, !m->knows_base) ||
        lehr_is_same_setting(now, own, false) || is_spent(m, path, own, now))
        return;
    const bool is_unedited = lehr_is_same_setting(now, base, false);
    const bool takes_own_order = is_unedited && m->knows_base && strcmp(path, "algorithms") == 0;
    if (now && own && lehr_has_keys(now) && lehr_has_keys(own) && !takes_own_order)
        merge_sections(m, now, base, own, path);
    else if (is_unedited || (!now && !lehr_is_section(own)))
        keep_own(m, parent, key, path, own);
}

static void merge_sections(merge *m, lehr_setting *now, const lehr_setting *base, const lehr_setting *own,
                           const char *path) {
    LEHR_EACH (child, own->children) {
        const char *key = (*child)->key;
        merge_key(m, now, key, child_of(base, key), *child, lehr_path_below(m->arena, path, key));
    }
    for (int i = 0; base && !base->is_list && i < base->children.count; i++) {
        const char *key = base->children.at[i]->key;
        if (!lehr_find_setting(own, key))
            merge_key(m, now, key, base->children.at[i], NULL, lehr_path_below(m->arena, path, key));
    }
}

/* Without the base, a difference may be an earlier argument or an edit. */
static void refuse_if_ambiguous(const merge *m, const kept_setting *kept) {
    if (!m->knows_base && kept->displaced)
        lehr_fail(m->plan->context, LEHR_ERROR_ARGUMENT,
                  "%s: %s is %.200s, but %s was trained with %.200s; give the one to go on with as an argument, or "
                  "resume from %s/" LEHR_RESOLVED_FILE,
                  kept->where, kept->path, kept->displaced, m->plan->record.name, kept->value, m->plan->record.name);
}

/* NULL if there are none. */
static const char *list_kept(const merge *m) {
    lehr_text list = {.arena = m->arena};
    int count = 0;
    LEHR_EACH (kept, m->kept) {
        if (lehr_is_argument(&m->plan->request, kept->path))
            continue;
        refuse_if_ambiguous(m, kept);
        if (m->knows_base && count++ < MAX_TOLD)
            lehr_append(&list, " %s=%.80s", kept->path, kept->value);
    }
    if (count > MAX_TOLD)
        lehr_append(&list, " and %d more", count - MAX_TOLD);
    return list.chars;
}

lehr_setting *lehr_apply_arguments(const lehr_setting *recipe, const lehr_request *request) {
    lehr_setting *root = lehr_copy_recipe(recipe);
    for (int i = 0; root && i < request->argument_count && lehr_override(root, request->arguments[i]); i++)
        lehr_normalize_recipe(root);
    return lehr_failed(recipe->context) ? NULL : root;
}

/* An argument such as optimizer=adam replaces a whole section. If the kind is unchanged, the other keys are kept. */
static void refill_sections(lehr_setting *root, const lehr_setting *own) {
    LEHR_EACH (section, root->children) {
        const lehr_setting *before = lehr_find_setting(own, (*section)->key),
                           *name = lehr_find_setting(*section, "name");
        if (!name || !before || !lehr_is_same_setting(name, child_of(before, "name"), true))
            continue;
        LEHR_EACH (child, before->children) {
            if (!lehr_find_setting(*section, (*child)->key))
                lehr_inherit_setting(*section, *child);
        }
    }
}

lehr_setting *lehr_inherit_settings(lehr_run_plan *plan, const lehr_setting *recipe) {
    lehr_context *context = plan->context;
    const lehr_run_record *record = &plan->record;
    merge m = {plan, &context->arena, .knows_base = record->recipe != NULL};
    const lehr_setting *base = m.knows_base ? lehr_parse_recipe(context, record->name, record->recipe) : recipe;
    const lehr_setting *own = lehr_parse_recipe(context, record->name, record->settings);
    lehr_setting *merged = lehr_copy_recipe(recipe);
    if (!base || !own || !merged)
        return NULL;
    merge_sections(&m, merged, base, own, "");
    lehr_setting *root = lehr_apply_arguments(merged, &plan->request);
    if (root && plan->request.purpose == LEHR_TO_TRAIN) {
        refill_sections(root, merged);
        plan->kept_settings = list_kept(&m);
    }
    return lehr_failed(context) ? NULL : root;
}
