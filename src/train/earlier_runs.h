/* Taking over a folder for a run, without losing what an earlier run or a user left there. */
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
/* Moves an earlier run's results, and any other file that this run would overwrite, to folder/earlier/N. With the
 * option `overwrite`, it instead removes the files that lehr is known to have written. */
bool lehr_clear_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options);
/* Writes the manifest, which marks the files as lehr's, and then the options' recipe and files. */
bool lehr_write_run_files(lehr_context *context, const char *folder, const lehr_run_folder_options *options);
/* Writes each file that has bytes, and creates its parent folders. */
bool lehr_write_files(lehr_context *context, const char *folder, const lehr_run_file *files, int count);

#endif
