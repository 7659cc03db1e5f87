/* Migrates runs of release 0.1, which have no record. Their record is built in two parts: from their stored files, and
 * then from their data, once that has been read. */
#ifndef LEHR_RECIPE_MIGRATION_H
#define LEHR_RECIPE_MIGRATION_H

#include "recipe/catalog.h"
#include "train/checkpoints/inspect.h"

/* Whether the folder holds such a run. If so, the record is filled in, except for its files' bytes and its data. */
bool lehr_migrate_folder(lehr_context *context, const char *folder, const lehr_checkpoint_summary *latest,
                         lehr_run_record *record);
/* Likewise for a checkpoint without its folder, of whose settings nothing is known. */
bool lehr_migrate_checkpoint(const lehr_checkpoint_summary *checkpoint, lehr_run_record *record);

/* Splits the samples into training and evaluation as the run did, or fails if the data has changed. */
bool lehr_migrate_split(lehr_run_plan *plan, lehr_sides *sides, bool has_eval_set, bool is_random);
/* Writes the finished record to the run's folder, on rank 0. A read-only folder is not an error. */
void lehr_store_migrated_record(const lehr_run_plan *plan);

#endif
