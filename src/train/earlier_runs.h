/* Taking a folder over for a run, without losing what an earlier run or a user left there. */
#ifndef LEHR_TRAIN_EARLIER_RUNS_H
#define LEHR_TRAIN_EARLIER_RUNS_H

#include <lehr/run_folder.h>

#include "base/files.h"

#define LEHR_WEIGHTS_FILE "model.safetensors"
#define LEHR_RESOLVED_FILE "resolved.yaml"
#define LEHR_REPORT_FILE "report.html"

/* Whether a run's file may have the name: a relative path of which no part is empty or starts with a dot. */
bool lehr_is_run_file_name(const char *name);

/* Makes the folder, locks it against other runs, and removes what a killed one left half written. */
bool lehr_claim_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options,
                       lehr_lock *lock);
/* Moves an earlier run's results, and any other file that is in this run's way, to folder/earlier/N. If the options say
 * so, it removes those that lehr is known to have written. */
bool lehr_clear_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options);
/* Writes the options' recipe and files, in that order, and before them the manifest, which says that they are lehr's.
 */
bool lehr_write_run_files(lehr_context *context, const char *folder, const lehr_run_folder_options *options);
/* Writes files that have bytes, with any folders on their way. */
bool lehr_write_files(lehr_context *context, const char *folder, const lehr_run_file *files, int count);

#endif
