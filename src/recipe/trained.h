/* A model after training, for lehr eval and lehr predict. */
#ifndef LEHR_RECIPE_TRAINED_H
#define LEHR_RECIPE_TRAINED_H

#include "recipe/plan.h"

typedef struct {
    const char *run; /* a run's folder, or a recipe */
    char *const *overrides;
    int override_count;
    const char *weights; /* default the run's final ones */
    bool needs_data;     /* otherwise a folder is all that is read */
} lehr_trained_model;

/* Makes the plan, and a trainer whose model has the algorithms' changes and rank 0's weights. NULL on failure.
 * Collective. */
lehr_trainer *lehr_load_trained(lehr_run_plan *plan, lehr_context *context, const lehr_trained_model *source);

#endif
