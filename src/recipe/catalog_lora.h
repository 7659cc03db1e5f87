/* "model.lora" */
#ifndef LEHR_RECIPE_CATALOG_LORA_H
#define LEHR_RECIPE_CATALOG_LORA_H

#include "pretrained/pretrained.h"
#include "recipe/catalog.h"

/* Makes `lora` a known key of the model's section. Call it once the plan has looked for its pretrained model. */
void lehr_ask_for_lora(const lehr_run_plan *plan, lehr_setting *model);
/* If the recipe asks for them, gives adapters to a model that is built but not loaded. Of its own parameters, only a
 * classifier's head and those that `fresh` or `unfreeze` names are trained. */
void lehr_build_lora(lehr_run_plan *plan, lehr_texts fresh);
/* Adds the adapter and the merged weights to the run folder's files. */
void lehr_plan_lora_results(const lehr_run_plan *plan, lehr_run_folder_options *options, lehr_run_files *files);

#endif
