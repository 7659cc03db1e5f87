/* Some of another dataset's samples. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/support.h"
#include "runtime/context.h"

typedef struct {
    lehr_dataset whole;
    int64_t first;
    const int64_t *chosen; /* NULL for a run from `first` on */
} subset;

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const subset *s = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    lehr_tensor *scratch = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(count));
    if (!scratch)
        return lehr_take_status(context);
    int64_t *within_whole = lehr_tensor_data(scratch);
    for (int64_t i = 0; i < count; i++)
        within_whole[i] = s->chosen ? s->chosen[indices[i]] : s->first + indices[i];
    const lehr_status status = s->whole.load(s->whole.user, within_whole, count, batch);
    lehr_tensor_destroy(scratch);
    return status;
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
    part.prepare = lehr_prepare_wrapped;
    part.user = &(subset){*whole, first, NULL};
    return lehr_keep_dataset(context, part, sizeof(subset));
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
