#include "data/loader.h"

#include <inttypes.h>
#include <string.h>

#include <lehr/random.h>

#include "base/integers.h"
#include "data/support.h"
#include "runtime/context.h"

bool lehr_loader_start(lehr_loader *loader) {
    lehr_context *context = loader->context;
    const lehr_dataset *data = loader->data;
    if (!data->name || !data->load)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "a dataset lacks its name or its load function; set both");
    if (data->count <= 0)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "%s has no samples; use data that has some", data->name);
    loader->batch.inputs = lehr_tensor_create(context, data->input_dtype, LEHR_INTS(0));
    loader->batch.targets = lehr_tensor_create(context, data->target_dtype, LEHR_INTS(0));
    loader->batch.training = loader->training;
    loader->batch.seed = loader->seed;
    loader->order = LEHR_NEW(&context->arena, int64_t, data->count);
    for (int64_t i = 0; loader->order && i < data->count; i++)
        loader->order[i] = i;
    loader->epoch_of_order = -1;
    loader->epoch_size = loader->epoch_size ? loader->epoch_size : data->count;
    loader->rank_count = (int)lehr_or_one(loader->rank_count);
    if (data->workers != 0 && !lehr_failed(context))
        loader->workers = lehr_workers_create(context, data);
    return !lehr_failed(context);
}

int64_t lehr_batch_length(const lehr_loader *loader, int64_t start) {
    return lehr_min(loader->batch_size, loader->epoch_size - start);
}

static int64_t most_rows(const lehr_loader *loader) {
    return loader->microbatch_size ? loader->microbatch_size : loader->batch_size;
}

int64_t lehr_microbatch_count(const lehr_loader *loader, int64_t start) {
    return lehr_ceil_div(lehr_ceil_div(lehr_batch_length(loader, start), loader->rank_count), most_rows(loader));
}

lehr_places lehr_microbatch_places(const lehr_loader *loader, int64_t start, int64_t microbatch) {
    const int64_t length = lehr_batch_length(loader, start);
    if (loader->deals_in_turn) {
        const int64_t before = lehr_min((microbatch * loader->rank_count + loader->rank) * most_rows(loader), length);
        return (lehr_places){start + before, lehr_min(most_rows(loader), length - before)};
    }
    const int64_t even = length / loader->rank_count, spare = length % loader->rank_count;
    const int64_t first = start + loader->rank * even + lehr_min(loader->rank, spare);
    const int64_t share = even + (loader->rank < spare), skipped = lehr_min(microbatch * most_rows(loader), share);
    return (lehr_places){first + skipped, lehr_min(most_rows(loader), share - skipped)};
}

static bool mark_batch_axis(const lehr_loader *loader, lehr_tensor *tensor, const char *role, int64_t count) {
    const lehr_ints shape = lehr_tensor_shape(tensor);
    if (shape.count == 0 || shape.at[0] != count)
        return lehr_fail(loader->context, LEHR_ERROR_SHAPE,
                         "%s loaded %s of %s for %" PRId64 " samples; resize them to one row for each sample",
                         loader->data->name, role, lehr_ints_text(&loader->context->arena, shape), count);
    lehr_mark_dynamic(tensor, 0, LEHR_BATCH_AXIS);
    return !lehr_failed(loader->context);
}

/* No dataset is asked for nothing: one sample gives the other axes sizes that the model takes. */
static lehr_places places_to_load(const lehr_loader *loader, int64_t start, int64_t microbatch) {
    const lehr_places places = lehr_microbatch_places(loader, start, microbatch);
    return places.count > 0 ? places : (lehr_places){start, 1};
}

static bool ask_ahead(lehr_loader *loader) {
    const lehr_places places = places_to_load(loader, loader->ahead.start, loader->ahead.microbatch);
    if (++loader->ahead.microbatch >= lehr_microbatch_count(loader, loader->ahead.start)) {
        loader->ahead.start += loader->batch_size;
        loader->ahead.microbatch = 0;
    }
    return lehr_workers_ask(loader->workers, loader->order + places.first, places.count, loader->batch);
}

/* The workers go on in order to the epoch's end. Where the caller does not, their work is dropped. */
static bool load_with_workers(lehr_loader *loader, int64_t start, int64_t microbatch, lehr_places places) {
    bool ok = true;
    if (!lehr_workers_have_next(loader->workers, loader->order + places.first, places.count, loader->batch)) {
        lehr_workers_cancel(loader->workers);
        loader->ahead.start = start;
        loader->ahead.microbatch = microbatch;
        ok = ask_ahead(loader);
    }
    while (ok && loader->ahead.start < loader->epoch_size && lehr_workers_have_room(loader->workers))
        ok = ask_ahead(loader);
    loader->context->while_running.call = lehr_workers_upload_next;
    loader->context->while_running.user = loader->workers;
    return ok && lehr_workers_take(loader->workers, loader->batch);
}

static bool load_rows(lehr_loader *loader, int64_t start, int64_t microbatch) {
    const lehr_dataset *data = loader->data;
    const lehr_places places = places_to_load(loader, start, microbatch);
    const bool ok = loader->workers ? load_with_workers(loader, start, microbatch, places)
                                    : lehr_check(loader->context, data->load(data->user, loader->order + places.first,
                                                                             places.count, loader->batch));
    return ok && mark_batch_axis(loader, loader->batch.inputs, "inputs", places.count) &&
           mark_batch_axis(loader, loader->batch.targets, "targets", places.count);
}

static bool drop_rows(const lehr_loader *loader, lehr_tensor *tensor) {
    const lehr_ints full = lehr_tensor_shape(tensor);
    int64_t shape[LEHR_MAX_RANK];
    memcpy(shape, full.at, (size_t)full.count * sizeof *shape);
    shape[0] = 0;
    return lehr_check(loader->context, lehr_tensor_resize(tensor, (lehr_ints){full.count, shape})) &&
           mark_batch_axis(loader, tensor, "rows", 0);
}

bool lehr_loader_load(lehr_loader *loader, int64_t epoch, int64_t start, int64_t microbatch) {
    if (loader->shuffle && epoch != loader->epoch_of_order) {
        lehr_random random = {.seed = loader->seed, .stream = LEHR_STREAM_OF_EPOCH_0 + (uint64_t)epoch};
        lehr_random_permutation(&random, loader->order, loader->data->count);
        loader->epoch_of_order = epoch;
    }
    loader->batch.epoch = epoch;
    return load_rows(loader, start, microbatch) &&
           (lehr_microbatch_places(loader, start, microbatch).count > 0 ||
            (drop_rows(loader, loader->batch.inputs) && drop_rows(loader, loader->batch.targets)));
}

void lehr_loader_pause(lehr_loader *loader) { lehr_workers_cancel(loader->workers); }
