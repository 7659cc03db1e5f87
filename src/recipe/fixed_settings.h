/* The settings that a stored run's weights depend on, such as its model and its data, must not change. */
#ifndef LEHR_RECIPE_FIXED_SETTINGS_H
#define LEHR_RECIPE_FIXED_SETTINGS_H

#include "recipe/catalog.h"

/* Rejects each such setting of the plan's recipe that differs from its record, and adds those that the recipe lacks. */
bool lehr_enforce_fixed_settings(lehr_run_plan *plan);
/* Fails with a message of what has changed since the run was trained. For a resume it adds how to start a new run from
 * the weights instead. Always returns false. */
bool lehr_refuse_change(const lehr_run_plan *plan, const char *format, ...) LEHR_PRINTF(2);
/* "start a new run from its weights with ...", for a message. */
const char *lehr_new_run_advice(const lehr_run_plan *plan);

/* Rejects a table whose columns or classes are in a different order than in the run that the weights come from, unless
 * the recipe orders them itself or reinitialises some layers. */
void lehr_check_origin_columns(const lehr_run_plan *plan, const lehr_setting *data, const lehr_dataset *table);

#endif
