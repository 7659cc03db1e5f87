/* Holding a plan to the settings that give a stored run's weights their meaning. */
#ifndef LEHR_RECIPE_MEANING_H
#define LEHR_RECIPE_MEANING_H

#include "recipe/catalog.h"

/* Refuses each such setting of the plan's recipe that is not its record's, and adds those that the recipe lacks. */
bool lehr_keep_meaning(lehr_run_plan *plan);
/* Fails with what has changed since the run was trained, and for a resume with how to start from its weights instead.
 * Always false. */
bool lehr_refuse_change(const lehr_run_plan *plan, const char *format, ...) LEHR_PRINTF(2);
/* "start a new run from its weights with ...", for a message. */
const char *lehr_way_to_start_anew(const lehr_run_plan *plan);

/* Refuses a table whose columns or classes the plan's origin knows in other places, unless the recipe orders them
 * itself or makes some layers anew. */
void lehr_fit_origin(const lehr_run_plan *plan, const lehr_setting *data, const lehr_dataset *table);

#endif
