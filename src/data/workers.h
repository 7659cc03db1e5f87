/* Threads that load batches ahead of the step. Batches and errors are delivered in the order that they were requested,
 * so the threads never change a result. */
#ifndef LEHR_DATA_WORKERS_H
#define LEHR_DATA_WORKERS_H

#include <lehr/data.h>

typedef struct lehr_workers lehr_workers;

/* Starts data->workers threads, which last as long as the context. NULL on failure. */
lehr_workers *lehr_workers_create(lehr_context *context, const lehr_dataset *data);

bool lehr_workers_have_room(const lehr_workers *workers);
/* There must be room. It copies the indices, and all of `batch` but its tensors. */
bool lehr_workers_ask(lehr_workers *workers, const int64_t *indices, int64_t count, lehr_batch batch);
/* Whether the oldest request that has not been taken is the same as this. */
bool lehr_workers_have_next(const lehr_workers *workers, const int64_t *indices, int64_t count, lehr_batch batch);
/* Waits for that one, and moves it into the batch's tensors. */
bool lehr_workers_take(lehr_workers *workers, lehr_batch batch);
/* Waits for the oldest request, if there is one, and starts uploading it if the context has a GPU. */
void lehr_workers_upload_next(void *workers);
/* Forgets all requests. Afterwards no thread is within the dataset. NULL is allowed. */
void lehr_workers_cancel(lehr_workers *workers);

#endif
