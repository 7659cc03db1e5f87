#include "data/normalize.h"

#include <inttypes.h>
#include <math.h>

#include "data/formats/array.h"
#include "data/identity.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

typedef struct {
    lehr_dataset data;
    lehr_tensor *mean, *std; /* of f64 for wide inputs, and otherwise of f32 */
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

static bool load_fitting(const normalized *n, const int64_t *indices, int64_t count, lehr_batch batch) {
    lehr_context *context = lehr_tensor_context(batch.inputs);
    if (!lehr_check(context, n->data.load(n->data.user, indices, count, batch)))
        return false;
    const lehr_ints shape = lehr_tensor_shape(batch.inputs);
    return lehr_normalization_fits(context, lehr_tensor_count(n->mean), shape.count > 1 ? shape.at[1] : 1,
                                   n->data.name);
}

/* Wide inputs are scaled as they are loaded. In f32, times that lie seconds apart would be one number. */

static void scale_and_round(const normalized *n, const lehr_tensor *wide, lehr_tensor *scaled) {
    const lehr_ints shape = lehr_tensor_shape(wide);
    const double *from = lehr_tensor_data(wide), *mean = lehr_tensor_data(n->mean), *std = lehr_tensor_data(n->std);
    float *to = lehr_tensor_data(scaled);
    const int64_t channels = lehr_tensor_count(n->mean);
    for (int64_t sample = 0; sample < shape.at[0]; sample++) {
        const int64_t area = lehr_tensor_count(wide) / shape.at[0] / channels;
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t i = 0; i < area; i++)
                *to++ = (float)((*from++ - mean[channel]) / std[channel]);
    }
}

static lehr_status load_wide(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    lehr_context *context = lehr_tensor_context(batch.inputs);
    lehr_batch wide = batch;
    wide.inputs = lehr_tensor_create(context, LEHR_F64, LEHR_INTS(0));
    if (wide.inputs && load_fitting(user, indices, count, wide) &&
        lehr_check(context, lehr_tensor_resize(batch.inputs, lehr_tensor_shape(wide.inputs))))
        scale_and_round(user, wide.inputs, batch.inputs);
    lehr_tensor_destroy(wide.inputs);
    return lehr_take_status(context);
}

/* Other inputs are scaled within the step. */

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    load_fitting(user, indices, count, batch);
    return lehr_take_status(lehr_tensor_context(batch.inputs));
}

const lehr_dataset *lehr_before_normalization(const lehr_dataset *data) {
    return data->load == load || data->load == load_wide ? &((const normalized *)data->user)->data : data;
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

static lehr_tensor *vector_of(lehr_context *context, lehr_dtype dtype, const double *numbers, int count) {
    lehr_tensor *vector = lehr_tensor_create(context, dtype, LEHR_INTS(count));
    for (int i = 0; i < count; i++)
        lehr_tensor_set(vector, i, numbers[i]);
    if (vector)
        vector->is_state = true; /* so that no mode makes its size dynamic */
    return vector;
}

lehr_dataset *lehr_normalize(lehr_context *context, const lehr_dataset *data, lehr_normalization normalization) {
    if (!lehr_can_wrap(context, "normalize", data) || !lehr_check_normalization(context, normalization))
        return NULL;
    if (normalization.count == 0)
        return lehr_arena_copy(&context->arena, data, sizeof *data);
    const bool is_wide = lehr_has_wide_inputs(data);
    const lehr_dtype dtype = is_wide ? LEHR_F64 : LEHR_F32;
    normalized n = {*data, vector_of(context, dtype, normalization.mean, normalization.count),
                    vector_of(context, dtype, normalization.std, normalization.count)};
    lehr_dataset wrapper = *data;
    wrapper.load = is_wide ? load_wide : load;
    wrapper.prepare = is_wide ? lehr_prepare_wrapped : prepare;
    wrapper.identify = lehr_identify_wrapped;
    wrapper.user = &n;
    return lehr_keep_dataset(context, wrapper, sizeof n);
}
