/* Checks on a mean and a deviation for each channel. */
#ifndef LEHR_DATA_NORMALIZE_H
#define LEHR_DATA_NORMALIZE_H

#include <lehr/data.h>

/* Checks that the means and deviations are valid. */
bool lehr_check_normalization(lehr_context *context, lehr_normalization normalization);
/* Whether `count` means suit the channels of the data that is named. */
bool lehr_normalization_fits(lehr_context *context, int64_t count, int64_t channels, const char *name);
/* The dataset that lehr_normalize built this one on; for any other dataset, itself. */
const lehr_dataset *lehr_before_normalization(const lehr_dataset *data);

#endif
