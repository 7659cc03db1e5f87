/* Ranks must have the same recipe. */
#ifndef LEHR_RECIPE_SAME_RECIPE_H
#define LEHR_RECIPE_SAME_RECIPE_H

#include "recipe/recipe.h"

/* Fails, and names a key, on each rank whose settings are not those of rank 0, in any order. Collective. */
bool lehr_require_same_recipe(const lehr_setting *root);

#endif
