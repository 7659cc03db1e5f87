/* Splits an epoch's sample order into batches, a batch among the ranks, and a rank's part into microbatches. Any
 * microbatch of any epoch can be loaded directly, so the position is the only state. */
#ifndef LEHR_DATA_LOADER_H
#define LEHR_DATA_LOADER_H

#include "data/workers.h"

/* The random streams of a run's seed start at these, far from those of the initial weights. */
#define LEHR_STREAM_OF_EPOCH_0 ((uint64_t)1 << 62)
#define LEHR_STREAM_OF_STEP_0 ((uint64_t)2 << 62)

typedef struct {
    lehr_context *context;
    const lehr_dataset *data;
    int64_t batch_size;      /* over all ranks */
    int64_t microbatch_size; /* default: a rank's whole share. It may change between loads */
    int64_t epoch_size;      /* how many samples of the order an epoch takes; default all */
    int rank, rank_count;    /* default 0 of 1 */
    bool training, shuffle;
    bool deals_in_turn; /* split the batch into microbatches first, and give those to the ranks round-robin */
    uint64_t seed;

    lehr_batch batch;
    int64_t *order, epoch_of_order;
    lehr_workers *workers; /* NULL if the dataset has none */
    struct {
        int64_t start, microbatch;
    } ahead; /* the first microbatch that has not been requested from the workers */
} lehr_loader;

/* Consecutive places in an epoch's order. */
typedef struct {
    int64_t first, count;
} lehr_places;

/* Completes a loader whose fields are set down to `seed`. */
bool lehr_loader_start(lehr_loader *loader);

/* A batch is identified by `start`, its first position in the order. The next batch starts where it ends. */

/* How many samples it has on all ranks together. An epoch's last may be short. */
int64_t lehr_batch_length(const lehr_loader *loader, int64_t start);
/* At least 1, and the same on all ranks. */
int64_t lehr_microbatch_count(const lehr_loader *loader, int64_t start);
/* This rank's part of the microbatch. Lower ranks get the larger parts, so it may be empty. */
lehr_places lehr_microbatch_places(const lehr_loader *loader, int64_t start, int64_t microbatch);
/* Fills loader->batch, perhaps with no rows. The order of the samples depends on the seed and the epoch alone. */
bool lehr_loader_load(lehr_loader *loader, int64_t epoch, int64_t start, int64_t microbatch);
/* Stops loading ahead, so that the dataset's owner may change or free it. */
void lehr_loader_pause(lehr_loader *loader);

#endif
