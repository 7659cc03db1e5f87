/* A run of another dataset's samples. */
#include <inttypes.h>

#include <lehr/data.h>

#include "runtime/context.h"

typedef struct {
    lehr_dataset whole;
    int64_t first;
    lehr_tensor *indices; /* of a batch, within the whole */
} subset;

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const subset *s = user;
    const lehr_status status = lehr_tensor_resize(s->indices, LEHR_INTS(count));
    if (status != LEHR_OK)
        return status;
    int64_t *shifted = lehr_tensor_data(s->indices);
    for (int64_t i = 0; i < count; i++)
        shifted[i] = s->first + indices[i];
    return s->whole.load(s->whole.user, shifted, count, batch);
}

static lehr_value prepare(void *user, lehr_graph *g, lehr_value inputs) {
    const subset *s = user;
    return s->whole.prepare ? s->whole.prepare(s->whole.user, g, inputs) : inputs;
}

lehr_dataset *lehr_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count) {
    if (!whole || !whole->name || !whole->load) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "subset: the dataset, its name or its load function is NULL; set it");
        return NULL;
    }
    if (first < 0 || count < 0 || first > whole->count || count > whole->count - first)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "subset: it takes %" PRId64 " samples from sample %" PRId64 " on; stay within the %" PRId64 " of %s",
                  count, first, whole->count, whole->name);
    const subset s = {*whole, first, lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0))};
    if (lehr_failed(context))
        return NULL;
    lehr_dataset part = *whole;
    part.count = count;
    part.load = load;
    part.prepare = prepare;
    part.user = lehr_arena_copy(&context->arena, &s, sizeof s);
    return part.user ? lehr_arena_copy(&context->arena, &part, sizeof part) : NULL;
}
