/* "model: my_model.c" */
#ifndef LEHR_RECIPE_OWN_MODEL_H
#define LEHR_RECIPE_OWN_MODEL_H

#include "recipe/catalog.h"

/* Compiles the file, and has it build the plan's model from the section. */
void lehr_build_own_model(lehr_run_plan *plan, lehr_setting *section, const char *path);

#endif
