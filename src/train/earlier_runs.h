/* Taking a folder over for a run, without losing what an earlier one left there. */
#ifndef LEHR_TRAIN_EARLIER_RUNS_H
#define LEHR_TRAIN_EARLIER_RUNS_H

#include <lehr/run_folder.h>

#include "base/files.h"

#define LEHR_WEIGHTS_FILE "model.safetensors"
#define LEHR_RESOLVED_FILE "resolved.yaml"
#define LEHR_REPORT_FILE "report.html"

/* Makes the folder, locks it against other runs, and removes what a killed one left half written. */
bool lehr_claim_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options,
                       lehr_lock *lock);
/* Moves an earlier run's results to folder/earlier/N, or removes them if the options say so. */
bool lehr_clear_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options);

#endif
