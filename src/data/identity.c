#include "data/identity.h"

#include <inttypes.h>

#include <xxhash.h>

#include "base/integers.h"
#include "data/formats/array.h"
#include "data/image/layout.h"
#include "data/table/frame.h"
#include "runtime/context.h"

enum { BATCH_SIZE = 64 };

static uint64_t hash_row(const lehr_tensor *rows, int64_t row, int64_t count) {
    const size_t bytes = lehr_tensor_bytes(rows) / (size_t)count;
    return XXH3_64bits((const char *)lehr_tensor_data(rows) + (size_t)row * bytes, bytes);
}

static bool hash_loaded(lehr_context *context, const lehr_dataset *data, const int64_t *indices, int64_t count,
                        lehr_sample_id *ids) {
    const lehr_dtype dtype = lehr_has_wide_inputs(data) ? LEHR_F64 : data->input_dtype;
    const lehr_batch batch = {.inputs = lehr_tensor_create(context, dtype, LEHR_INTS(0)),
                              .targets = lehr_tensor_create(context, data->target_dtype, LEHR_INTS(0))};
    const bool ok = !lehr_failed(context) && lehr_check(context, data->load(data->user, indices, count, batch));
    for (int64_t i = 0; ok && i < count; i++)
        ids[i] = (lehr_sample_id){hash_row(batch.inputs, i, count), hash_row(batch.targets, i, count)};
    lehr_tensor_destroy(batch.inputs);
    lehr_tensor_destroy(batch.targets);
    return ok;
}

bool lehr_identify(lehr_context *context, const lehr_dataset *data, const int64_t *indices, int64_t count,
                   lehr_sample_id *ids) {
    return data->identify ? data->identify(data->user, context, indices, count, ids)
                          : hash_loaded(context, data, indices, count, ids);
}

bool lehr_identify_wrapped(void *user, lehr_context *context, const int64_t *indices, int64_t count,
                           lehr_sample_id *ids) {
    return lehr_identify(context, user, indices, count, ids);
}

bool lehr_sample_ids(lehr_context *context, const lehr_dataset *data, uint64_t *input_ids, uint64_t *target_ids) {
    bool ok = lehr_can_wrap(context, "sample_ids", data);
    for (int64_t first = 0; ok && first < data->count; first += BATCH_SIZE) {
        const int64_t count = lehr_min(BATCH_SIZE, data->count - first);
        int64_t indices[BATCH_SIZE];
        lehr_sample_id ids[BATCH_SIZE];
        for (int i = 0; i < count; i++)
            indices[i] = first + i;
        ok = lehr_identify(context, data, indices, count, ids);
        for (int i = 0; ok && i < count; i++) {
            input_ids[first + i] = ids[i].inputs;
            if (target_ids)
                target_ids[first + i] = ids[i].targets;
        }
    }
    return ok;
}

const char *lehr_sample_name(lehr_arena *arena, const lehr_dataset *data, int64_t index) {
    const lehr_frame *frame = lehr_frame_of(data);
    index = lehr_index_in_whole(data, index);
    if (frame)
        return lehr_format(arena, "%s:%" PRId64, frame->name, lehr_line_of_row(frame, index));
    const char *path = lehr_image_path(lehr_whole_dataset(data), index);
    return path ? path : lehr_format(arena, "sample %" PRId64 " of %s", index, data->name);
}
