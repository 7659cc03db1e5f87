/* A stored run keeps its own settings, unless an argument or an edit of its recipe changes one. */
#ifndef LEHR_RECIPE_INHERIT_H
#define LEHR_RECIPE_INHERIT_H

#include "recipe/catalog.h"

/* The recipe with the request's arguments; NULL on failure. The recipe itself stays as it is. */
lehr_setting *lehr_apply_arguments(const lehr_setting *recipe, const lehr_request *request);
/* Like lehr_apply_arguments, but first applies the settings that the plan's record has from earlier arguments. */
lehr_setting *lehr_inherit_settings(lehr_run_plan *plan, const lehr_setting *recipe);

#endif
