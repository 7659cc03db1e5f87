/* Which settings of a stored run may change, and when two settings are the same. */
#ifndef LEHR_RECIPE_KEY_RULES_H
#define LEHR_RECIPE_KEY_RULES_H

#include "recipe/catalog.h"

typedef enum {
    LEHR_KEY_OF_THE_CALL,        /* applies to this invocation only, and is never inherited from the run */
    LEHR_KEY_FREE,               /* inherited from the run, and may change */
    LEHR_KEY_FIXED_TO_RESUME,    /* may not change on resume; eval and predict ignore it */
    LEHR_KEY_FIXED_UNLESS_ASKED, /* only an argument of eval or predict may change it */
    LEHR_KEY_FIXED,
} lehr_key_rule;

/* `path` is dotted. */
lehr_key_rule lehr_rule_of(const char *path);
const char *lehr_path_below(lehr_arena *arena, const char *parent, const char *key);
/* Whether one of the request's arguments sets the key, or a section that holds it. */
bool lehr_is_argument(const lehr_request *request, const char *path);

/* Whether the setting is NULL, null, switched off or an empty section. */
bool lehr_is_unset(const lehr_setting *setting);
/* Whether it is neither a single value nor a list. */
bool lehr_is_section(const lehr_setting *setting);
/* Whether it is a section that has keys or is switched on. */
bool lehr_has_keys(const lehr_setting *setting);
/* Either may be NULL. If `loosely`, two spellings of a value are equal: 1e-3 and 0.001, or a relative path and its
 * absolute form. */
bool lehr_is_same_setting(const lehr_setting *a, const lehr_setting *b, bool loosely);

#endif
