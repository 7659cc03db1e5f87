/* A run's curves, as one page that needs no script and no network. */
#ifndef LEHR_TRAIN_LOGS_REPORT_H
#define LEHR_TRAIN_LOGS_REPORT_H

#include "train/logs/curves.h"
#include "train/outcomes.h"

typedef struct {
    const char *title, *status;
    const char *settings; /* may be NULL */
    const lehr_curves *curves;
    const lehr_outcomes *outcomes; /* of the latest evaluation; may be NULL */
    const lehr_dataset *eval_data;
} lehr_run_report;

bool lehr_write_run_report(const lehr_run_report *report, const char *path, lehr_error *error);

#endif
