/* Cuts a dataset into batches. Any batch of any epoch can be had directly, so a position is all the state there is. */
#ifndef LEHR_DATA_LOADER_H
#define LEHR_DATA_LOADER_H

#include <lehr/data.h>

/* The random streams of a run's seed start at these, far from those of the initial weights. */
#define LEHR_STREAM_OF_EPOCH_0 ((uint64_t)1 << 62)
#define LEHR_STREAM_OF_STEP_0 ((uint64_t)2 << 62)

typedef struct {
    lehr_context *context;
    const lehr_dataset *data;
    int64_t batch_size;
    bool shuffle;
    uint64_t seed;

    lehr_batch batch;
    int64_t *order, epoch_of_order;
} lehr_loader;

/* Completes a loader whose first five fields are set. */
bool lehr_loader_start(lehr_loader *loader);
/* How many batches an epoch has. The last may be short. */
int64_t lehr_loader_length(const lehr_loader *loader);
/* Fills loader->batch. The order of the samples depends on the seed and the epoch alone. */
bool lehr_loader_load(lehr_loader *loader, int64_t epoch, int64_t batch);

#endif
