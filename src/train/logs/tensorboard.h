/* TensorBoard's event files. */
#ifndef LEHR_TRAIN_LOGS_TENSORBOARD_H
#define LEHR_TRAIN_LOGS_TENSORBOARD_H

#include "base/arena.h"
#include "train/logs/log_file.h"

/* A shell pattern for the names of the files that lehr writes. */
#define LEHR_EVENT_FILES "events.out.tfevents.*.lehr.*"

/* Cuts the folder's files after `last_step`, and starts a new one, whose path is kept in the arena. */
bool lehr_tensorboard_open(lehr_log_file *file, lehr_arena *arena, const char *folder, int64_t last_step);
bool lehr_tensorboard_write(lehr_log_file *file, lehr_arena *scratch, const lehr_record *record);

#endif
