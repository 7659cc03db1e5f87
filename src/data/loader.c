#include "data/loader.h"

#include <inttypes.h>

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
    loader->order = LEHR_NEW(&context->arena, int64_t, data->count);
    for (int64_t i = 0; loader->order && i < data->count; i++)
        loader->order[i] = i;
    loader->epoch_of_order = -1;
    return !lehr_failed(context);
}

int64_t lehr_loader_length(const lehr_loader *loader) { return lehr_ceil_div(loader->data->count, loader->batch_size); }

static bool mark_batch_axis(const lehr_loader *loader, lehr_tensor *tensor, const char *role, int64_t count) {
    const lehr_ints shape = lehr_tensor_shape(tensor);
    if (shape.count == 0 || shape.at[0] != count)
        return lehr_fail(loader->context, LEHR_ERROR_SHAPE,
                         "%s loaded %s of %s for %" PRId64 " samples; resize them to one row for each sample",
                         loader->data->name, role, lehr_ints_text(&loader->context->arena, shape), count);
    lehr_mark_dynamic(tensor, 0, LEHR_BATCH_AXIS);
    return !lehr_failed(loader->context);
}

bool lehr_loader_load(lehr_loader *loader, int64_t epoch, int64_t batch) {
    const lehr_dataset *data = loader->data;
    if (loader->shuffle && epoch != loader->epoch_of_order) {
        lehr_random random = {.seed = loader->seed, .stream = LEHR_STREAM_OF_EPOCH_0 + (uint64_t)epoch};
        lehr_random_permutation(&random, loader->order, data->count);
        loader->epoch_of_order = epoch;
    }
    const int64_t first = batch * loader->batch_size, count = lehr_min(loader->batch_size, data->count - first);
    return lehr_check(loader->context, data->load(data->user, loader->order + first, count, loader->batch)) &&
           mark_batch_axis(loader, loader->batch.inputs, "inputs", count) &&
           mark_batch_axis(loader, loader->batch.targets, "targets", count);
}
