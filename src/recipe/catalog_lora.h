/* "model.lora" */
#ifndef LEHR_RECIPE_CATALOG_LORA_H
#define LEHR_RECIPE_CATALOG_LORA_H

#include "pretrained/pretrained.h"
#include "recipe/catalog.h"

/* The section `lora` of the model's; NULL if it is missing or switched off. */
lehr_setting *lehr_get_lora_section(const lehr_run_plan *plan, lehr_setting *model);
/* Gives adapters to a model that is built but not loaded. Of its own parameters, only a classifier's head and those
 * that the patterns name are trained. */
void lehr_build_lora(lehr_run_plan *plan, lehr_setting *section, lehr_texts fresh, lehr_texts thawed);
/* Has the run's folder get the adapter and the merged weights. */
void lehr_plan_lora_results(const lehr_run_plan *plan, lehr_run_folder_options *options, lehr_run_files *files);

#endif
