/* A dataset that lies in two tensors. */
#include <inttypes.h>
#include <string.h>

#include <lehr/data.h>

#include "data/support.h"
#include "runtime/context.h"

static lehr_status gather_rows(const lehr_tensor *from, const int64_t *indices, int64_t count, lehr_tensor *to) {
    const lehr_ints whole = lehr_tensor_shape(from);
    int64_t shape[LEHR_MAX_RANK];
    memcpy(shape, whole.at, (size_t)whole.count * sizeof *shape);
    shape[0] = count;
    const lehr_status status = lehr_tensor_resize(to, (lehr_ints){whole.count, shape});
    if (status != LEHR_OK || lehr_tensor_count(to) == 0)
        return status;
    const size_t row = lehr_tensor_bytes(to) / (size_t)count;
    const char *rows = lehr_tensor_data(from);
    char *gathered = lehr_tensor_data(to);
    for (int64_t i = 0; i < count; i++)
        memcpy(gathered + (size_t)i * row, rows + (size_t)indices[i] * row, row);
    return LEHR_OK;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const lehr_batch *all = user;
    const lehr_status status = gather_rows(all->inputs, indices, count, batch.inputs);
    return status != LEHR_OK ? status : gather_rows(all->targets, indices, count, batch.targets);
}

lehr_dataset *lehr_tensor_dataset(lehr_context *context, const char *name, lehr_tensor *inputs, lehr_tensor *targets) {
    if (!inputs || !targets)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: a tensor is NULL; pass both inputs and targets", name);
    if (lehr_failed(context))
        return NULL;
    lehr_arena *arena = &context->arena;
    const lehr_ints x = lehr_tensor_shape(inputs), y = lehr_tensor_shape(targets);
    if (x.count == 0 || y.count == 0 || x.at[0] != y.at[0]) {
        lehr_fail(context, LEHR_ERROR_SHAPE,
                  "%s: the inputs are %s but the targets are %s; give one target for each input", name,
                  lehr_ints_text(arena, x), lehr_ints_text(arena, y));
        return NULL;
    }
    const lehr_dataset dataset = {
        .name = lehr_arena_string(arena, name),
        .count = x.at[0],
        .input_dtype = lehr_tensor_dtype(inputs),
        .target_dtype = lehr_tensor_dtype(targets),
        .load = load,
        .user = lehr_arena_copy(arena, &(lehr_batch){.inputs = inputs, .targets = targets}, sizeof(lehr_batch)),
    };
    return lehr_failed(context) ? NULL : lehr_arena_copy(arena, &dataset, sizeof dataset);
}
