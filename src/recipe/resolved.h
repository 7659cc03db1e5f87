/* Settings as text. */
#ifndef LEHR_RECIPE_RESOLVED_H
#define LEHR_RECIPE_RESOLVED_H

#include "recipe/recipe.h"

/* YAML with the arguments applied, the defaults that were taken, and paths that hold from any folder. It leaves
 * out `resume` and `overwrite`, which must be asked for each time. */
const char *lehr_resolved_recipe(const lehr_setting *root);
/* YAML for settings that have not been read yet, and so as they were given. */
const char *lehr_recipe_text(const lehr_setting *root);
/* Reads either back, in the normal form. `name` is the place of every setting. NULL on failure. */
lehr_setting *lehr_parse_recipe(lehr_context *context, const char *name, const char *text);
/* On one line, for a message. */
const char *lehr_setting_text(const lehr_setting *setting);

#endif
