/* Checks on a mean and a deviation for each channel. */
#ifndef LEHR_DATA_NORMALIZE_H
#define LEHR_DATA_NORMALIZE_H

#include <lehr/data.h>

/* Whether the numbers are sound in themselves. */
bool lehr_check_normalization(lehr_context *context, lehr_normalization normalization);
/* Whether `count` means suit the channels of the data that is named. */
bool lehr_normalization_fits(lehr_context *context, int64_t count, int64_t channels, const char *name);
/* The dataset that lehr_normalize has built this one on; any other is its own. */
const lehr_dataset *lehr_before_normalization(const lehr_dataset *data);

#endif
