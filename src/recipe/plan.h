/* From a request to all that a run needs. */
#ifndef LEHR_RECIPE_PLAN_H
#define LEHR_RECIPE_PLAN_H

#include "recipe/catalog.h"

/* Reads the settings, builds the model and loads the data. Collective. */
bool lehr_plan_run(lehr_run_plan *plan, lehr_context *context, const lehr_request *request);
/* The two halves of lehr_plan_run. The first may leave temporary folders, which only lehr_plan_run removes; for explain
 * it leaves none. */
bool lehr_read_plan(lehr_run_plan *plan, lehr_context *context, const lehr_request *request);
bool lehr_build_plan(lehr_run_plan *plan);
/* Reads only the job's keys, on this process alone. An invalid recipe gives the defaults; lehr_plan_run reports it. */
lehr_job_rules lehr_peek_at_job_rules(lehr_request request);
/* A trainer with the plan's algorithms, and then `reports`. */
lehr_trainer *lehr_plan_trainer(lehr_run_plan *plan, lehr_callback *const *reports, int count);

#endif
