/* Finding the record of a stored run. Rank 0 alone reads it, and hands it to the others. */
#ifndef LEHR_RECIPE_FIND_RECORD_H
#define LEHR_RECIPE_FIND_RECORD_H

#include "recipe/record.h"

/* `path` is a run's folder, its weights or a checkpoint. If it has no record, the record's name is NULL, and that is no
 * error. The caller removes a temporary folder, after a failure too. Collective. */
bool lehr_find_record(lehr_context *context, const char *path, lehr_run_record *record);

#endif
