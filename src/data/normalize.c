#include "data/normalize.h"

#include <inttypes.h>
#include <math.h>

#include "data/support.h"
#include "runtime/tensor.h"

typedef struct {
    lehr_dataset data;
    lehr_tensor *mean, *std;
} normalized;

bool lehr_check_normalization(lehr_context *context, lehr_normalization n) {
    if (n.count < 0 || (n.count > 0 && (!n.mean || !n.std)))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "normalize: give `count` numbers for both mean and std");
    for (int i = 0; i < n.count; i++)
        if (!isfinite((float)n.mean[i]) || !isfinite((float)n.std[i]) || !((float)n.std[i] > 0))
            return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                             "normalize: channel %d has mean %g and std %g; use finite numbers, and a std above 0", i,
                             n.mean[i], n.std[i]);
    return true;
}

bool lehr_normalization_fits(lehr_context *context, int64_t count, int64_t channels, const char *name) {
    return count <= 1 || count == channels ||
           lehr_fail(context, LEHR_ERROR_SHAPE,
                     "mean and std have %" PRId64 " numbers each, but the channels of %s are %" PRId64
                     "; give one for each channel, or one for all",
                     count, name, channels);
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const normalized *n = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    if (lehr_check(context, n->data.load(n->data.user, indices, count, batch))) {
        const lehr_ints shape = lehr_tensor_shape(batch.inputs);
        lehr_normalization_fits(context, lehr_tensor_count(n->mean), shape.count > 1 ? shape.at[1] : 1, n->data.name);
    }
    return lehr_take_status(context);
}

static lehr_value along_channels(lehr_graph *g, lehr_tensor *numbers, int rank) {
    lehr_value value = lehr_input(g, numbers);
    for (int axis = 2; axis < rank; axis++)
        value = lehr_unsqueeze(g, value, -1);
    return value;
}

static lehr_value prepare(void *user, lehr_graph *g, lehr_value inputs) {
    const normalized *n = user;
    const lehr_value x = lehr_prepare_wrapped(user, g, inputs);
    const int rank = lehr_shape_of(g, x).rank;
    const lehr_value centred = lehr_sub(g, x, along_channels(g, n->mean, rank));
    return lehr_div(g, centred, along_channels(g, n->std, rank));
}

static lehr_tensor *vector_of(lehr_context *context, const double *numbers, int count) {
    lehr_tensor *vector = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(count));
    for (int i = 0; i < count; i++)
        lehr_tensor_set(vector, i, numbers[i]);
    if (vector)
        vector->is_state = true; /* so that no mode makes its size dynamic */
    return vector;
}

lehr_dataset *lehr_normalize(lehr_context *context, const lehr_dataset *data, lehr_normalization normalization) {
    if (!lehr_can_wrap(context, "normalize", data) || !lehr_check_normalization(context, normalization))
        return NULL;
    normalized n = {*data, vector_of(context, normalization.mean, normalization.count),
                    vector_of(context, normalization.std, normalization.count)};
    lehr_dataset wrapper = *data;
    wrapper.load = load;
    wrapper.prepare = normalization.count > 0 ? prepare : lehr_prepare_wrapped;
    wrapper.user = &n;
    return lehr_keep_dataset(context, wrapper, sizeof n);
}
