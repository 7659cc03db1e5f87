/* A recipe as it ran. */
#ifndef LEHR_RECIPE_RESOLVED_H
#define LEHR_RECIPE_RESOLVED_H

#include "recipe/recipe.h"

/* YAML with the arguments applied, the defaults that were taken, and paths that hold from any folder. */
const char *lehr_resolved_recipe(const lehr_setting *root);

#endif
