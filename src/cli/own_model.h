/* "model: my_model.c" */
#ifndef LEHR_CLI_OWN_MODEL_H
#define LEHR_CLI_OWN_MODEL_H

#include "cli/catalog.h"

/* Compiles the file, and has it build the plan's model from the section. */
void lehr_build_own_model(lehr_run_plan *plan, lehr_setting *section, const char *path);

#endif
