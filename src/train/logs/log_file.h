/* An append-only file of records. Each is flushed, so that the file can be tailed and survives a crash. */
#ifndef LEHR_TRAIN_LOGS_LOG_FILE_H
#define LEHR_TRAIN_LOGS_LOG_FILE_H

#include <lehr/train.h>

#include "base/files.h"

/* The values of one step, or of one evaluation. */
typedef struct {
    int64_t step;
    const lehr_result *values;
    int count;
} lehr_record;

/* While it is zeroed, every call on it does nothing. */
typedef struct {
    const char *path;
    FILE *stream;
    lehr_error *error;
} lehr_log_file;

/* `mode` is fopen's. */
bool lehr_log_file_open(lehr_log_file *file, const char *path, const char *mode, lehr_error *error);
bool lehr_log_file_append(lehr_log_file *file, const void *bytes, size_t size);
/* Waits until all of it is on the disk. */
bool lehr_log_file_sync(lehr_log_file *file);
void lehr_log_file_close(lehr_log_file *file);

enum { LEHR_NUMBER_BYTES = 32 };

/* Writes a number with a point, whatever the locale, and gives `text` back. One that is not finite is "nan". */
const char *lehr_decimal_text(char text[LEHR_NUMBER_BYTES], double number, int digits);
/* How many digits show a number as finely as `digits` would show `scale`, and its whole part without an exponent. */
int lehr_digits_for(double number, double scale, int digits);

#endif
