/* A run's logs. metrics.jsonl is the primary copy, from which a resumed run rebuilds the CSV and the curves. */
#ifndef LEHR_TRAIN_LOGS_LOGS_H
#define LEHR_TRAIN_LOGS_LOGS_H

#include "train/logs/curves.h"
#include "train/logs/log_file.h"

#define LEHR_JSONL_FILE "metrics.jsonl"
#define LEHR_CSV_FILE "metrics.csv"
#define LEHR_TENSORBOARD_FOLDER "tensorboard"

/* Starts zeroed. Failures go to the error that it was opened with. */
typedef struct {
    lehr_arena arena, scratch;
    lehr_log_file jsonl, csv, events;
    lehr_curves curves; /* whose names are the table's columns */
} lehr_run_logs;

/* Drops what the folder's logs hold after `last_step`, and goes on from there. Close them even after a failure. */
bool lehr_run_logs_open(lehr_run_logs *logs, const char *folder, int64_t last_step, lehr_error *error);
/* A name that already has a value for this step keeps it. */
bool lehr_run_logs_write(lehr_run_logs *logs, const lehr_record *record);
bool lehr_run_logs_sync(lehr_run_logs *logs);
void lehr_run_logs_close(lehr_run_logs *logs);

#endif
