/* A model after training, for lehr eval and lehr predict. */
#ifndef LEHR_RECIPE_TRAINED_H
#define LEHR_RECIPE_TRAINED_H

#include "recipe/plan.h"

/* Makes the plan, and a trainer whose model has the algorithms' changes and rank 0's weights. NULL on failure.
 * Collective. */
lehr_trainer *lehr_load_trained(lehr_run_plan *plan, lehr_context *context, const lehr_request *request);

#endif
