/* Some of another dataset's samples. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/identity.h"
#include "data/support.h"
#include "runtime/context.h"

typedef struct {
    lehr_dataset whole;
    int64_t first;
    const int64_t *chosen; /* NULL for a run from `first` on */
} subset;

/* For the caller to destroy. */
static lehr_tensor *within_whole(const subset *s, lehr_context *context, const int64_t *indices, int64_t count) {
    lehr_tensor *places = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(count));
    int64_t *place = lehr_tensor_data(places);
    for (int64_t i = 0; places && i < count; i++)
        place[i] = s->chosen ? s->chosen[indices[i]] : s->first + indices[i];
    return places;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const subset *s = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    lehr_tensor *places = within_whole(s, context, indices, count);
    if (!places)
        return lehr_take_status(context);
    const lehr_status status = s->whole.load(s->whole.user, lehr_tensor_data(places), count, batch);
    lehr_tensor_destroy(places);
    return status;
}

static bool identify(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids) {
    const subset *s = user;
    lehr_tensor *places = within_whole(s, context, indices, count);
    const bool ok = places && lehr_identify(context, &s->whole, lehr_tensor_data(places), count, ids);
    lehr_tensor_destroy(places);
    return ok;
}

const lehr_dataset *lehr_whole_dataset(const lehr_dataset *data) {
    return data->load == load ? lehr_whole_dataset(&((const subset *)data->user)->whole) : data;
}

int64_t lehr_index_in_whole(const lehr_dataset *data, int64_t index) {
    const subset *s = data->user;
    return data->load != load ? index : lehr_index_in_whole(&s->whole, s->chosen ? s->chosen[index] : s->first + index);
}

lehr_dataset *lehr_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count) {
    if (!lehr_can_wrap(context, "subset", whole))
        return NULL;
    if (first < 0 || count < 0 || first > whole->count || count > whole->count - first)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "subset: it takes %" PRId64 " samples from sample %" PRId64 " on; stay within the %" PRId64 " of %s",
                  count, first, whole->count, whole->name);
    lehr_dataset part = *whole;
    part.count = count;
    part.load = load;
    part.prepare = whole->prepare ? lehr_prepare_wrapped : NULL;
    part.identify = identify;
    part.user = &(subset){*whole, first, NULL};
    return lehr_keep_dataset(context, part, sizeof(subset));
}

lehr_dataset *lehr_select(lehr_context *context, const lehr_dataset *whole, const int64_t *indices, int64_t count) {
    lehr_dataset *part = lehr_subset(context, whole, 0, count);
    if (part && count > 0)
        ((subset *)part->user)->chosen = lehr_arena_copy(&context->arena, indices, (size_t)count * sizeof *indices);
    return lehr_failed(context) ? NULL : part;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

lehr_dataset *lehr_random_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count) {
    lehr_dataset *part = lehr_subset(context, whole, first, count);
    int64_t *order = part ? lehr_tensor_data(lehr_tensor_create(context, LEHR_I64, LEHR_INTS(whole->count))) : NULL;
    if (!order)
        return NULL;
    lehr_random_permutation(&(lehr_random){.stream = UINT64_MAX}, order, whole->count);
    qsort(order + first, (size_t)count, sizeof *order, ascending);
    ((subset *)part->user)->chosen = order + first;
    return part;
}
