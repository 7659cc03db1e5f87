/* Settings as text. */
#ifndef LEHR_RECIPE_RESOLVED_H
#define LEHR_RECIPE_RESOLVED_H

#include "recipe/recipe.h"

/* YAML with the arguments applied, the defaults that were used, and absolute paths. It leaves out `resume` and
 * `overwrite`, which must be given each time. */
const char *lehr_resolved_recipe(const lehr_setting *root);
/* YAML for settings that have not been read yet, and so as they were given. */
const char *lehr_recipe_text(const lehr_setting *root);
/* Parses the output of either, and normalises it. `name` is the `where` of every setting. NULL on failure. */
lehr_setting *lehr_parse_recipe(lehr_context *context, const char *name, const char *text);
/* On one line, for a message. */
const char *lehr_setting_text(const lehr_setting *setting);

#endif
