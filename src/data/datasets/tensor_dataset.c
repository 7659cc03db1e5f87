/* A dataset that lies in two tensors. */
#include <inttypes.h>
#include <string.h>

#include <lehr/data.h>

#include "data/support.h"
#include "runtime/context.h"

static bool gather_rows(const lehr_tensor *from, const int64_t *indices, int64_t count, lehr_tensor *to) {
    const lehr_ints whole = lehr_tensor_shape(from);
    if (!lehr_stack(to, count, (lehr_ints){whole.count - 1, whole.at + 1}))
        return false;
    const size_t row = count > 0 ? lehr_tensor_bytes(to) / (size_t)count : 0;
    const char *rows = lehr_tensor_data(from);
    char *gathered = lehr_tensor_data(to);
    for (int64_t i = 0; i < count; i++)
        memcpy(gathered + (size_t)i * row, rows + (size_t)indices[i] * row, row);
    return true;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const lehr_batch *all = user;
    if (gather_rows(all->inputs, indices, count, batch.inputs))
        gather_rows(all->targets, indices, count, batch.targets);
    return lehr_take_status(lehr_tensor_context(batch.inputs));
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
        .name = name,
        .count = x.at[0],
        .input_dtype = lehr_tensor_dtype(inputs),
        .target_dtype = lehr_tensor_dtype(targets),
        .load = load,
        .user = &(lehr_batch){.inputs = inputs, .targets = targets},
    };
    return lehr_keep_dataset(context, dataset, sizeof(lehr_batch));
}
