/* From a recipe and its overrides to all that a run needs. */
#ifndef LEHR_RECIPE_PLAN_H
#define LEHR_RECIPE_PLAN_H

#include "recipe/catalog.h"

/* Reads the recipe, builds the model and loads the data. It writes nothing. */
bool lehr_plan_run(lehr_run_plan *plan, lehr_context *context, const char *recipe, char *const *overrides, int count);
/* Its two halves, between which a command may change the plan's recipe, and what it skips. */
bool lehr_read_plan(lehr_run_plan *plan, lehr_context *context, const char *recipe, char *const *overrides, int count);
bool lehr_build_plan(lehr_run_plan *plan);
/* A trainer with the plan's algorithms, and then `reports`. */
lehr_trainer *lehr_plan_trainer(lehr_run_plan *plan, lehr_callback *const *reports, int count);

#endif
