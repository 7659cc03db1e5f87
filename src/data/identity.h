/* Identifies samples by their contents, so that a sample stays on its side of a split when other samples change. */
#ifndef LEHR_DATA_IDENTITY_H
#define LEHR_DATA_IDENTITY_H

#include <lehr/data.h>

#include "base/arena.h"

/* Hashes each sample's inputs as the file has them: before scaling or augmentation, and without their position or name.
 * It hashes the targets too, a class by its number; `target_ids` may be NULL. Stored runs depend on these hashes, so
 * they must never change. */
bool lehr_sample_ids(lehr_context *context, const lehr_dataset *data, uint64_t *input_ids, uint64_t *target_ids);
/* Likewise for the `count` samples that `indices` names. */
bool lehr_identify(lehr_context *context, const lehr_dataset *data, const int64_t *indices, int64_t count,
                   lehr_sample_id *ids);
/* The `identify` of a dataset whose `user` starts with the lehr_dataset that it is built on. */
bool lehr_identify_wrapped(void *user, lehr_context *context, const int64_t *indices, int64_t count,
                           lehr_sample_id *ids);

/* The samples of another dataset that `indices` names. It copies the list. */
lehr_dataset *lehr_select(lehr_context *context, const lehr_dataset *whole, const int64_t *indices, int64_t count);
/* The dataset that a subset was taken from; for any other dataset, itself. */
const lehr_dataset *lehr_whole_dataset(const lehr_dataset *data);
/* A sample's index in that. */
int64_t lehr_index_in_whole(const lehr_dataset *data, int64_t index);

/* A name by which a user can find the sample: an image's path, a table's line, or else its index. */
const char *lehr_sample_name(lehr_arena *arena, const lehr_dataset *data, int64_t index);

#endif
