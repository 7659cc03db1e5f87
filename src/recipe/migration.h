/* The migration of runs that release 0.1 stored, which have no record. It makes theirs in two parts: from what they
 * kept, and then from their data, once that has been read. */
#ifndef LEHR_RECIPE_MIGRATION_H
#define LEHR_RECIPE_MIGRATION_H

#include "recipe/catalog.h"
#include "train/checkpoints/inspect.h"

/* Whether the folder holds such a run. Its record then has all but the bytes of its files, and the data. */
bool lehr_migrate_folder(lehr_context *context, const char *folder, const lehr_checkpoint_summary *latest,
                         lehr_run_record *record);
/* Likewise for a checkpoint without its folder, of whose settings nothing is known. */
bool lehr_migrate_checkpoint(const lehr_checkpoint_summary *checkpoint, lehr_run_record *record);

/* Gives the samples the sides that the run gave them, or fails if the data is not what it was. */
bool lehr_migrate_split(lehr_run_plan *plan, lehr_sides *sides, bool has_eval_set, bool is_random);
/* Adds the finished record to the run's folder, on rank 0. That the folder cannot be written is no error. */
void lehr_store_migrated_record(const lehr_run_plan *plan);

#endif
