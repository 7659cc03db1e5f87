/* The models, data, optimizers and algorithms that a recipe can name. Each builder reads its own section. */
#ifndef LEHR_CLI_CATALOG_H
#define LEHR_CLI_CATALOG_H

#include <lehr/train.h>

#include "cli/recipe.h"

/* A run, while it is being put together. */
typedef struct {
    lehr_context *context;
    lehr_trainer_options options;
    LEHR_LIST(lehr_callback *) callbacks;
    int64_t classes; /* that the model tells apart; 0 if it is no classifier */
    const char *out;
} lehr_run_plan;

void lehr_build_model(lehr_run_plan *plan, lehr_setting *section);
/* These need the model. */
void lehr_build_optimizer(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_algorithms(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_data(lehr_run_plan *plan, lehr_setting *section);

#endif
