/* What the builders of all kinds of data share. */
#ifndef LEHR_RECIPE_DATA_SOURCE_H
#define LEHR_RECIPE_DATA_SOURCE_H

#include "recipe/held_out.h"

/* The keys that all kinds have, and those of the kinds that come without an evaluation set. */
typedef struct {
    lehr_run_plan *plan;
    lehr_setting *section;
    int workers;
    const char *path, *eval_path;
    double eval_fraction;
} lehr_data_source;

/* `shuffle` is the default, and is true for data that is often sorted by class. */
lehr_data_source lehr_get_common_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle);
/* Reads the common keys, the paths and the held-out fraction. */
lehr_data_source lehr_get_file_keys(lehr_run_plan *plan, lehr_setting *section, bool shuffle);
lehr_ints lehr_get_sample_shape(lehr_setting *section, const char *key);
lehr_normalization lehr_get_normalization(lehr_setting *section);
void lehr_get_image_keys(lehr_setting *section, lehr_image_options *options);
bool lehr_is_of_kind(lehr_setting *section, const char *name);
/* Ends the reading of keys: rejects unknown ones, and a missing path. */
bool lehr_has_its_keys(const lehr_data_source *s, const char *example_path);

/* Whether the loss takes classes, and not numbers. */
bool lehr_has_class_targets(const lehr_run_plan *plan);
/* A stored run that is evaluated on a separate set needs no training data, so this points `path` at that set too. */
void lehr_skip_training_data(lehr_data_source *s);
/* Gives the plan its data. Without `eval`, a fraction of `train` is held out. `train` is NULL if its reader failed. */
void lehr_use_data(const lehr_data_source *s, lehr_dataset *train, lehr_dataset *eval, lehr_hold_out how);

/* The builders that have files of their own. */
void lehr_build_csv(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_table(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_text(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_jsonl(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_chat(lehr_run_plan *plan, lehr_setting *section);
/* The most tokens in a sample of those three. */
int64_t lehr_get_max_length(const lehr_run_plan *plan, lehr_setting *data);
/* Where the recipe leaves a CSV's columns open, tells the user which were taken. */
void lehr_say_csv_columns(const lehr_run_plan *plan, const lehr_setting *section);
/* Gives a table's plan the loss of its task, unless the recipe or the model has chosen one. That must suit the task. */
void lehr_fit_loss_to_table(lehr_run_plan *plan, const lehr_setting *loss, bool is_chosen);

#endif
